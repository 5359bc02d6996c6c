"""Two pretend GPUs. Their tensors hold real numbers on the CPU, and obey the rules of CUDA and MPS.

They refuse to mix devices or to hold float64, and they note when the host would wait. They have no kernels,
autocast or memory of their own. Importing this changes torch for the whole process.
"""

import traceback
from functools import partial
from pathlib import Path

import torch
from torch.utils import backend_registration

KIND = "pretend"
CPU = torch.device("cpu")
aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
HOST_NEEDS_RESULT = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.bincount}
waits = []
"""For each time that the host would have waited for a GPU, the innermost line of vislab."""


class Backend(backend_registration._DummyBackendModule):
    def device_count(self):
        return 2

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


def note_wait():
    for frame, line in traceback.walk_stack(None):
        path = Path(frame.f_code.co_filename)
        if frame.f_globals["__name__"].startswith("vislab."):
            return waits.append(f"{path.parent.name}/{path.name}:{line}")


class PretendTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, device):
        if values.dtype == torch.float64:
            raise TypeError("This device has no float64, like MPS.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        device = torch.device(KIND, device.index or 0)
        tensor = cls._make_wrapper_subclass(cls, values.shape, **layout, dtype=values.dtype, device=device)
        tensor.values_on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run_on_host(op, *args, **kwargs or {})

    def new_tensor(self, numbers, dtype=None):
        return torch.tensor(numbers, dtype=dtype or self.dtype, device=self.device)

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(twin, self.requires_grad) if is_parameter else twin


def unwrapped(value, found):
    """The same arguments on the CPU. `found` collects their tensors."""
    if isinstance(value, list | tuple):
        return [unwrapped(item, found) for item in value]
    if isinstance(value, torch.Tensor):
        found.append(value)
        return getattr(value, "values_on_host", value)
    return CPU if isinstance(value, torch.device) else value


def wrapped(result, device):
    if isinstance(result, list | tuple):
        return type(result)(wrapped(item, device) for item in result)
    return PretendTensor(result, device) if isinstance(result, torch.Tensor) else result


def check_rules(op, args, kwargs, tensors, device):
    name = op.overloadpacket
    if name in (aten.copy_, aten._to_copy):
        source = args[1] if name is aten.copy_ else args[0]
        non_blocking = kwargs.get("non_blocking") or args[2:] == (True,)
        is_scalar = source.is_cpu and source.ndim == 0
        if source.device != device and not non_blocking and not is_scalar:
            note_wait()
        return
    if name in INDEXING and not args[0].is_cpu:
        indices = [index for index in args[1] if index is not None]
        if any(index.is_cpu or index.dtype == torch.bool for index in indices):
            note_wait()
        tensors = [tensor for tensor in tensors if not (tensor.is_cpu and any(tensor is i for i in indices))]
    if name in HOST_NEEDS_RESULT:
        note_wait()
    devices = {str(tensor.device) for tensor in tensors if tensor.ndim or not tensor.is_cpu}
    if len(devices) > 1:
        raise RuntimeError(f"{op} got tensors on {sorted(devices)}.")
    if kwargs.get("generator"):
        raise RuntimeError(f"{op} got a generator of the CPU.")


def run_on_host(op, *args, **kwargs):
    if op is aten._has_compatible_shallow_copy_type.default:  # Module.to asks before it sets `.data`
        return args[0] is args[1]
    if op.overloadpacket in (aten.to, aten.item, aten.is_nonzero, aten.type_as):  # whole in inference mode
        return op.decompose(*args, **kwargs)
    tensors = []
    host_args = unwrapped(args, tensors)
    host_kwargs = {key: unwrapped(value, tensors) for key, value in kwargs.items()}
    device = kwargs.get("device") or next(tensor.device for tensor in tensors if not tensor.is_cpu)
    check_rules(op, args, kwargs, tensors, args[0].device if op is aten.copy_.default else device)
    result = op(*host_args, **host_kwargs)
    if op._schema.is_mutable and isinstance(result, torch.Tensor):
        return kwargs.get("out", args[0])
    if device.type == "cpu":
        return result
    with torch.inference_mode(args[0].is_inference() if op.is_view else torch.is_inference_mode_enabled()):
        return wrapped(result, device)


def copy_from(source, target, non_blocking=False):
    """How `torch.tensor(numbers, device=...)` fills its result."""
    return run_on_host(aten.copy_.default, target, source, non_blocking)


backend_registration._setup_privateuseone_for_python_backend(KIND, Backend())
torch.autograd.set_multithreading_enabled(False)
kernels = torch.library.Library("aten", "IMPL")
kernels.impl("_copy_from", copy_from, "PrivateUse1")
for factory in (  # every other way to make a tensor goes through one of these
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.eye.default,
    aten.randperm.default,
):
    kernels.impl(factory, partial(run_on_host, factory), "PrivateUse1")
