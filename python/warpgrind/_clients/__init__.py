"""A module of hooks for each client. It is imported just before its client is, and registers them as it runs."""

import functools
import importlib

from .. import _hooks

_MODULES = {
    "cuda.bindings": "bindings",
    "cupy": "cupy",
    "numba.cuda": "numba",
    "torch": "torch",
    "triton": "triton",
}
"""By the package whose import they wait for."""


def watch() -> None:
    for package, hooks in _MODULES.items():
        _hooks.before(package, functools.partial(importlib.import_module, f".{hooks}", __name__))
