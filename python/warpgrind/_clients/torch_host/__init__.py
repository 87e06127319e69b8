"""Runs PyTorch's own operations on CUDA tensors without a GPU.

PyTorch ships its kernels as machine code, which the virtual device cannot run. So each operator's CUDA kernel is
replaced, in PyTorch's dispatcher, by one that calls the CPU kernel on the same bytes. The dispatcher is below autograd,
autocast and `torch.compile`, and serves every thread and C++ extensions too, so none of them notices.
"""

import warnings
from typing import Any

import torch
from torch._C._dynamo import eval_frame

from .operation import Operation

# Their CUDA kernels launch nothing.
_KEPT = {
    "aten::empty.memory_format",
    "aten::empty_strided",
    "aten::record_stream",
    "aten::is_set_to",
    "aten::_efficientzerotensor",
    "aten::_fused_sdp_choice",
    "aten::_local_scalar_dense",
    "aten::_use_cudnn_ctc_loss",
    "aten::_use_cudnn_ctc_loss.Tensor",
    "aten::_use_miopen_ctc_loss",
    "aten::_use_miopen_ctc_loss.Tensor",
}
# They have one kernel for all devices, which goes on to choose one of the GPU's.
_ADDED = ["aten::convolution", "aten::convolution_backward"]
_BACKENDS = {
    "_set_cudnn_enabled": False,
    "_set_sdp_use_flash": False,
    "_set_sdp_use_mem_efficient": False,
    "_set_sdp_use_cudnn": False,
    "_set_sdp_use_math": True,
}
_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

# The kernels stay registered for as long as their library lives.
_libraries: list[torch.library.Library] = []


def install() -> None:
    names = [*torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"), *_ADDED]
    operators = [_operator(name) for name in names if name.startswith("aten::") and name not in _KEPT]
    kernels: dict[Any, Any] = {op: _Kernel(op) for op in operators if not _is_view(op)}
    kernels[torch.ops.aten.copy_.default] = _Copy(torch.ops.aten.copy_.default)

    # `torch.compile` watches every Python frame that starts below a compiled function.
    skip = eval_frame._FrameExecStrategy(eval_frame._FrameAction.SKIP, eval_frame._FrameAction.SKIP)
    for kind in (_Kernel, _Copy):
        eval_frame.set_code_exec_strategy(kind.__call__.__code__, skip)

    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    with warnings.catch_warnings():
        # PyTorch warns of the first kernel that is replaced.
        warnings.simplefilter("ignore")
        for op, kernel in kernels.items():
            library.impl(op, kernel, "CUDA")

    _fix_backends()


def _fix_backends() -> None:
    """Has PyTorch choose the operators that have a CPU kernel, whatever the program asks for."""
    for setter, value in _BACKENDS.items():
        getattr(torch._C, setter)(value)
        setattr(torch._C, setter, _ignore)
    vars(type(torch.backends.cudnn))["enabled"].setter = _ignore
    # Its kernel only lets time pass.
    torch._C._cuda_sleep = _ignore


def _ignore(_: object) -> None:
    pass


def _operator(name: str) -> Any:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def _is_view(op: Any) -> bool:
    return bool(op.is_view) or torch.Tag.inplace_view in op.tags


class _Kernel:
    def __init__(self, op: Any) -> None:
        self.op = op

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return Operation(self.op, args, kwargs).run()


class _Copy(_Kernel):
    """Leaves to PyTorch the copies that it makes with `cudaMemcpyAsync`."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        target, source = args[:2]
        with torch._C.DisableTorchFunction():
            on_device = isinstance(source, torch.Tensor) and source.is_cuda and target.is_cuda
            if on_device and not _are_alike(target, source):
                return Operation(self.op, args, kwargs).run()
            return self.op.redispatch(_CPU, *args, **kwargs)


def _are_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    same = (a.dtype, a.shape, a.is_conj(), a.is_neg()) == (b.dtype, b.shape, b.is_conj(), b.is_neg())
    return same and a.is_contiguous() and b.is_contiguous()
