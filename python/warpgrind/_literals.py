"""Finds the string literals in the user's Python files from which a kernel's source was put together.

By the time that a source is compiled, it may have been dedented, formatted, joined to others or pasted into a client's
template. So a literal is recognised by its lines: it counts if at least half of its text turns up, in order.
"""

import ast
import difflib
import functools
import inspect
import linecache
import os
import re
import sys
import warnings
from collections.abc import Collection, Iterator
from typing import NamedTuple

from . import _run

_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/", os.path.dirname(os.__file__) + "/", _run.PACKAGE + "/")
_CODE = re.compile(r"[=(\[]")
_PLACEHOLDER = "\0"
_FIELD = re.compile(r"\0|\$?\{\w*\}|\$\w+|%(?:\(\w+\))?[sdf]")
"""Where an f-string, `str.format`, `string.Template` or `%` fills something in."""
_LEAST_FIXED_TEXT = 8


class Place(NamedTuple):
    file: str
    line: int

    def next(self) -> "Place":
        return Place(self.file, self.line + 1)


class _Literal(NamedTuple):
    keys: list[str]
    """Its lines that are not blank, as `_key` gives them."""
    numbers: list[int]
    """Where each of those is in the file."""


class _Match(NamedTuple):
    weight: int
    share: float
    nearness: int
    places: dict[int, Place]


def places(lines: list[str]) -> dict[int, Place]:
    """For each line of a source that was written in a literal, by its index."""
    indices = [index for index, line in enumerate(lines) if _key(line)]
    keys = [_key(lines[index]) for index in indices]
    code = dict.fromkeys(key for key in keys if _weight(key))
    running = dict(reversed(list(_stack())))
    matches = []
    for file in users_files():
        if file not in running and not _may_hold(file, code):
            continue
        for literal in _literals("".join(linecache.getlines(file))):
            own_keys = [_filled_in(key, code) for key in literal.keys]
            if code.keys().isdisjoint(own_keys):
                continue
            weight, pairs = _align(own_keys, keys)
            share = weight / sum(map(_weight, own_keys))
            if share >= 1 / 2:
                nearness = -abs(running.get(file, sys.maxsize) - literal.numbers[-1])
                found = {indices[theirs]: Place(file, literal.numbers[own]) for own, theirs in pairs}
                matches.append(_Match(weight, share, nearness, found))

    placed: dict[int, Place] = {}
    for match in sorted(matches, key=lambda match: match[:3], reverse=True):
        placed = match.places | placed
    return placed


def users_files() -> list[str]:
    """The Python files that are running or have been imported, without those of installed packages."""
    # Reading `__file__` in the usual way would wake lazy modules.
    imported = (inspect.getattr_static(module, "__file__", None) for module in _new_modules())
    _users_modules.update(
        {os.path.abspath(file): None for file in imported if _is_users(file) and file.endswith(".py")}
    )
    return list(dict.fromkeys([*(file for file, _ in _stack()), *_users_modules]))


_seen_modules: set[str] = set()
_users_modules: dict[str, None] = {}


def _new_modules() -> list[object]:
    new = {name: module for name, module in sys.modules.copy().items() if name not in _seen_modules}
    _seen_modules.update(new)
    return list(new.values())


def _stack() -> Iterator[tuple[str, int]]:
    frame = inspect.currentframe()
    while frame is not None:
        if _is_users(frame.f_code.co_filename):
            yield os.path.abspath(frame.f_code.co_filename), frame.f_lineno or 0
        frame = frame.f_back


def _is_users(file: object) -> bool:
    return isinstance(file, str) and not file.startswith("<") and not any(part in file for part in _LIBRARY_FOLDERS)


def _key(line: str) -> str:
    """A line without what formatting and templates change: spaces, doubled braces and a last semicolon."""
    return re.sub(r"([{}%$])\1", r"\1", "".join(line.split())).rstrip(";")


def _weight(key: str) -> int:
    """A lone brace or word is no evidence."""
    return len(key) if _CODE.search(key) else 0


def _filled_in(key: str, code: Collection[str]) -> str:
    """The line of code that a line with fields has become, if most of it is as written."""
    pieces = _FIELD.split(key)
    fixed = sum(map(len, pieces))
    if key in code or len(pieces) == 1 or fixed < _LEAST_FIXED_TEXT:
        return key
    similar = (line for line in code if len(line) <= 2 * fixed and line.startswith(pieces[0]))
    return next((line for line in similar if re.fullmatch(".*".join(map(re.escape, pieces)), line)), key)


def _align(own: list[str], theirs: list[str]) -> tuple[int, list[tuple[int, int]]]:
    """The weight of the equal lines, and the indices that belong together. Lines between equal ones were filled in."""
    weight = 0
    pairs: list[tuple[int, int]] = []
    for tag, start, end, their_start, their_end in difflib.SequenceMatcher(None, own, theirs, False).get_opcodes():
        if tag == "equal":
            weight += sum(map(_weight, own[start:end]))
        if tag == "equal" or (tag == "replace" and end - start == their_end - their_start):
            pairs += zip(range(start, end), range(their_start, their_end), strict=True)
    return weight, pairs


def _may_hold(file: str, code: Collection[str]) -> bool:
    """Spares parsing the files of a large project."""
    text = _squeezed(file)
    return any(key in text for key in code)


@functools.cache
def _squeezed(file: str) -> str:
    return _key("".join(linecache.getlines(file)))


@functools.cache
def _literals(text: str) -> list[_Literal]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return []
    written = [_key(line) for line in text.split("\n")]
    return [_literal(node, value, written) for node, value in _strings(tree)]


def _strings(node: ast.AST) -> Iterator[tuple[ast.expr, str]]:
    if isinstance(node, ast.JoinedStr):
        yield node, "".join(str(part.value) if isinstance(part, ast.Constant) else _PLACEHOLDER for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
        yield node, node.value if isinstance(node.value, str) else node.value.decode(errors="replace")
    else:
        for child in ast.iter_child_nodes(node):
            yield from _strings(child)


def _literal(node: ast.expr, value: str, written: list[str]) -> _Literal:
    """Escapes and adjacent literals make a value's lines differ from the file's, and then each is searched for."""
    lines = value.split("\n")
    last = node.end_lineno or node.lineno
    is_as_written = len(lines) == last - node.lineno + 1
    literal = _Literal([], [])
    number = node.lineno
    for index, key in enumerate(map(_key, lines)):
        if not key:
            continue
        piece = max(re.split(r"""[\0\\"']""", key), key=len)
        guesses = [node.lineno + index] * is_as_written + [*range(number + bool(literal.keys), last + 1), number]
        number = next((guess for guess in guesses if piece in written[guess - 1]), guesses[0])
        literal.keys.append(key)
        literal.numbers.append(number)
    return literal
