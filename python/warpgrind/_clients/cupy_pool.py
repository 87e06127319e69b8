"""CuPy's memory pools, with every array in an allocation of its own: of its exact size, and never recycled."""

import ctypes
import gc
import os
import threading
from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .. import _native

_UNIT = 512
"""CuPy's pools count whole multiples of this."""


def exact_pool(memory: ModuleType, runtime: ModuleType) -> type:
    """A replacement for `cupy.cuda.MemoryPool`."""
    allocate = _native.function("warpgrind_pool_allocate", ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int)
    free = _native.function("warpgrind_pool_free", None, ctypes.c_uint64)
    pointer, out_of_memory, current_device = memory.MemoryPointer, memory.OutOfMemoryError, runtime.getDevice
    base_memory: Any = memory.BaseMemory
    base_pool: Any = memory.MemoryPool
    process = os.getpid

    class Block(base_memory):  # type: ignore[misc]
        def __init__(self, address: int, size: int, device: int, release: Callable[[], None]) -> None:
            self.ptr, self.size, self.device_id, self._release = address, size, device, release

        def __del__(self) -> None:
            self._release()

    class MemoryPool(base_pool):  # type: ignore[misc]
        """The base class only keeps the limits. It never holds a block, so it truthfully has none to spare."""

        def __init__(self, allocator: Callable[[int], Any] | None = None) -> None:
            super().__init__(allocator)
            self._source = allocator
            self._used: Counter[int] = Counter()
            # The garbage collector may free a block at any point.
            self._lock = threading.RLock()

        def malloc(self, size: int) -> Any:
            if size == 0:
                return super().malloc(0)
            device, counted = current_device(), -(-size // _UNIT) * _UNIT
            taken = self._take(size, counted, device)
            if taken is None:
                gc.collect()
                taken = self._take(size, counted, device)
            if taken is None:
                raise out_of_memory(counted, self._used[device], self.get_limit())
            (address, owner), parent = taken, process()

            def release() -> None:
                self._count(device, -counted)
                if owner is None and process() == parent:
                    free(address)

            self._count(device, counted)
            return pointer(Block(address, size, device, release), 0)

        def used_bytes(self) -> int:
            return self._used[current_device()]

        total_bytes = used_bytes

        def _take(self, size: int, counted: int, device: int) -> tuple[int, object] | None:
            """The address, and the program's own allocation if it has an allocator."""
            if 0 < self.get_limit() < self._used[device] + counted:
                return None
            if self._source is not None:
                owner = self._source(size)
                return owner.ptr, owner
            address = allocate(size, device)
            return (address, None) if address else None

        def _count(self, device: int, change: int) -> None:
            with self._lock:
                self._used[device] += change

    return MemoryPool
