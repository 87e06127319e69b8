"""numba-cuda. Its PTX comes from the tap on nvJitLink; these hooks add source lines, keep its cache apart and free
its arrays on time.
"""

import contextlib
import ctypes
import importlib
import inspect
import os
import re
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _hooks, _native, _run, _strings
from . import numba_variables

_NUMBA = _hooks.Client("numba-cuda", "0.30")
_SHARED_SYMBOL = re.compile(r"\b_cudapy_smem_\d+\b")
# numba and NVRTC merge this module flag differently, which the linker refuses.
_FLAG_THAT_WARNS = 'i32 2, !"Debug Info Version"'
_FLAG_THAT_MUST_AGREE = 'i32 1, !"Debug Info Version"'


def _hook(loss: str) -> Callable[[_hooks.Hook], None]:
    """Runs the decorated function on numba's `dispatcher` module, except under its simulator."""

    def register(hook: _hooks.Hook) -> None:
        @_NUMBA.after("numba.cuda", loss)
        def _(_: ModuleType) -> None:
            if not importlib.import_module("numba.cuda.core.config").ENABLE_CUDASIM:
                hook(importlib.import_module("numba.cuda.dispatcher"))

    return register


@_hook("kernels have source lines only with `lineinfo=True`")
def _add_line_information(dispatcher: ModuleType) -> None:
    signature = inspect.signature(dispatcher.compile_cuda)
    signature.bind_partial(debug=False, lineinfo=False)

    errors = importlib.import_module("numba.cuda.core.errors")
    mistake, no_source = errors.TypingError, errors.NumbaDebugInfoWarning

    @_hooks.wrap(dispatcher, "compile_cuda")
    def _compile(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        if not (call.arguments.get("debug") or call.arguments.get("lineinfo")):
            call.arguments["lineinfo"] = True
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", no_source)
                    return original(*call.args, **call.kwargs)
            except mistake:
                raise
            except Exception:
                # numba cannot describe every type that it can compile. An error of the user's own comes again.
                pass
        return original(*args, **kwargs)


@_hook("a kernel that links other code may fail to link")
def _link_from_ptx(_: ModuleType) -> None:
    """Optimising at link time leaves no PTX, and often fails where several inputs have line information.

    So it is kept only for inputs that may have nothing else to offer. The kernel is then linked as PTX if need be.
    """
    library = importlib.import_module("numba.cuda.codegen").CUDACodeLibrary
    _edit_ir(lambda text, options: text.replace(_FLAG_THAT_WARNS, _FLAG_THAT_MUST_AGREE, "gen-lto" in options))

    def is_text(linked: Any) -> bool:
        if isinstance(linked, str):
            return linked.endswith((".cu", ".ptx"))
        return type(linked).__name__ in ("CUSource", "PTXSource")

    @_hooks.wrap(library, "get_cubin")
    def _link(original: Any, code: Any, *args: Any, **kwargs: Any) -> Any:
        wanted = getattr(code, "_lto", False)
        if wanted and not all(map(is_text, getattr(code, "_linking_files", ()))):
            with contextlib.suppress(Exception):
                return original(code, *args, **kwargs)
        code._lto = False
        try:
            return original(code, *args, **kwargs)
        finally:
            code._lto = wanted


@_hook("a scalar argument of a ufunc may cause a false warning")
def _skip_idle_read(_: ModuleType) -> None:
    """To learn the layout of a broadcast scalar, numba reads it back from the device, even before it is there."""
    arrays, numpy = importlib.import_module("numba.cuda.cudadrv.devicearray"), importlib.import_module("numpy")
    device_array = arrays.DeviceNDArray

    @_hooks.wrap(arrays, "array_core")
    def _core(original: Any, array: Any) -> Any:
        if isinstance(array, device_array) and array.size and array.strides and not any(array.strides):
            return numpy.zeros(1, array.dtype)[0]
        return original(array)


@_hook("kernels from its cache run unchecked, and it may cache those that warpgrind compiled")
def _use_private_cache(dispatcher: ModuleType) -> None:
    """`NUMBA_CACHE_DIR` would also move the cache of functions for the CPU, which are best left alone."""
    name = "numba-debugged" if _run.DEBUGGED else "numba"

    def private(locator: Any) -> type:
        def get_cache_path(self: Any) -> str:
            usual: str = locator.get_cache_path(self)
            return os.path.join(_run.cache(name), os.path.abspath(usual).lstrip(os.sep))

        return type(locator.__name__, (locator,), {"get_cache_path": get_cache_path})

    cache = dispatcher.CUDACacheImpl
    cache._locator_classes = [private(locator) for locator in cache._locator_classes]


@_hook("linked CUDA C++ files are shown as copies")
def _name_linked_files(_: ModuleType) -> None:
    """numba gives NVRTC only a file's last name."""

    @_hooks.wrap(importlib.import_module("numba.cuda.cudadrv.driver")._Linker, "add_cu_file")
    def _add(original: Any, linker: Any, path: Any) -> Any:
        _strings.expect_file(path)
        return original(linker, path)


@_hook("a pointer that outlives its array may be missed")
def _free_at_once(_: ModuleType) -> None:
    """numba frees in batches, since each free waits for the device. That of a pool's block does not."""
    if not _run.CHECKS:
        return
    module = importlib.import_module("numba.cuda.cudadrv.driver")
    driver, pending, pointer = module.driver, module._PendingDeallocs, module.binding.CUdeviceptr
    allocate = _native.function("warpgrind_pool_allocate", ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int)
    blocks: set[int] = set()

    def cuMemAlloc(size: int) -> Any:
        address = allocate(size, 0) if size > 0 else 0
        if not address:
            return driver.__getattr__("cuMemAlloc")(size)
        blocks.add(address)
        return pointer(address)

    def already_freed(_: object) -> None:
        """Keeps the batches as long as they are without warpgrind."""

    @_hooks.wrap(pending, "add_item")
    def _add(original: Any, batch: Any, release: Any, handle: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(handle, pointer) and int(handle) in blocks:
            blocks.remove(int(handle))
            if not batch.is_disabled:
                release(handle)
                release = already_freed
        return original(batch, release, handle, *args, **kwargs)

    driver.cuMemAlloc = cuMemAlloc


@_hook("shared arrays are named by numbers")
def _name_shared_arrays(_: ModuleType) -> None:
    """Each array's symbol becomes that of a C++ static variable, in a function with numba's numbered name."""
    targets: list[str] = []
    symbols: dict[str, str] = {}

    @_hooks.wrap(importlib.import_module("numba.cuda.lowering").Lower, "lower_assign")
    def _assign(original: Any, lower: Any, kind: Any, statement: Any) -> Any:
        targets.append(statement.target.name.partition(".")[0])
        try:
            return original(lower, kind, statement)
        finally:
            targets.pop()

    def _watch(implementation: ModuleType) -> None:
        @_hooks.wrap(implementation, "_get_unique_smem_id")
        def _number(original: Any, prefix: str) -> Any:
            symbol = original(prefix)
            if targets and targets[-1].isidentifier() and targets[-1].isascii():
                symbols[symbol] = f"_ZZ{len(symbol)}{symbol}vE{len(targets[-1])}{targets[-1]}"
            return symbol

    _NUMBA.after("numba.cuda.cudaimpl", "shared arrays are named by numbers")(_watch)
    _edit_ir(lambda text, _: _SHARED_SYMBOL.sub(lambda found: symbols.get(found[0], found[0]), text))


def _edit_ir(edit: Callable[[str, dict[str, Any]], str]) -> None:
    """Changes LLVM IR on its way to the compiler, given the options. `inspect_llvm` still shows numba's own."""

    @_hooks.wrap(importlib.import_module("numba.cuda.cudadrv.nvvm"), "compile_ir")
    def _compile(original: Any, modules: Any, **options: Any) -> Any:
        return original(
            [edit(text, options) for text in ([modules] if isinstance(modules, str) else modules)], **options
        )


@_hook(numba_variables.LOSS)
def _describe_variables(_: ModuleType) -> None:
    if _run.DEBUGGED:
        numba_variables.install(_NUMBA)
