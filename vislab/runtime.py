"""What differs between machines, and what must not: devices, precision, seeds and tensor files."""

import ctypes
import errno
import hashlib
import os
import platform
import random
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from vislab.errors import MachineFault, VislabError, is_out_of_memory, one_line, require
from vislab.io.digests import fingerprint
from vislab.io.files import atomic
from vislab.io.json_files import check_format

Network = TypeVar("Network", bound=torch.nn.Module)
TENSOR_FORMAT = 1
CPU = torch.device("cpu")
DEVICE_NAMES = r"cpu|mps|cuda(:(0|[1-9]\d?))?"
GPU_BATCH_SCALE = 8
_block_device: ContextVar[torch.device | None] = ContextVar("device", default=None)


def requested_device() -> torch.device | None:
    """That of the enclosing `on_device`, or else of `--device` or VISLAB_DEVICE. It need not exist here."""
    if device := _block_device.get():
        return device
    name = os.environ.get("VISLAB_DEVICE") or "auto"
    if name == "auto":
        return None
    require(
        re.fullmatch(DEVICE_NAMES, name),
        f"--device and VISLAB_DEVICE take auto, cpu, mps, cuda or cuda:N, and not {name!r}.",
    )
    return torch.device(name)


def best_device() -> torch.device:
    """Where to compute: on the requested device, or else on CUDA, MPS or the CPU."""
    if device := requested_device():
        count = torch.get_device_module(device).device_count()
        if (device.index or 0) >= count:
            raise MachineFault(
                f"There is no device {device}: torch finds {count} of its kind. Name another with --device."
            )
        return device
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@contextmanager
def on_device(device: torch.device) -> Iterator[None]:
    """Make `device` the requested one here, so that judges and encoders follow the run that they serve."""
    token = _block_device.set(device)
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    finally:
        _block_device.reset(token)


def to_best_device(network: Network) -> Network:
    """For a network that several runs share. Its weights stay ordinary tensors even during validation."""
    with torch.inference_mode(False):
        return network.to(best_device())


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`tensor.to(device)`, without waiting for the work in a GPU's queue. On MPS that would be a race."""
    if not tensor.is_cpu or device.type in ("cpu", "mps"):
        return tensor.to(device)
    can_pin = device.type == "cuda" and not torch.compiler.is_compiling()  # which cannot trace pinning
    pinned = tensor.contiguous().pin_memory() if can_pin else tensor
    return pinned.to(device, non_blocking=True)


def true_positions(mask: torch.Tensor, device: torch.device) -> tuple[torch.Tensor, ...]:
    """An index that selects what a mask on the CPU does. A mask on a GPU would make the host wait."""
    return tuple(send(axis, device) for axis in mask.nonzero(as_tuple=True))


def batch_scale(device: torch.device) -> int:
    """How many times larger than on a CPU a batch is, outside training."""
    return 1 if device.type == "cpu" else GPU_BATCH_SCALE


def device_label(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 runs in hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, bf16: bool) -> AbstractContextManager[Any]:
    """Switch bfloat16 on or off, whatever the caller has set."""
    if device.type == "mps" and not bf16 and not torch.is_autocast_enabled("mps"):
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, enabled=bf16)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """True float32, in which judges, tokenizers and encoders give the same numbers on every device.

    Beside autocast, this turns off TF32, which cuDNN uses by default from Ampere on, and whatever the caller
    allowed with `torch.set_float32_matmul_precision`. The caller's settings come back afterwards.
    """
    backends: Any = torch.backends
    with ExitStack() as stack:

        def change(owner: Any, setting: str, value: object) -> None:
            if (earlier := getattr(owner, setting)) != value:
                stack.callback(setattr, owner, setting, earlier)
                setattr(owner, setting, value)

        if hasattr(backends, "fp32_precision"):
            # Parents come first, so that an operation which only follows its parent is left as it is.
            cudnn, mkldnn = backends.cudnn, backends.mkldnn
            for owner in (backends, cudnn, cudnn.conv, backends.cuda.matmul, mkldnn.conv, mkldnn.matmul):
                change(owner, "fp32_precision", "ieee")
        else:  # before torch 2.9
            change(backends.cudnn, "allow_tf32", False)
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with autocast(device, bf16=False):
            yield


def keep_freed_memory() -> None:
    """Stop glibc from handing each step's buffers back to the system, which slows training by a quarter."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


def derive_seed(*parts: int | str) -> int:
    """A seed for the random stream that `parts` name. Other parts give an unrelated stream."""
    return int(fingerprint(*parts), 16) >> 1


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Make torch's global random draws a function of `seed` here, and leave them undisturbed outside."""
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        index = torch.cuda.current_device() if device.index is None else device.index
        generators.append(torch.cuda.default_generators[index])
    elif device is not None and device.type == "mps":
        generators.append(torch.mps._get_default_mps_generator())
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


@contextmanager
def isolated_random_state(seed: int) -> Iterator[None]:
    """`seeded` for someone else's code: on every GPU in use, and for NumPy and Python too."""
    devices = [torch.device("mps" if torch.backends.mps.is_available() else "cpu")]
    if torch.cuda.is_initialized():
        devices += [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        for device in devices:
            stack.enter_context(seeded(seed, device))
        yield


def weights_fingerprint(state: Mapping[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(state):
        digest.update(state[name].cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:16]


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save({"format_version": TENSOR_FORMAT, **content}, file)
        except RuntimeError as error:  # torch hides a failed write behind its attempt to close the archive
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def restore(module: torch.nn.Module, state: Mapping[str, torch.Tensor], path: Path) -> None:
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        problem = one_line(error)[:300]
        raise VislabError(f"The weights in {path} do not fit their network. {problem}") from None


def load_tensors(path: Path) -> dict[str, Any]:
    """Read a checkpoint or a weights file without running any code from it."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch writes checksums, but does not read them
            if archive.testzip():
                raise zipfile.BadZipFile
        content = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise VislabError(f"{path} does not exist.") from None
    except Exception as error:  # damage surfaces as almost any type, from zipfile, pickle or torch
        failed_read = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)  # not a bad seek
        if failed_read or is_out_of_memory(error):
            raise MachineFault(f"Cannot read {path}: {one_line(error) or 'out of memory'}") from None
        raise VislabError(
            f"{path} is damaged or holds more than tensors ({type(error).__name__}). "
            "Restore it, or remove its run and train again."
        ) from None
    check_format(path, content, TENSOR_FORMAT)
    return content
