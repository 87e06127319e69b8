"""Gives CUDA C++ that is compiled from a string the places where its lines were written, as `#line` directives.

A line that is in no file of the user's, such as one that CuPy generated, is placed in a saved copy of the source.
"""

import contextlib
import ctypes
import functools
import glob
import hashlib
import os
import re
import tempfile
import threading
from collections.abc import Iterator

from . import _literals, _native, _run
from ._literals import Place

_MARK = "/* lines by warpgrind */"
_ENDS_SKIPPED_TEXT = re.compile(r"\s*#\s*(else|elif|endif)")
_COMMENTS_AND_STRINGS = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.DOTALL
)

_expected_files: dict[str, None] = {}
_answers = threading.local()


def expect_file(path: str) -> None:
    """A client is about to compile the text of this file."""
    _expected_files[os.path.abspath(path)] = None


def with_lines(source: str, name: str = "") -> str:
    """`name` is what the compiler is told that the source is called."""
    if _MARK in source or not source.strip():
        return source
    source = source.removeprefix("\ufeff")
    lines = source.split("\n")
    holder = next((path for path in _likely_files(name) if _holds(path, source)), None)
    found = {} if holder else _literals.places(lines)
    is_whole = all(index in found or not line.strip() for index, line in enumerate(lines))
    fallback = holder or ("" if is_whole else _saved(source))
    joined = _joined_lines(source)

    output = []
    expected: Place | None = None
    for index, line in enumerate(lines):
        place = found.get(index, Place(fallback, index + 1))
        if place != expected and index not in joined and line.strip():
            path = place.file.replace("\\", "\\\\").replace('"', '\\"')
            output.append(f'#line {place.line} "{path}" {_MARK}')
            expected = place
        output.append(line)
        # A directive in text that was skipped has had no effect.
        expected = None if expected is None or _ENDS_SKIPPED_TEXT.match(line) else expected.next()
    return "\n".join(output)


@functools.cache
def serve_nvrtc() -> object:
    """Has the library pass each source that NVRTC is given through `with_lines`. The cache keeps the callback alive."""

    def answer(source: bytes, name: bytes | None) -> int | None:
        try:
            text = with_lines(source.decode(errors="surrogateescape"), os.fsdecode(name or b""))
        except Exception as error:
            _native.note(f"a kernel that is compiled from a string is shown without its source ({error!r})")
            return None
        _answers.text = ctypes.create_string_buffer(text.encode(errors="surrogateescape"))
        return ctypes.addressof(_answers.text)

    editor = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p)
    callback = editor(answer)
    _native.function("warpgrind_edit_sources", None, editor)(callback)
    return callback


def _likely_files(name: str) -> Iterator[str]:
    yield os.path.abspath(name)
    yield from list(_expected_files)
    for folder in dict.fromkeys([os.getcwd(), *map(os.path.dirname, _literals.users_files())]):
        yield from _cuda_files(folder)


@functools.cache
def _cuda_files(folder: str) -> list[str]:
    return sorted(path for pattern in ("*.cu", "*/*.cu") for path in glob.glob(f"{glob.escape(folder)}/{pattern}"))


def _holds(path: str, source: str) -> bool:
    """Whether the source is this file's text, however its line ends were read."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path) and len(source) // 2 <= os.path.getsize(path) <= 4 * len(source):
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                return file.read() == source.replace("\r\n", "\n")
    return False


def _saved(source: str) -> str:
    data = source.encode(errors="surrogateescape")
    folder = _run.cache("generated")
    path = os.path.join(folder, f"{hashlib.sha256(data).hexdigest()[:16]}.cu")
    if not os.path.exists(path):
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(data)
        os.replace(file.name, path)
    return path


def _joined_lines(source: str) -> set[int]:
    """The lines that no directive can precede, as they go on with a macro, a comment or a string."""
    joined = {index + 1 for index, line in enumerate(source.split("\n")) if line.rstrip().endswith("\\")}
    for token in _COMMENTS_AND_STRINGS.finditer(source):
        if "\n" in token[0]:
            first = source.count("\n", 0, token.start()) + 1
            joined.update(range(first, first + token[0].count("\n")))
    return joined
