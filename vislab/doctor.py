"""Whether vislab computes on this machine's device what it does on the CPU.

Each check trains briefly, as `vislab fit` does. The same weights then get the same inputs on both devices,
in float32. Training draws other random numbers on a GPU, so of that only the fall of the loss is compared.
"""

import getpass
import platform
import re
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import TorchFunctionMode

from vislab.config.arguments import config_flag, overrides
from vislab.config.presets import find_config
from vislab.datasets.registry import open_data
from vislab.errors import one_line, require
from vislab.metrics.judges.store import cached_judges, load_jury
from vislab.models import Noise
from vislab.progress import note
from vislab.runs.loading import load_run
from vislab.runs.run import Run
from vislab.runs.store.folder import environment
from vislab.runtime import CPU, best_device, full_precision, has_bf16, on_device, requested_device, seeded
from vislab.tokenizers.base import Tokens
from vislab.tokenizers.store import load_tokenizer
from vislab.training.execute import execute
from vislab.training.jobs import make_job, resolve

STEPS, SAMPLES = 40, 16
DATA = {"per_cell": 20}
GENERATOR = {
    "tokenizer.config": "patches",
    "model.evaluation": {"every": 1000, "samples": 1, "final_samples": 1},
}
FEW_STEPS = {"model.sampling.steps": 4}
OBJECTIVES: dict[str, tuple[str, dict[str, Any]]] = {
    "dit": ("dit", FEW_STEPS),
    "coind": (
        "dit",
        FEW_STEPS | {"model.objective": "vislab.models.CoInD", "model.conditioning.dropout": 0.2},
    ),
    "maskgit": ("maskgit", FEW_STEPS),
    "maskgit-jepa": ("maskgit-jepa", FEW_STEPS),
    "distance": ("distance", FEW_STEPS),
    "givt": ("givt", FEW_STEPS),
    "mar": ("mar", FEW_STEPS | {"model.objective.head.steps": 4}),
    "ar": ("ar", {}),
}
"""By the name of its check: a shipped config, and changes to it."""
TOLERANCES = {
    "latents": 1e-4,
    "reconstructions": 1e-4,
    "features": 1e-4,
    "loss": 1e-3,
    "gradients": 1e-3,
    "samples": 1e-3,
    "fall of the loss": 0.3,
}
"""The largest difference from the CPU's numbers that passes, relative to their size."""
FRAMES = 5  # the innermost of vislab's that a traceback shows


@dataclass
class Check:
    name: str
    failures: list[str] = field(default_factory=list)
    differences: dict[str, float | None] = field(default_factory=dict)
    """From the CPU's numbers. None stands for one that is not finite."""
    steps_per_second: float | None = None
    samples_per_second: float | None = None
    traceback: list[str] = field(default_factory=list)

    def compare(self, what: str, found: Tensor, expected: Tensor, share: float = 1) -> None:
        """Of the rows of `found`, this `share` must agree with the CPU's."""
        found, expected = (numbers.detach().cpu().reshape(len(numbers), -1) for numbers in (found, expected))
        by_row = (found - expected).norm(dim=1) / expected.norm(dim=1).clamp_min(1e-12)
        difference = float(by_row.quantile(share))
        self.differences[what] = difference if np.isfinite(difference) else None
        if not difference <= TOLERANCES[what]:
            self.failures.append(
                f"{what}: {difference:.2g} off the CPU's, where at most {TOLERANCES[what]:g} passes"
            )

    @contextmanager
    def timing_steps(self) -> Iterator[None]:
        """The median step counts, so start-up and evaluations do not."""
        times: list[float] = []
        with register_optimizer_step_post_hook(lambda *_: times.append(time.perf_counter())):
            yield
        self.steps_per_second = 1 / float(np.median(np.diff(times)))

    @contextmanager
    def noting_crashes(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures.append(anonymous(f"{type(error).__name__}: {error}"))
            *outer, innermost = (
                f"{frame.f_globals.get('__name__')}:{line} in {frame.f_code.co_name}"
                for frame, line in traceback.walk_tb(error.__traceback__)
            )
            self.traceback = [*[frame for frame in outer if frame.startswith("vislab.")][-FRAMES:], innermost]


def examine(scratch: Path) -> dict[str, Any]:
    """Run every check in this folder, and return what `vislab doctor --json` prints."""
    started, device, checks = time.perf_counter(), requested_device(), [Check("device")]
    with warnings.catch_warnings(record=True) as caught:  # printed, they would show where their files lie
        machine = _machine(CPU)
        with checks[0].noting_crashes():
            device = best_device()
            machine = _machine(device)
            require(torch.ones(2, device=device).sum() == 2, "1 + 1 is not 2.")
        if device and not checks[0].failures:
            for name, work in _plan().items():
                note(f"Checking {name}.")  # so that a crash of the whole process has a place
                checks.append(check := Check(name))
                with check.noting_crashes():
                    work(check, device, scratch / name)
    return machine | {
        "device": str(device),
        "passed": not any(check.failures for check in checks),
        "checks": [asdict(check) for check in checks],
        "warnings": list(dict.fromkeys(anonymous(str(warning.message)) for warning in caught)),
        "seconds": round(time.perf_counter() - started, 1),
    }


def _machine(device: torch.device) -> dict[str, Any]:
    machine = environment(device, precision="", ranks=1)
    versions, hardware = machine["versions"], machine["hardware"]
    versions |= {"system": f"{platform.system()} {platform.release()}", "cuda": torch.version.cuda}
    if device.type == "cuda":
        versions["cudnn"] = torch.backends.cudnn.version()
    del hardware["precision"], hardware["ranks"]  # which are a run's
    hardware |= {"bf16": has_bf16(device), "cuda_devices": torch.cuda.device_count()}
    return machine


def _plan() -> dict[str, Callable[[Check, torch.device, Path], None]]:
    generators = {name: partial(_check_generator, *choice) for name, choice in OBJECTIVES.items()}
    return {"tokenizer": _check_tokenizer, "judge": _check_judge, **generators}


def _train(config: str, changes: dict[str, Any], device: torch.device, folder: Path) -> Path:
    settings = {"data.options": DATA, "trainer.max_steps": STEPS, "model.optimizer.warmup": 0} | changes
    with on_device(device):
        job = make_job(resolve([config_flag(find_config(config)), *overrides(settings)]))
        execute("fit", job.moved(folder), alone=True)
    return folder


def _real_images() -> tuple[Tensor, Tensor]:
    """Two of each cell, and their classes."""
    source = open_data("shapes2d", options=DATA).source
    rows = source.table.some_per_cell("test", 2)
    return source.images(rows), torch.from_numpy(source.table.labels[rows])


def _check_tokenizer(check: Check, device: torch.device, folder: Path) -> None:
    with check.timing_steps():
        _train("vae", {}, device, folder)
    if device != CPU:
        (tokenizer, _), (images, _) = load_tokenizer(folder / "tokenizer.pt", trust=False), _real_images()
        latents, reconstructions = tokenizer.encode_raw(images), tokenizer.reconstruct(images)
        tokenizer.to(device)
        check.compare("latents", tokenizer.encode_raw(images.to(device)), latents)
        check.compare("reconstructions", tokenizer.reconstruct(images), reconstructions)


def _check_judge(check: Check, device: torch.device, folder: Path) -> None:
    with on_device(device), check.timing_steps():
        file = cached_judges(open_data("shapes2d", options=DATA).source, STEPS)

    def features(device: torch.device) -> Tensor:
        judge: Any = load_jury(file).judges["learned"]
        with on_device(device):
            return judge.features(_real_images()[0])

    if device != CPU:
        check.compare("features", features(device), features(CPU))


def _check_generator(
    config: str, changes: dict[str, Any], check: Check, device: torch.device, folder: Path
) -> None:
    with check.timing_steps():
        trained = _train(config, GENERATOR | changes, device, folder / "device")
    run, reference = load_run(trained, device=device), load_run(trained, device=CPU)
    started = time.perf_counter()
    run.sample(cell := run.split.cells()[0], SAMPLES)
    check.samples_per_second = SAMPLES / (time.perf_counter() - started)

    tokens = reference.tokenizer.encode(_real_images()[0])  # a GPU may take the other code at a near tie
    untrained_loss, _ = _loss_and_gradients(load_run(trained, device=CPU, step=0), tokens)
    loss, gradients = _loss_and_gradients(reference, tokens)
    if not loss < untrained_loss:
        check.failures.append(f"the loss did not fall in {STEPS} steps")
    if device == CPU:
        return

    device_loss, device_gradients = _loss_and_gradients(run, tokens)
    check.compare("loss", device_loss, loss)
    check.compare("gradients", device_gradients, gradients)
    run.bf16 = reference.bf16 = False
    with full_precision(device):  # a near tie between two codes may fall either way, and change a sample
        check.compare("samples", run.sample(cell, SAMPLES), reference.sample(cell, SAMPLES), share=0.75)
    on_cpu = _train(config, GENERATOR | changes, CPU, folder / "cpu")
    cpu_run = load_run(on_cpu, device=CPU)
    cpu_loss, _ = _loss_and_gradients(cpu_run, cpu_run.tokenizer.encode(_real_images()[0]))
    check.compare("fall of the loss", untrained_loss - loss, untrained_loss - cpu_loss)


def _loss_and_gradients(run: Run, tokens: Tokens) -> tuple[Tensor, Tensor]:
    """Of one training step, as (1,) and (1, weights), on the tokens of `_real_images`, with fixed draws."""
    (_, classes), generator = _real_images(), run.generator.requires_grad_()
    tokens = Tokens(tokens.vectors.to(run.device), None if tokens.ids is None else tokens.ids.to(run.device))
    noise = Noise(range(len(classes)), run.device)
    condition = generator.conditioner.sample_values(classes.to(run.device), noise)
    with full_precision(run.device):
        with seeded(0), DrawOnCpu():
            loss = generator.loss(tokens, condition, ema=generator)["loss"]
        gradients = torch.autograd.grad(loss, list(generator.parameters()), materialize_grads=True)
    return loss.detach()[None], torch.cat([gradient.flatten() for gradient in gradients])[None]


class DrawOnCpu(TorchFunctionMode):
    """Gives a GPU the random numbers that the CPU draws from the same seed."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function is torch.randn_like:
            return torch.randn(args[0].shape).to(args[0])
        if function in (torch.rand, torch.randn, torch.randint):
            return function(*args, **kwargs | {"device": CPU}).to(kwargs.get("device", CPU))
        return function(*args, **kwargs)


def anonymous(text: str) -> str:
    """A message on one line, without paths and without the names of the user and the machine."""
    names = [platform.node()]
    with suppress(KeyError, OSError, RuntimeError):  # a container's user may have neither home nor name
        text = text.replace(str(Path.home()), "~/")  # which may have spaces
        names += [Path.home().name, getpass.getuser()]
    text = re.sub(r"""(['"])[^'"]*[/\\][^'"]*\1|\S*[/\\]\S*""", "<path>", text)
    for name in filter(None, names):
        text = re.sub(rf"(?i)\b{re.escape(name)}\b", "<name>", text)
    return one_line(text)[:500]
