"""CuPy. Its PTX comes from the tap on NVRTC; these hooks add source lines, keep its cache apart and open its pools."""

import importlib
import inspect
import os
from types import ModuleType
from typing import Any

from .. import _hooks, _run, _strings
from .cupy_pool import exact_pool
from .cupy_random import generate_on_host

_CUPY = _hooks.Client("CuPy", "14")

with _CUPY.guard("kernels from its cache run unchecked"):
    os.environ["CUPY_CACHE_DIR"] = _run.cache("cupy")


@_CUPY.after("cupy.cuda", "errors inside its memory pool are missed")
def _replace_pools(cuda: ModuleType) -> None:
    """CuPy makes its default pool by this name. Its extension modules need the class in `memory` as it is."""
    if _run.CHECKS:
        vars(cuda)["MemoryPool"] = exact_pool(cuda.memory, cuda.runtime)


@_CUPY.after("cupy", "a kernel from its cache may be shown where it stood when it was compiled")
def _place_sources(_: ModuleType) -> None:
    """A source must have its lines before CuPy looks in its cache, so that they are part of the key."""
    compiler = importlib.import_module("cupy.cuda.compiler")
    signature = inspect.signature(compiler._compile_module_with_cache)
    signature.bind_partial(source="", options=(), backend="")

    @_hooks.wrap(compiler, "_compile_module_with_cache")
    def _compile(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        with _CUPY.guard("its kernels may lack source lines"):
            call.apply_defaults()
            given = call.arguments
            given["source"] = _strings.with_lines(given["source"])
            if given["backend"] == "nvcc" and not {"-G", "--device-debug"} & set(given["options"]):
                given["options"] = (*given["options"], "-lineinfo")
        return original(*call.args, **call.kwargs)


@_CUPY.after("cupy_backends.cuda.libs.curand", "`cupy.random` cannot be used without a GPU")
def _replace_curand(curand: ModuleType) -> None:
    if _run.VIRTUAL:
        generate_on_host(curand, importlib.import_module("cupy_backends.cuda.api.runtime"))
