"""One call of an operator on CUDA tensors, carried out by its CPU kernel."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import generators, memory, substitutes, undefined
from .memory import CPU, Region, Touch
from .schema import schema_of


def replace(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    """An argument or a result, with each of its tensors changed."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, list | tuple):
        items = [replace(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors(item)


class Operation:
    def __init__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.op = op
        self.schema = schema = schema_of(op)
        self.arguments = {**dict(zip(schema.arguments, args, strict=False)), **kwargs}
        given = [(name, tensor) for name, value in self.arguments.items() for tensor in tensors(value)]
        self.on_host = [tensor for _, tensor in given if not tensor.is_cuda and tensor.dim()]
        self.outs = [tensor for name, tensor in given if name in schema.outs]
        regions = {id(tensor): Region(tensor, schema.label) for _, tensor in given if tensor.is_cuda}
        self.operands = [(name, regions[id(own)]) for name, own in given if own.is_cuda and name not in schema.outs]
        self.regions = regions
        self.seed = generators.draw(self.arguments.get("generator")) if schema.is_random else None

    def run(self) -> Any:
        schema = self.schema
        if self.on_host and (schema.is_pointwise or schema.is_product):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"
            )
        read = [region for name, region in self.operands if name not in schema.overwritten]
        changed = [region for name, region in self.operands if name in schema.changed]
        doubt = undefined.Doubt(read)
        spread = doubt.spread(schema.name, lambda stand_in: self._try(stand_in, changed))
        if spread.is_exposed:
            doubt.expose()
        try:
            result, scratch = self._call(lambda region: region.twin)
        except (RuntimeError, IndexError):
            doubt.expose()
            raise

        # By the identity of their CPU counterparts.
        placed = {id(region.twin): region for region in changed}
        placed |= {id(own): self._deliver(own, out) for own, out in zip(scratch, self.outs, strict=True)}
        placed |= {id(own): self._deliver(own, None) for own in tensors(result) if id(own) not in placed}
        outputs = [*changed, *(placed[id(own)] for own in [*scratch, *tensors(result)])]
        fresh = [region for region in placed.values() if region not in changed]
        memory.tell(schema.label, [*self._touches(), *((Touch.WRITTEN, region) for region in fresh)])
        spread.apply(outputs)
        if self._waits():
            torch.cuda.current_stream().synchronize()
        return replace(result, lambda own: placed[id(own)].tensor)

    def _call(self, stand_in: Callable[[Region], torch.Tensor]) -> tuple[Any, list[torch.Tensor]]:
        """The CPU kernel's result, and the tensors that it was given as its `out` arguments."""
        scratch: list[torch.Tensor] = []

        def for_out(tensor: torch.Tensor) -> torch.Tensor:
            scratch.append(torch.empty_like(tensor, device=CPU))
            return scratch[-1]

        def for_operand(tensor: torch.Tensor) -> torch.Tensor:
            return stand_in(self.regions[id(tensor)]) if tensor.is_cuda else tensor

        outs = self.schema.outs
        arguments = {
            name: replace(own, for_out if name in outs else for_operand) for name, own in self.arguments.items()
        }
        arguments |= {name: value for name, value in (("device", CPU), ("generator", None)) if name in arguments}
        with generators.seeded(self.seed):
            return substitutes.call(self.op, arguments), scratch

    def _try(self, stand_in: Callable[[Region], torch.Tensor], changed: list[Region]) -> list[Any]:
        """All that a call on other tensors puts out, in the order of `run`'s outputs and then any plain value."""
        result, scratch = self._call(stand_in)
        plain = [] if result is None or any(True for _ in tensors(result)) else [result]
        return [*map(stand_in, changed), *scratch, *tensors(result), *plain]

    def _deliver(self, result: torch.Tensor, out: torch.Tensor | None) -> Region:
        if out is None:
            out = torch.empty_like(result, device="cuda")
        elif out.shape != result.shape:
            out.resize_(result.shape)
        if not out.is_cuda:
            raise RuntimeError(f"Expected out tensor to have device cuda:0, but got {out.device} instead")
        region = Region(out, self.schema.label)
        region.twin.copy_(result)
        return region

    def _touches(self) -> Iterator[tuple[Touch, Region]]:
        for name, region in self.operands:
            if name in self.schema.changed:
                yield Touch.WRITTEN if self.schema.touches_all_of(name) else Touch.PARTLY_WRITTEN, region
            elif self.schema.touches_all_of(name):
                yield Touch.READ, region

    def _waits(self) -> bool:
        """Whether the host would have waited for the stream, as it does to count a mask or to upload indices."""
        if "indices" in self.arguments and isinstance(self.arguments["indices"], list):
            return any(own.dtype == torch.bool or not own.is_cuda for own in tensors(self.arguments["indices"]))
        return self.schema.waits or bool(self.on_host)
