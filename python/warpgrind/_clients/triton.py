"""Triton. Its cubins hold their PTX; these hooks keep source lines on, its cache apart and its benchmarks short."""

import ctypes
import functools
import hashlib
import inspect
import os
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _hooks, _native, _run

_TRITON = _hooks.Client("Triton", "3.6")

with _TRITON.guard("kernels from its cache may run unchecked"):
    os.environ["TRITON_CACHE_DIR"] = _run.cache("triton")
os.environ.pop("TRITON_DISABLE_LINE_INFO", None)
if _run.VIRTUAL:
    os.environ["TRITON_LIBCUDA_PATH"] = os.path.dirname(_run.LIBRARY)


@_TRITON.after("triton.knobs", "its kernels may lack source lines")
def _keep_lines(knobs: ModuleType) -> None:
    """The variable may be set again once Triton has been imported."""
    if knobs.compilation.disable_line_info is not False:
        raise ValueError("line information is off")
    knobs.compilation.__dict__["disable_line_info"] = False


@_TRITON.after("triton.runtime.jit", "a kernel from its cache may be shown in another file with the same text")
def _key_by_file(jit: ModuleType) -> None:
    """Compiled code names its file, which Triton leaves out of the key."""
    original = jit.JITCallable.cache_key.fget

    def cache_key(function: Any) -> str:
        key = str(original(function))
        with _TRITON.guard("a kernel from its cache may be shown in another file with the same text"):
            key = hashlib.sha256(os.fsencode(key + os.path.abspath(function.fn.__code__.co_filename))).hexdigest()
        return key

    jit.JITCallable.cache_key = property(cache_key)


@_TRITON.after("triton.backends.nvidia.compiler", "kernels with small tensors may be said to race")
def _rewrite_replicas(compiler: ModuleType) -> None:
    """`crates/ptx/src/replicas.rs` says why."""
    answer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
    rewrite = _native.function("warpgrind_rewrite_replicas", None, ctypes.c_char_p, answer)

    @_hooks.wrap(compiler.CUDABackend, "make_ptx")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        versions = [original(*args, **kwargs)]
        with _TRITON.guard("kernels with small tensors may be said to race"):
            rewrite(versions[0].encode(), answer(lambda at, size: versions.append(ctypes.string_at(at, size).decode())))
        return versions[-1]


@_TRITON.after("triton.runtime.autotuner", "autotuning may skip configurations that an earlier run has timed")
def _try_every_configuration(autotuner: ModuleType) -> None:
    inspect.signature(autotuner.Autotuner.check_disk_cache).bind(None, tuning_key=(), configs=[], bench_fn=None)

    @_hooks.wrap(autotuner.Autotuner, "check_disk_cache")
    def _(_original: Any, _self: Any, tuning_key: Any, configs: Any, bench_fn: Callable[[], None]) -> bool:
        bench_fn()
        return False


@_TRITON.after("triton.testing", "its benchmarks are slow without a GPU")
def _benchmark_once(testing: ModuleType) -> None:
    """Times mean nothing on the virtual device, and a second run would check nothing new."""
    if not _run.VIRTUAL:
        return
    summarize = testing._summarize_statistics
    summarize([1.0], None, "mean")

    def once(signature: inspect.Signature, _original: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        for tensor in call.arguments["grad_to_none"] or ():
            tensor.grad = None
        start = time.perf_counter()
        call.arguments["fn"]()
        milliseconds = (time.perf_counter() - start) * 1e3
        return summarize([milliseconds], call.arguments["quantiles"], call.arguments["return_mode"])

    for name in ("do_bench", "do_bench_cudagraph"):
        signature = inspect.signature(getattr(testing, name))
        signature.bind(fn=None, grad_to_none=None, quantiles=None, return_mode="")
        _hooks.wrap(testing, name)(functools.partial(once, signature))
