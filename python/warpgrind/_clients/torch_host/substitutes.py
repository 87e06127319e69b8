"""Calls an operator on CPU tensors, also where its CPU kernel is missing, slow or narrower than the GPU's."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .recurrent import CELLS
from .schema import schema_of

aten = torch.ops.aten

_NARROW = (torch.float16, torch.bfloat16)
_KEYS = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional", "CompositeImplicitAutograd")


def call(op: Any, arguments: dict[str, Any]) -> Any:
    schema = schema_of(op)
    if arguments.get("half_to_float"):
        arguments = {**arguments, "self": arguments["self"].float(), "half_to_float": False}
    if (wanted := arguments.get("input_dtype")) in _NARROW and arguments["grad_output"].dtype != wanted:
        return op(**{**arguments, "input_dtype": torch.float32}).to(wanted)
    if (wanted := arguments.get("out_dtype")) is not None and schema.is_product:
        rest = {name: value for name, value in arguments.items() if name != "out_dtype"}
        return _widened(getattr(aten, schema.name), rest, wanted)
    kinds = {value.dtype for value in arguments.values() if isinstance(value, torch.Tensor)}
    narrow = next((kind for kind in _NARROW if kind in kinds), None)
    # Most processors multiply narrow matrices very slowly. The GPU adds up in `float32` too.
    if narrow and schema.is_product and len(kinds) == 1:
        return _widened(op, arguments, narrow)
    try:
        return _kernel(op)(**arguments)
    except NotImplementedError:
        if narrow is None:
            raise
        return _widened(_kernel(op), arguments, narrow)


def _widened(kernel: Callable[..., Any], arguments: dict[str, Any], kind: torch.dtype) -> Any:
    """Computes in `float32`, and gives results of this kind."""
    narrow = {name: own for name, own in arguments.items() if isinstance(own, torch.Tensor) and own.dtype in _NARROW}
    wide = {name: own.float() for name, own in narrow.items()}
    result = kernel(**{**arguments, **wide})

    def narrowed(own: Any) -> Any:
        for name, tensor in wide.items():
            if own is tensor:
                return (
                    narrow[name].resize_(own.shape).copy_(own)
                    if narrow[name].shape != own.shape
                    else narrow[name].copy_(own)
                )
        return own.to(kind) if isinstance(own, torch.Tensor) and own.dtype == torch.float32 else own

    return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)


@functools.cache
def _kernel(op: Any) -> Any:
    if any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in _KEYS):
        return op
    from torch._decomp import decomposition_table

    substitute = CELLS.get(op.name()) or decomposition_table.get(op)
    if substitute is None:
        raise NotImplementedError(f"warpgrind cannot run {op.name()} without a GPU: PyTorch has no CPU kernel for it")
    outs = schema_of(op).outs
    return lambda **arguments: substitute(*(own for name, own in arguments.items() if name not in outs))
