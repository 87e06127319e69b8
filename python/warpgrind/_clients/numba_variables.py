"""Under the debugger, gives each variable of a numba kernel a place of its own that debug information can describe.

numba's own description loses loop variables, shows scalar arguments as zero, clears a variable after its last use, and
does not say which type a variable has if it has had several. So each assignment here also writes a copy that nothing
else touches, and only the copies are described. `crates/debug/src/symbols/declared.rs` reads the variants.
"""

import contextlib
import importlib
from types import ModuleType
from typing import Any

from .. import _hooks

LOSS = "the debugger may show wrong values for scalar arguments, and for variables after their last use"


def install(client: _hooks.Client) -> None:
    lowering, debuginfo = _numba("lowering"), _numba("debuginfo")
    for name in ("mark_variable", "update_variable"):
        _hooks.wrap(debuginfo.CUDADIBuilder, name)(lambda *_, **__: None)

    @_hooks.wrap(lowering.CUDALower, "storevar")
    def _store(original: Any, lower: Any, value: Any, name: str, argidx: int | None = None) -> None:
        original(lower, value, name, argidx)
        with client.guard(LOSS):
            if lower._disable_sroa_like_opt and not name.startswith("$") and _has_a_value(lower.typeof(name)):
                # SSA form gives each assignment a name of its own, such as `total.2`.
                copies, source = vars(lower).setdefault("_warpgrind_copies", {}), name.split(".")[0]
                if source not in copies:
                    copies[source] = _Copy(lower, source, argidx)
                with debuginfo.suspend_emission(lower.builder) if argidx else contextlib.nullcontext():
                    copies[source].store(lower, value, lower.typeof(name))


def _numba(module: str) -> ModuleType:
    return importlib.import_module(f"numba.cuda.{module}")


def _has_a_value(kind: Any) -> bool:
    """Modules, functions and the like are only names."""
    return not isinstance(kind, (_numba("types").Dummy, _numba("types").Callable))


class _Copy:
    """A variable's value or, if it has several types, the number of its present one followed by a value of each."""

    def __init__(self, lower: Any, name: str, argument: int | None) -> None:
        types, ir, context = _numba("types"), importlib.import_module("llvmlite.ir"), lower.context
        kinds = [kind for own, kind in lower.fndesc.typemap.items() if own.split(".")[0] == name]
        self._kinds = list(dict.fromkeys(types.unliteral(kind) for kind in kinds if _has_a_value(kind)))
        model = context.data_model_manager[self._kinds[0]]
        if len(self._kinds) > 1:
            members = [("present", types.uint8), *((f"_{index}", kind) for index, kind in enumerate(self._kinds))]
            model = _numba("datamodel.models").StructModel(context.data_model_manager, "variant", members)
        stored = model.get_value_type()
        # NVVM moves a plain scalar to registers, and leaves an array in memory.
        self._place = _numba("cgutils").alloca_once(lower.builder, ir.ArrayType(stored, 1))
        line = lower.defn_loc.line if argument else lower._adjust_line_if_prologue(lower.loc.line)
        declare = _numba("debuginfo").DIBuilder.mark_variable
        size = context.get_abi_sizeof(stored)
        declare(lower.debuginfo, lower.builder, self._place, name, stored, size, line, model, argument)

    def store(self, lower: Any, value: Any, kind: Any) -> None:
        index = self._kinds.index(_numba("types").unliteral(kind))
        present = lower.context.get_constant(_numba("types").uint8, index)
        parts = [((0,), present), ((index + 1,), value)] if len(self._kinds) > 1 else [((), value)]
        for path, part in parts:
            place = _numba("cgutils").gep_inbounds(lower.builder, self._place, 0, 0, *path)
            # A literal tuple is stored in another way than the plain one.
            if place.type.pointee == part.type:
                lower.builder.store(part, place)
