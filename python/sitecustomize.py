"""Starts warpgrind's hooks in each Python process of a run, then makes way for the `sitecustomize` that it hides.

Any Python that a checked program starts reads this file, however old, so it uses no recent syntax.
"""

import os
import sys

OLDEST_PYTHON = (3, 10)

if sys.version_info[:2] >= OLDEST_PYTHON:
    import warpgrind._startup

    warpgrind._startup.start()

# The package is loaded by now, and the program's `sys.path` should be the one that it has without warpgrind.
_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if _entry != _folder]
_this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as _error:
    if getattr(_error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _this)
