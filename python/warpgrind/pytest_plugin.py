"""Under `warpgrind pytest`, fails the test that caused a finding. Elsewhere it only skips tests that expect one."""

import ctypes
import itertools
import json
import os
import time
import warnings
from collections.abc import Generator
from typing import NamedTuple

import pluggy
import pytest

from . import _run, is_active

MARKER = "warpgrind_expect"

_TEST_VARIABLE = "WARPGRIND_TEST"
"""Makes the findings of the processes that a test starts its own."""
_ANSWER_SECONDS = 120
_POLL_SECONDS = 0.005
_numbers = itertools.count(1)


class FindingWarning(UserWarning):
    """A finding that is only a warning, and so does not fail its test."""


class _Finding(NamedTuple):
    kind: str | None
    """None for something that warpgrind could not do."""
    severity: str
    text: str


class _Watch:
    """Makes the findings of this process those of one test, from its setup to its teardown."""

    def __init__(self, expected: tuple[str, ...]) -> None:
        from . import _native

        self._native = _native
        self._id = os.getpid() << 32 | next(_numbers)
        self._sent = self._settle()
        self.expected = expected
        self.seen: set[str | None] = set()
        self.problem = ""
        try:
            _native.send("test-began", test=self._id, expected=expected)
        except (ValueError, TypeError):
            self.problem = f"`{MARKER}` takes kinds of findings, such as 'out-of-bounds', and was given {expected}"
        self._enter(self._id)

    def close(self) -> None:
        self._enter(0)
        self._native.send("test-ended", test=self._id)

    def take(self) -> list[_Finding]:
        """The findings since the last call. The command is only asked if the run has had any."""
        before, self._sent = self._sent, self._settle()
        findings = [_Finding(**finding) for finding in self._ask()] if self._sent != before else []
        self.seen.update(finding.kind for finding in findings)
        return [finding for finding in findings if finding.kind not in self.expected]

    def _settle(self) -> int:
        return int(self._native.function("warpgrind_settle", ctypes.c_uint64)())

    def _enter(self, test: int) -> None:
        self._native.function("warpgrind_enter_test", None, ctypes.c_uint64)(test)
        os.environ[_TEST_VARIABLE] = str(test)

    def _ask(self) -> list[dict[str, str]]:
        path = os.path.join(_run.DIRECTORY, f"answer-{self._id}")
        self._native.send("test-asks", test=self._id, answer=path)
        for _ in range(int(_ANSWER_SECONDS / _POLL_SECONDS)):
            if os.path.exists(path):
                with open(path, encoding="utf-8") as file:
                    answer: list[dict[str, str]] = json.load(file)
                os.remove(path)
                return answer
            time.sleep(_POLL_SECONDS)
        return [{"kind": "", "severity": "error", "text": "warpgrind did not say what it found during this test"}]


_WATCH = pytest.StashKey[_Watch]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}(*kinds): the test must cause a warpgrind finding of each kind")


def pytest_report_header() -> list[str]:
    return [f"warpgrind: checking {', '.join(sorted(_run.CHECKS)) or 'nothing'}"] if is_active() else []


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None]:
    if not is_active():
        yield
        return
    watch = item.stash[_WATCH] = _Watch(_expected(item))
    yield
    watch.close()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """A test that has a bug on purpose would do real harm where nothing catches it."""
    if item.get_closest_marker(MARKER) is None:
        return
    if not is_active():
        pytest.skip("expects a finding, and so needs `warpgrind pytest`")
    watch = item.stash[_WATCH]
    if watch.problem or not watch.expected:
        pytest.fail(watch.problem or f"`{MARKER}` needs a kind of finding, such as 'out-of-bounds'", pytrace=False)
    from . import _native

    is_wanted = _native.function("warpgrind_looks_for", ctypes.c_bool, ctypes.c_char_p)
    for kind in watch.expected:
        if not is_wanted(kind.encode()):
            pytest.skip(f"expects a finding of the kind {kind}, which `--check` leaves out")


# As the outermost wrapper it has the last word, also over `xfail` and `unittest`.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, "pluggy.Result[pytest.TestReport]"]:
    outcome = yield
    watch = item.stash.get(_WATCH, None)
    if watch is None:
        return
    report = outcome.get_result()
    problems = []
    for finding in watch.take():
        if finding.severity == "error":
            problems.append(finding.text)
            continue
        try:
            warnings.warn(finding.text, FindingWarning, stacklevel=1)
        except FindingWarning:
            problems.append(finding.text)
    if report.when == "call" and report.passed:
        missing = [kind for kind in watch.expected if kind not in watch.seen]
        problems += [f"warpgrind found no {kind}, which the test expects" for kind in missing]
    if problems:
        _fail(report, "\n\n".join(problems))


def _expected(item: pytest.Item) -> tuple[str, ...]:
    return tuple(kind for marker in item.iter_markers(MARKER) for kind in marker.args)


def _fail(report: pytest.TestReport, text: str) -> None:
    if report.failed:
        report.sections.append(("warpgrind", text))
        return
    report.outcome = "failed"
    report.longrepr = text
    vars(report).pop("wasxfail", None)
