"""Makes each of PyTorch's tensors an allocation of its own.

PyTorch's allocator can be told not to cache, and then asks the runtime for each tensor's exact size. The library takes
those calls for a pool's, so that they stay cheap and a free waits for nothing.

A CUDA graph or a `MemPool` needs the allocator's own book-keeping. So caching is on while one of them takes
allocations, and in the calls that deal in its blocks. Each tensor remembers which of the two ways is to free it.
"""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator
from typing import Any

import torch

from .. import _hooks, _native

_claim = _native.function("warpgrind_pool_claim", None, ctypes.c_void_p)
_usage = _native.function("warpgrind_pool_usage", None, ctypes.c_int, ctypes.c_void_p, ctypes.c_bool, ctypes.c_bool)

_BEGINNINGS = (
    "_cuda_beginAllocateToPool",
    "_cuda_beginAllocateCurrentThreadToPool",
    "_cuda_beginAllocateCurrentStreamToPool",
)
_BLOCK_CALLS = (
    "_cuda_cudaCachingAllocator_raw_alloc",
    "_cuda_cudaCachingAllocator_raw_delete",
    "_cuda_setCheckpointPoolState",
    "_free_And_Remove_DeleterFn",
    "_has_Standard_Deleter",
)
_FIGURES = ("current", "peak", "allocated", "freed")
_BYTES = ("allocated_bytes", "requested_bytes", "active_bytes", "reserved_bytes")
_COUNTS = ("allocation", "active")


class _Caching:
    """Counts the reasons for PyTorch to cache."""

    def __init__(self) -> None:
        library = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libc10_cuda.so"), os.RTLD_NOLOAD)
        # Any function will do to tell the library: this is `c10::cuda::device_count()`.
        self._code = ctypes.cast(library._ZN3c104cuda12device_countEv, ctypes.c_void_p)
        self._enable = torch._C._cuda_cudaCachingAllocator_enable
        self._lock = threading.Lock()
        # The first is that the hooks are not all in place yet.
        self._reasons = 1

    def change(self, by: int) -> None:
        with self._lock:
            before, self._reasons = self._reasons, max(self._reasons + by, 0)
            if bool(before) != bool(self._reasons):
                _claim(None if self._reasons else self._code)
                self._enable(bool(self._reasons))

    @contextlib.contextmanager
    def on(self) -> Iterator[None]:
        self.change(+1)
        try:
            yield
        finally:
            self.change(-1)


def install(client: _hooks.Client) -> None:
    caching = _Caching()

    def begin(original: Any, *args: Any, **kwargs: Any) -> None:
        with caching.on():
            original(*args, **kwargs)
            caching.change(+1)

    def end(original: Any, *args: Any, **kwargs: Any) -> None:
        try:
            original(*args, **kwargs)
        finally:
            caching.change(-1)

    def with_blocks(original: Any, *args: Any, **kwargs: Any) -> Any:
        with caching.on():
            return original(*args, **kwargs)

    def share(original: Any, storage: Any, *args: Any, **kwargs: Any) -> Any:
        """Only the allocator's own blocks can be shared with another process, so the storage moves into one."""
        with caching.on():
            if storage.nbytes() and not torch._C._has_Standard_Deleter(storage._cdata) and storage.resizable():
                storage.resize_(storage.nbytes())
            return original(storage, *args, **kwargs)

    _hooks.wrap(torch.cuda.CUDAGraph, "capture_begin")(begin)
    _hooks.wrap(torch.cuda.CUDAGraph, "capture_end")(end)
    _hooks.wrap(torch.UntypedStorage, "_share_cuda_")(share)
    for name in _BEGINNINGS:
        _wrap_binding(name, begin)
    _wrap_binding("_cuda_endAllocateToPool", end)
    for name in _BLOCK_CALLS:
        _wrap_binding(name, with_blocks)
    _wrap_binding("_cuda_cudaCachingAllocator_enable", lambda _original, _value: None)
    _count_tensors(client)
    caching.change(-1)


def _wrap_binding(name: str, wrapper: Any) -> None:
    _hooks.wrap(torch._C, name)(wrapper)
    if hasattr(torch.cuda.memory, name):
        setattr(torch.cuda.memory, name, getattr(torch._C, name))


def _count_tensors(client: _hooks.Client) -> None:
    """Adds to the allocator's statistics the tensors that it no longer sees."""

    def statistics(original: Any, device: int) -> Any:
        usage = (ctypes.c_uint64 * (2 * len(_FIGURES)))()
        _usage(device, usage, False, False)
        result = original(device)
        with client.guard("its memory statistics leave tensors out"):
            for names, figures in ((_BYTES, usage[: len(_FIGURES)]), (_COUNTS, usage[len(_FIGURES) :])):
                for name in filter(result.__contains__, names):
                    for figure, amount in zip(_FIGURES, figures, strict=True):
                        result[name]["all"][figure] += amount
        return result

    def reset_peaks(original: Any, device: int) -> None:
        original(device)
        _usage(device, None, True, False)

    def reset_totals(original: Any, device: int) -> None:
        original(device)
        _usage(device, None, False, True)

    for names, wrapper in (
        (("_cuda_memoryStats", "_accelerator_getDeviceStats"), statistics),
        (("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"), reset_peaks),
        (("_cuda_resetAccumulatedMemoryStats", "_accelerator_resetAccumulatedStats"), reset_totals),
    ):
        for name in names:
            _wrap_binding(name, wrapper)
