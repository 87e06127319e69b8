"""Carries undefined elements through an operation, whatever it computes.

The operation is tried a few times, each time with another value in place of its operands' undefined elements. An output
element that differs between the trials depends on them, and is undefined. So indexing, `where`, `cat` and a product
with `beta=0` need no rule of their own, and no element is ever blamed that does not depend on an undefined one. A
dependence that these values do not bring out is missed.

An element that equals each trial's value has only been moved. Any other was computed.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import torch

from .memory import COMPUTED, NEVER_WRITTEN, Region

_FLOATS = (1.0, -3.0, math.nan)
_INTEGERS = (1, 0, 100)

Trial = Callable[[Callable[[Region], torch.Tensor]], list[Any]]


@dataclasses.dataclass
class Spread:
    """The states of each output's elements."""

    states: list[torch.Tensor] = dataclasses.field(default_factory=list)
    origin: int = 0
    # Whether undefined elements decide a shape or a Python value.
    is_exposed: bool = False

    def apply(self, outputs: list[Region]) -> None:
        for region, states in zip(outputs, self.states, strict=False):
            if states.shape == region.tensor.shape and states.any():
                region.make_undefined(states, self.origin)


class Doubt:
    """The undefined elements of an operation's operands."""

    def __init__(self, operands: list[Region]) -> None:
        self.found = {region: found for region in operands if (found := region.undefined()) is not None}

    def expose(self) -> None:
        """The host learns of them, so they are judged as a copy to the host is."""
        for region in self.found:
            region.tensor.cpu()

    def spread(self, name: str, trial: Trial) -> Spread:
        if not self.found:
            return Spread()
        trials: dict[int, list[Any]] = {}
        for number in range(len(_FLOATS)):
            # The operator may refuse a value, as an index or a probability.
            with contextlib.suppress(RuntimeError, IndexError):
                trials[number] = trial(self._stand_ins(number))
        outputs = list(zip(*trials.values(), strict=False))
        shapes = [{getattr(version, "shape", None) for version in versions} for versions in outputs]
        if any(len(own) > 1 or None in own for own in shapes):
            return Spread(is_exposed=True)
        masks = [states for states, _ in self.found.values()]
        states = [_compare(dict(zip(trials, versions, strict=True))) for versions in outputs]
        if any(bool((own == COMPUTED).any()) for own in masks):
            states = [own.ne(0).to(torch.uint8) * COMPUTED for own in states]
        if name in ("eq", "ne"):
            # No few values can be counted on to equal the other side.
            for mask in masks:
                states = [own.masked_fill(mask != 0, COMPUTED) for own in states]
        return Spread(states, next(iter(self.found.values()))[1])

    def _stand_ins(self, number: int) -> Callable[[Region], torch.Tensor]:
        copies: dict[Region, torch.Tensor] = {}

        def stand_in(region: Region) -> torch.Tensor:
            if region not in copies:
                twin, found = region.twin, self.found.get(region)
                copies[region] = (
                    twin.clone() if found is None else torch.where(found[0] != 0, _value(number, twin), twin)
                )
            return copies[region]

        return stand_in


def _value(number: int, like: torch.Tensor) -> torch.Tensor:
    values = _FLOATS if like.is_floating_point() or like.is_complex() else _INTEGERS
    return torch.tensor(values[number], device=like.device).to(like.dtype)


def _same(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a == b) | ((a != a) & (b != b))


def _compare(versions: dict[int, torch.Tensor]) -> torch.Tensor:
    first = next(iter(versions.values()))
    is_steady = torch.stack([_same(own, first) for own in versions.values()]).all(0)
    is_moved = torch.stack([_same(own, _value(number, own)) for number, own in versions.items()]).all(0)
    # A truth value has too few values to tell.
    states = torch.where(is_moved & (first.dtype != torch.bool), NEVER_WRITTEN, COMPUTED)
    return states.masked_fill(is_steady, 0).to(torch.uint8)
