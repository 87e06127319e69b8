"""`cuda.bindings`, on which `cuda.core` and numba-cuda build.

Its `runtime` module holds a static, stripped copy of NVIDIA's runtime, which cannot work without NVIDIA's driver. The
modules above that copy reach it through a table of Cython's, so over the virtual driver the table is pointed at
warpgrind's runtime before they read it.
"""

import ctypes
from types import ModuleType

from .. import _hooks, _native, _run

_BINDINGS = _hooks.Client("cuda-bindings", "13.3")


@_BINDINGS.after("cuda.bindings._bindings.cyruntime", "its runtime API cannot be used without a GPU")
def _use_our_runtime(module: ModuleType) -> None:
    if not _run.VIRTUAL:
        return
    set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    for name, capsule in module.__pyx_capi__.items():
        entry = getattr(_native.library, name[1:], None) if name.startswith("_cuda") else None
        if entry is not None:
            set_pointer(capsule, ctypes.cast(entry, ctypes.c_void_p))
