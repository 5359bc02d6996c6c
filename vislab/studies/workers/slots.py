"""How many of a study's stages run at once on this machine, and on which device each."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from vislab.processes import cores

if TYPE_CHECKING:
    import torch

    from vislab.runs.job import Job

Demand = Literal["no GPU", "part of a GPU", "a GPU", "its own choice"]
"""What a stage takes. The last is for a run that has several ranks, or that names its GPU."""
MOST_WORKERS = 8  # on the CPU, or on one GPU
SMALL_BATCH_PIXELS = 2**18  # 64 images of 64 × 64
SMALL_BACKBONE = 1024  # width times depth
SMALL_RUN_BYTES = 3.5e9  # an estimate, with a process's CUDA context and its batches in evaluation
SMALL_RUNS_ON_MPS = 2


def demand_of(job: "Job") -> Demand:
    """A run is small if its batch and backbone are, and it loads no pretrained network."""
    if job.is_kept_on_cpu and job.ranks == 1:
        return "no GPU"
    if job.config["trainer"]["devices"] not in (1, "1"):
        return "its own choice"
    source, settings = job.data.source, job.settings
    pixels = settings["data.batch_size"] * source.frames * source.image_size**2
    width, depth = settings.get("model.backbone.width"), settings.get("model.backbone.depth")
    has_small_backbone = width and depth and width * depth <= SMALL_BACKBONE
    is_pretrained = job.encoder or "tokenizer.model.tokenizer.origin" in settings
    is_small = pixels <= SMALL_BATCH_PIXELS and has_small_backbone and not is_pretrained
    return "part of a GPU" if is_small else "a GPU"


def slots(demands: Collection[Demand], workers: int | None, threads: int) -> list[str | None]:
    """The device of each worker, or None where the stages choose."""
    import torch

    from vislab.runtime import best_device

    device = best_device()
    by_cores = max(cores() // threads, 1)
    if "its own choice" in demands:
        return [None] * (workers or 1)
    if device.type == "cpu" or set(demands) <= {"no GPU"}:
        return [None] * (workers or min(by_cores, MOST_WORKERS))
    gpus = [device]
    if device.type == "cuda" and device.index is None:
        gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    if not workers:
        per_gpu = 1 if "a GPU" in demands else min(map(_small_runs_on, gpus))
        workers = max(len(gpus), min(per_gpu * len(gpus), by_cores))
    return [str(gpus[worker % len(gpus)]) for worker in range(workers)]


def _small_runs_on(gpu: "torch.device") -> int:
    import torch

    if gpu.type != "cuda":
        return SMALL_RUNS_ON_MPS
    return min(int(torch.cuda.get_device_properties(gpu).total_memory // SMALL_RUN_BYTES), MOST_WORKERS)
