"""The Python side of warpgrind, the sanitizer for CUDA programs.

The `warpgrind` command loads this package into every Python process of a run, so a script need not import it.
That is before pytest starts, which would warn of it but for this word: PYTEST_DONT_REWRITE.
"""

from . import _run

__all__ = ["is_active"]


def is_active() -> bool:
    """Whether this process runs under the `warpgrind` command."""
    return bool(_run.DIRECTORY and _run.LIBRARY)
