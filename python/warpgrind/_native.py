"""Calls into warpgrind's library, which is already in the process."""

import ctypes
import functools
import json
from collections.abc import Callable
from typing import Any

from . import _run

library = ctypes.CDLL(_run.LIBRARY)
"""Also has every entry of CUDA's driver and runtime APIs."""


@functools.cache
def function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """An export of the library, with its `ctypes` signature. Other Python threads run while it does."""
    return ctypes.CFUNCTYPE(result, *parameters)((name, library))


def send(event: str, **fields: object) -> None:
    """Sends an `Event` of `crates/report/src/wire`. Raises `ValueError` if the fields do not fit it."""
    text = json.dumps({event: fields}, ensure_ascii=False).encode(errors="replace")
    if not function("warpgrind_send", ctypes.c_bool, ctypes.c_char_p)(text):
        raise ValueError(f"not a valid {event} event: {fields}")


def note(message: str) -> None:
    """Tells the user something that is no bug, once in a run."""
    send("note", message=message)
