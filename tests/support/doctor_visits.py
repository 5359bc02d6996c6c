"""`vislab doctor` on a pretend GPU with planted faults. Run `python doctor_visits.py` in an empty folder.

Each visit gives the exit status and the standard output, and they are written to `doctor.json`.
"""

import getpass
import io
import json
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import torch

from vislab import doctor
from vislab.cli import main

aten = torch.ops.aten


def visit(device, faults, *flags):
    """`faults` maps an operation to a function that spoils its result."""
    import pretend_device

    def run_on_host(op, *args, sound=pretend_device.run_on_host, **kwargs):
        result = sound(op, *args, **kwargs)
        return faults[op.overloadpacket](result) if op.overloadpacket in faults else result

    with patch.object(pretend_device, "run_on_host", run_on_host), redirect_stdout(io.StringIO()) as output:
        try:
            main(["doctor", "--device", device, *flags])
        except SystemExit as ended:
            return ended.code, output.getvalue()
    return 0, output.getvalue()


def crash(_):
    raise RuntimeError(f"No kernel in '{Path.home()}/my kernels' for {getpass.getuser()}")


def briefly(steps=4):
    small = {"model.backbone": {"width": 8, "depth": 1, "heads": 2}, "data.batch_size": 8}
    return patch.multiple(
        doctor,
        STEPS=steps,
        DATA={"per_cell": 20, "image_size": 16},
        GENERATOR=doctor.GENERATOR | small,
        OBJECTIVES={"dit": doctor.OBJECTIVES["dit"]},
    )


def quick(device):
    """Only the tokenizer has convolutions without batch norm, and the generator has neither."""
    faults = {aten.convolution: lambda result: result * 1.01, aten.native_batch_norm: crash}
    with briefly():
        Path("doctor.json").write_text(json.dumps(visit(device, faults, "--json")))


def thorough(device):
    with patch.object(doctor, "STEPS", 5):
        visits = {"sound": visit(device, {}, "--json")}
    faults = {
        "forward": {aten.addmm: lambda result: result * 1.1},
        "backward": {aten.native_layer_norm_backward: lambda results: (results[0] * 2, *results[1:])},
        "not finite": {aten.addmm: lambda result: result * torch.nan},
    }
    with briefly(10):
        visits |= {name: visit(device, planted) for name, planted in faults.items()}
        with patch("vislab.training.module.Trainable.learning_rate", slow_on_a_gpu):
            visits["optimiser"] = visit(device, {})
    Path("doctor.json").write_text(json.dumps(visits))


def slow_on_a_gpu(module):
    return module.recipe.lr * (1 if module.device.type == "cpu" else 0.1)


if __name__ == "__main__":
    import device_tour
    import pretend_device

    device_tour.pretend(device_tour.StepWatcher(pretend_device.waits))
    thorough("pretend:1")
