"""What happens in a Python process before its program starts."""

import importlib
import os
import sys
from typing import Any

from . import _run, is_active

_PLUGIN = "warpgrind.pytest_plugin"


def start() -> None:
    if not is_active() or not os.path.isdir(_run.DIRECTORY):
        return
    try:
        importlib.import_module("ctypes")
    except ImportError:
        # The library says that the hooks are missing, if this process turns out to use CUDA.
        return
    from . import _clients, _hooks

    _show_frames()
    _watch_compilers()
    _hooks.install()
    _hooks.before("_pytest.config", _add_plugin)
    _clients.watch()


def _show_frames() -> None:
    """Lets the library read this interpreter's stacks, which it learns to do from the one that it is called on."""
    import ctypes

    from . import _native

    object_, text = ctypes.py_object, ctypes.c_char_p
    learn = _native.function("warpgrind_python_started", None, object_, object_, object_, object_, text, text)
    own, caller = _show_frames.__code__, start.__code__
    learn(own, caller, own.co_filename, own.co_name, os.fsencode(_run.PACKAGE), os.fsencode(sys.executable or "python"))


def _watch_compilers() -> None:
    """Clients open NVRTC and nvJitLink with `ctypes`, or a library that needs them, and then look up their entries."""
    import ctypes

    from . import _hooks, _native

    tap = _native.function("warpgrind_tap_compilers", ctypes.c_bool)

    @_hooks.wrap(ctypes.CDLL, "__init__")
    def _(original: Any, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        if tap():
            from . import _strings

            _strings.serve_nvrtc()


def _add_plugin() -> None:
    """Loads the plugin where the wheel is not installed, or pytest has been told to ignore entry points."""
    from . import _hooks

    @_hooks.Client("pytest", "9").after("_pytest.config", "findings fail the run and not their tests")
    def _(config: Any) -> None:
        config.default_plugins += (_PLUGIN,)
