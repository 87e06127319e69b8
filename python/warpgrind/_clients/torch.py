"""PyTorch: its allocator, its own operations without a GPU, Inductor, and the extensions that it compiles."""

import inspect
import os
import re
import sys
from types import ModuleType
from typing import Any

from .. import _hooks, _native, _run, _strings

_TORCH = _hooks.Client("PyTorch", "2.11")

with _TORCH.guard("kernels from its caches may run unchecked"):
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = _run.cache("inductor")
    # Inductor reads this before it imports Triton.
    os.environ["TRITON_CACHE_DIR"] = _run.cache("triton")


@_TORCH.after("torch", "overruns within its memory pool are not found")
def _see_through_pool(torch: ModuleType) -> None:
    if torch.version.cuda and _run.CHECKS:
        from . import torch_pool

        torch_pool.install(_TORCH)


@_TORCH.after("torch", "its own operations on CUDA tensors need a GPU")
def _operate_on_host(torch: ModuleType) -> None:
    if torch.version.cuda and _run.VIRTUAL:
        from . import torch_host

        torch_host.install()


@_TORCH.after("torch._inductor.runtime.benchmarking", "`torch.compile` tunes its kernels slowly without a GPU")
def _benchmark_as_triton(benchmarking: ModuleType) -> None:
    if _run.VIRTUAL:
        benchmarking.InductorBenchmarker.benchmark_gpu = benchmarking.TritonBenchmarker.benchmark_gpu


@_TORCH.after("torch._inductor.compile_fx", "`torch.compile` needs a GPU in the modes that use CUDA graphs")
def _do_without_graphs(compile_fx: ModuleType) -> None:
    if not _run.VIRTUAL:
        return

    @_hooks.wrap(compile_fx, "cudagraphify")
    def _(_original: Any, model: Any, *_args: Any, **_kwargs: Any) -> Any:
        _native.note("PyTorch's operations cannot be captured without a GPU, so `torch.compile` uses no CUDA graphs")
        return model


@_TORCH.after("torch.utils.cpp_extension", "the kernels of extensions may run unchecked")
def _keep_ptx(extensions: ModuleType) -> None:
    root = f"torch-{sys.modules['torch'].__version__}-{sys.implementation.cache_tag}"
    os.environ["TORCH_EXTENSIONS_DIR"] = _run.cache(root)
    extensions.COMMON_NVCC_FLAGS.append("-lineinfo")

    @_hooks.wrap(extensions, "_get_cuda_arch_flags")
    def _(original: Any, *args: Any, **kwargs: Any) -> list[str]:
        flags = original(*args, **kwargs)
        return sorted({*flags, *(re.sub(r"code=sm_", "code=compute_", flag) for flag in flags)})


@_TORCH.after("torch.utils.cpp_extension", "an inline extension is shown in the file that PyTorch generates")
def _place_sources(extensions: ModuleType) -> None:
    signature = inspect.signature(extensions.load_inline)
    signature.bind_partial(cuda_sources="")

    @_hooks.wrap(extensions, "load_inline")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        with _TORCH.guard("an inline extension is shown in the file that PyTorch generates"):
            sources = call.arguments.get("cuda_sources") or []
            call.arguments["cuda_sources"] = list(
                map(_strings.with_lines, [sources] if isinstance(sources, str) else sources)
            )
        return original(*call.args, **call.kwargs)
