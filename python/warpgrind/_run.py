"""The run's settings, from the environment. `crates/report/src/wire/settings.rs` has the names."""

import os

DIRECTORY = os.environ.get("WARPGRIND_RUN", "")
"""Where events go."""

LIBRARY = os.environ.get("WARPGRIND_LIBRARY", "")
"""The path of warpgrind's `libcuda.so.1`."""

VIRTUAL = os.environ.get("WARPGRIND_DRIVER") == "virtual"
"""Whether the driver is warpgrind's own, with no GPU below it."""

CHECKS = frozenset(filter(None, os.environ.get("WARPGRIND_CHECKS", "").split(",")))

DEBUGGED = bool(DIRECTORY) and os.path.exists(os.path.join(DIRECTORY, "debugger"))
"""Whether `warpgrind debug` has started the run, and listens on this socket."""

PACKAGE = os.path.dirname(os.path.abspath(__file__))

_CACHE_FORMAT = 1
"""Goes up when what earlier versions have left in the clients' caches can no longer be used."""


def cache(name: str) -> str:
    """A folder that outlasts the run, for compiled kernels that must stay out of the user's own caches."""
    # The package lies in ROOT/BUILD/python/warpgrind.
    root = os.path.normpath(os.path.join(PACKAGE, "..", "..", ".."))
    folder = os.path.join(root, f"clients-{_CACHE_FORMAT}", name)
    os.makedirs(folder, exist_ok=True)
    return folder
