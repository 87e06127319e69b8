"""numba-cuda. Its PTX comes from the tap on nvJitLink; these hooks add source lines and keep its cache apart."""

import importlib
import inspect
import os
from types import ModuleType
from typing import Any

from .. import _hooks, _run, _strings

_NUMBA = _hooks.Client("numba-cuda", "0.30")
_FLAG_THAT_WARNS = 'i32 2, !"Debug Info Version"'
_FLAG_THAT_MUST_AGREE = 'i32 1, !"Debug Info Version"'


@_NUMBA.after("numba.cuda", "kernels have source lines only with `lineinfo=True`")
def _add_line_information(_: ModuleType) -> None:
    dispatcher = _dispatcher()
    if dispatcher is None:
        return
    signature = inspect.signature(dispatcher.compile_cuda)
    signature.bind_partial(debug=False, lineinfo=False)

    # The optimising linker refuses line information from numba beside NVRTC's code, over how a module flag merges.
    @_hooks.wrap(importlib.import_module("numba.cuda.cudadrv.nvvm"), "compile_ir")
    def _compile_ir(original: Any, modules: Any, *args: Any, **options: Any) -> Any:
        if "gen-lto" in options:
            modules = [modules] if isinstance(modules, str) else modules
            modules = [text.replace(_FLAG_THAT_WARNS, _FLAG_THAT_MUST_AGREE) for text in modules]
        return original(modules, *args, **options)

    @_hooks.wrap(dispatcher, "compile_cuda")
    def _compile(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        if not call.arguments.get("debug"):
            call.arguments["lineinfo"] = True
        return original(*call.args, **call.kwargs)


@_NUMBA.after("numba.cuda", "kernels from its cache run unchecked, and it may cache those that warpgrind compiled")
def _use_private_cache(_: ModuleType) -> None:
    """`NUMBA_CACHE_DIR` would also move the cache of functions for the CPU, which are best left alone."""
    dispatcher = _dispatcher()
    if dispatcher is None:
        return

    def private(locator: Any) -> type:
        def get_cache_path(self: Any) -> str:
            usual: str = locator.get_cache_path(self)
            return os.path.join(_run.cache("numba"), os.path.abspath(usual).lstrip(os.sep))

        return type(locator.__name__, (locator,), {"get_cache_path": get_cache_path})

    cache = dispatcher.CUDACacheImpl
    cache._locator_classes = [private(locator) for locator in cache._locator_classes]


@_NUMBA.after("numba.cuda", "linked CUDA C++ files are shown as copies")
def _name_linked_files(_: ModuleType) -> None:
    """numba gives NVRTC only a file's last name."""
    if _dispatcher() is None:
        return

    @_hooks.wrap(importlib.import_module("numba.cuda.cudadrv.driver")._Linker, "add_cu_file")
    def _add(original: Any, linker: Any, path: Any) -> Any:
        _strings.expect_file(path)
        return original(linker, path)


def _dispatcher() -> ModuleType | None:
    """None under numba's own simulator, which compiles nothing."""
    if importlib.import_module("numba.cuda.core.config").ENABLE_CUDASIM:
        return None
    return importlib.import_module("numba.cuda.dispatcher")
