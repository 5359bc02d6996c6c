"""Every objective and command, tiny, on one device. Run `python device_tour.py DEVICE` in an empty folder.

It writes `tour.json`: each stop's error, the devices on which layers ran, and where a training step waited.
"""

import json
import runpy
import sys
import traceback
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import doctor_visits
import files
import torch
from lightning import Callback, Trainer
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy

from vislab import load_run, runtime
from vislab.cli import main
from vislab.errors import require
from vislab.training import trainer as trainers

SETTINGS = {
    "data.batch_size": 4,
    "trainer.max_steps": 3,
    "tokenizer.trainer.max_steps": 3,
    "model.backbone": {"width": 8, "depth": 1, "heads": 2},
    "model.evaluation": {"every": 3, "samples": 1, "final_samples": 1, "judge_steps": 2},
}
FLAGS = " ".join(f"--{key}={json.dumps(value).replace(' ', '')}" for key, value in SETTINGS.items())
IMAGES = '--data.options={"per_cell":20,"image_size":16}'
CLIPS = '--data.dataset=covla --data.root=drives --data.options={"image_size":16,"frames":2,"stride":20}'
write_drive = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "toy_drives.py"))["write_drive"]
CELL = "shape=triangle,color=blue,size=small"


def fit(model, flags=""):
    return f"fit --config={model} {FLAGS} {IMAGES} --out={model} {flags}"


STOPS = {
    "dit": fit(
        "dit", "--model.sampling.steps=2 --model.conditioning.null=0.2 --model.evaluation.encoder=net"
    ),
    "maskgit-jepa": fit(
        "maskgit-jepa", "--model.objective.jepa.layers=[0] --model.sampling.order=confidence"
    ),
    "givt": fit("givt", "--model.sampling.steps=1"),
    "mar": fit(
        "mar",
        "--model.sampling.steps=1 --model.objective.head.steps=2 "
        "--tokenizer.config=patches --tokenizer.trainer.max_steps=0",
    ),
    "ar": fit("ar", "--model.objective.head=vislab.models.Ordinal --tokenizer.config=fsq"),
    "remedies": fit(
        "dit",
        "--out=remedies --tokenizer.config=posed --model.backbone=vislab.models.LocalBackbone "
        "--model.objective=vislab.models.CoInD --model.conditioning.dropout=0.2 "
        "--model.sampling.steps=2 --model.sampling.contrast=0.3 --model.sampling.overprompt=0.1",
    ),
    "distance": fit(
        "maskgit",
        "--model.objective.head=vislab.models.Distance --model.objective.head.soft_labels=0.2 "
        "--model.sampling.steps=1",
    ),
    "captions": fit(
        "dit",
        "--out=captions --config=captions --model.conditioning.encoder=random "
        "--model.sampling.steps=1 --model.sampling.contrast=0.3",
    ),
    "prompt": "sample captions --prompt circle -n 1 --set contrast=0 guidance=2 --out prompted",
    "clips": f"fit --config=maskgit {FLAGS} {CLIPS} --model.conditioning.context=1 --out=clips "
    "--tokenizer.config=fsq",
    "test": "test --config=givt/config.yaml",
    "sample": f"sample dit --factors {CELL} -n 1 --set guidance=2 eta=1 --out sampled",
    "probe retrieval": "probe retrieval dit -n 1 --nearest nearest.png",
    "evaluate": "evaluate dit -n 1",
    "compose": "compose dit shape=triangle color=blue --base shape=circle,color=red,size=large --diagnose",
    "probe heads": "probe heads givt --factors color -n 4",
    "probe circuits": "probe circuits givt -n 2 --steps 1 --patch 3 --factors color",
    "probe ablate": "probe ablate givt -n 2 --controls 1 --factors color",
    "probe decode": "probe decode givt -n 2",
    "probe trace": "probe trace maskgit -n 2 --layers 0",
    "explain": "explain givt",
    "data ruler": "data ruler shapes2d --image-size 16 --option per_cell=20 --judges-from dit --out ruler.pt",
}
DIVERGING = fit("givt", "--model.sampling.steps=1 --model.optimizer.lr=1e30 --out=diverging")


class StepWatcher(Callback):
    """Collects the waits from one step's batch to the next, after a first step that sets things up."""

    def __init__(self, waits):
        self.waits, self.in_steps = waits, []

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 1:
            self.waits.clear()
        if trainer.global_step == 2:
            self.in_steps += self.waits


def pretend(watcher):
    """Let vislab and Lightning take the pretend GPUs."""

    def make_trainer(accelerator, devices, callbacks=(), **arguments):
        if accelerator == "cpu":  # with which `vislab doctor` compares
            return Trainer(accelerator="cpu", devices=devices, callbacks=list(callbacks), **arguments)
        assert accelerator == "pretend"
        strategy = SingleDeviceStrategy(torch.device(accelerator, *devices), PretendAccelerator())
        return Trainer(**arguments | {"strategy": strategy, "callbacks": [watcher, *callbacks]})

    class PretendAccelerator(CPUAccelerator):
        def setup_device(self, device):
            pass

    runtime.DEVICE_NAMES += r"|pretend:\d"
    trainers.Trainer = make_trainer


def watch_cuda(watcher):
    def make_trainer(callbacks=(), **arguments):
        return Trainer(**arguments, callbacks=[watcher, *callbacks])

    def note_wait(message, category, filename, lineno, *_):
        if "synchronizing" in str(message):
            watcher.waits.append(f"{filename}:{lineno}")

    trainers.Trainer = make_trainer
    if torch.cuda.is_available():
        torch.cuda.set_sync_debug_mode("warn")
        warnings.filterwarnings("always", ".*synchronizing")
        warnings.showwarning = note_wait


@contextmanager
def layer_devices():
    """Of the layers that take a batch. A network that is being built tries one blank image on the CPU."""
    found = set()

    def note_device(module, inputs):
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d) and len(inputs[0]) > 1:
            found.add(str(module.weight.device))

    with torch.nn.modules.module.register_module_forward_pre_hook(note_device):
        yield found


def visit(work, watcher):
    watcher.in_steps, error = [], None
    with layer_devices() as devices:
        try:
            work()
        except (Exception, SystemExit):
            error = traceback.format_exc()
    return {"error": error, "devices": sorted(devices), "waits": watcher.in_steps}


def wait_on_purpose(watcher, device):
    watcher.waits.clear()
    require(torch.ones(1, device=device), "It reads the tensor.")
    watcher.in_steps += watcher.waits


def tour(device):
    watcher = StepWatcher([])
    if device.startswith("pretend"):
        import pretend_device

        watcher.waits = pretend_device.waits
        pretend(watcher)
    else:
        watch_cuda(watcher)
    files.write_timm(Path("net"))
    for number, time in enumerate(["day", "night"] * 2):
        write_drive(Path("drives"), number, time, ["left", "straight", "right"])
    lines = STOPS | {"diverging": DIVERGING}
    if device.startswith("pretend"):  # it has no autocast. A real GPU takes its default precision.
        lines = {
            name: line.replace("fit ", "fit --trainer.precision=32-true ") for name, line in lines.items()
        }
    stops = {name: partial(main, [*line.split(), "--device", device]) for name, line in lines.items()}
    stops["load_run"] = lambda: load_run("dit", device=device).evaluate(1)
    if device.startswith("pretend"):
        stops["doctor"] = partial(doctor_visits.quick, device)
    stops["waiting"] = partial(wait_on_purpose, watcher, device)
    return {name: visit(work, watcher) for name, work in stops.items()}


if __name__ == "__main__":
    Path("tour.json").write_text(json.dumps(tour(sys.argv[1])))
