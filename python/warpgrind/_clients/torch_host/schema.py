"""What an operator's schema and tags say about how it treats its arguments."""

import functools
from typing import Any

import torch

# With one of these arguments, an operator may touch only some elements of the others.
_SELECTORS = {"index", "indices", "mask", "condition", "offsets", "target", "grid", "boundaries", "sorted_sequence"}
# They write all of `self`, and read none of it.
_OVERWRITING = {
    *("copy_", "fill_", "zero_", "_foreach_zero_", "_foreach_copy_"),
    *("normal_", "uniform_", "random_", "bernoulli_", "exponential_", "cauchy_", "geometric_", "log_normal_"),
}
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "addmv", "dot", "convolution", "convolution_backward"}


class Schema:
    def __init__(self, op: Any) -> None:
        arguments = op._schema.arguments
        self.name: str = op._schema.name.removeprefix("aten::")
        self.label = f"aten::{self.name}".encode()
        self.arguments: list[str] = [argument.name for argument in arguments]
        written = [own for own in arguments if own.alias_info is not None and own.alias_info.is_write]
        self.outs = {own.name for own in written if own.is_out}
        self.changed = {own.name for own in written} - self.outs
        self.overwritten = self.outs | ({"self"} if self.name in _OVERWRITING else set())
        self.is_pointwise = torch.Tag.pointwise in op.tags
        self.is_product = self.name in _PRODUCTS
        self.is_random = torch.Tag.nondeterministic_seeded in op.tags
        self.selects = not _SELECTORS.isdisjoint(self.arguments)
        # On a GPU the host waits for these, since it needs some of their result.
        self.waits = torch.Tag.dynamic_output_shape in op.tags or torch.Tag.data_dependent_output in op.tags

    def touches_all_of(self, argument: str) -> bool:
        """Whether each element is sure to be read or, if the argument is changed, written."""
        if argument in self.overwritten or argument in _SELECTORS or self.is_pointwise:
            return True
        if argument in self.changed:
            return self.name.startswith(("_foreach_", "_fused_")) or self.is_product
        # A product ignores `self` if `beta` is zero.
        return not self.selects and not (argument == "self" and "beta" in self.arguments)


schema_of = functools.cache(Schema)
