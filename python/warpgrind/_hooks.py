"""Changes modules as they are imported, and lets no hook break the program.

Hooks reach into their clients' private parts, which any release may change. One that fails is reported once, with what
the user loses by it, and the client goes on as it is.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from . import _native, _run

Hook = Callable[[ModuleType], None]


class Client(NamedTuple):
    """A library that has hooks."""

    name: str
    """As `pip` knows it."""
    tested: str
    """The release that the hooks are tested with."""

    def after(self, module: str, loss: str) -> Callable[[Hook], Hook]:
        """Runs the decorated function on `module` once that has been imported, before its importer goes on.

        `loss` completes "..., so ", for the warning that is given if the function raises an exception.
        """

        def register(hook: Hook) -> Hook:
            def guarded(imported: ModuleType) -> None:
                with self.guard(loss):
                    hook(imported)

            _FINDER.after.setdefault(module, []).append(guarded)
            if module in sys.modules:
                guarded(sys.modules[module])
            return hook

        return register

    @contextlib.contextmanager
    def guard(self, loss: str) -> Iterator[None]:
        """Turns an exception into a warning. For a hook's own work, and never for a call of the client's."""
        try:
            yield
        except Exception as error:
            _warn(self.name, error, loss, f"{self.name} {self.tested}, the release")


def wrap(owner: object, name: str) -> Callable[[Callable[..., Any]], None]:
    """Puts the decorated function in the place of `owner.name`. It is passed the original, then the arguments.

    If it turns out not to fit the arguments or the objects that it meets, the call goes on without it.
    """
    original = getattr(owner, name)

    def install(wrapper: Callable[..., Any]) -> None:
        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            results: list[Any] = []
            try:
                return wrapper(functools.partial(_record, original, results), *args, **kwargs)
            except (AttributeError, LookupError, TypeError) as error:
                if not _is_from_a_hook(error):
                    raise
                client = (getattr(original, "__module__", None) or "its client").partition(".")[0]
                _warn(client, error, f"the one on `{name}` is left out", "the release")
            return results[-1] if results else original(*args, **kwargs)

        setattr(owner, name, wrapped)

    return install


def _record(original: Callable[..., Any], results: list[Any], /, *args: Any, **kwargs: Any) -> Any:
    results.append(original(*args, **kwargs))
    return results[-1]


def _is_from_a_hook(error: Exception) -> bool:
    codes = []
    entry = error.__traceback__
    while entry is not None:
        codes.append(entry.tb_frame.f_code)
        entry = entry.tb_next
    return _record.__code__ not in codes and codes[-1].co_filename.startswith(_run.PACKAGE)


def _warn(client: str, error: Exception, loss: str, tested: str) -> None:
    _native.send(
        "warning",
        message=f"warpgrind's hooks do not fit this version of {client} ({type(error).__name__}: {error}), so {loss}",
        cure=f"install {tested} that they are tested with, or a newer warpgrind",
    )


def before(module: str, action: Callable[[], object]) -> None:
    """Runs `action` once, when `module` has been found and is about to be imported."""
    if module in sys.modules:
        action()
    else:
        _FINDER.before.setdefault(module, []).append(action)


def install() -> None:
    sys.meta_path.insert(0, _FINDER)


class _Finder:
    """Finds nothing itself. It gives the modules that have hooks a loader that runs them."""

    def __init__(self) -> None:
        self.before: dict[str, list[Callable[[], object]]] = {}
        self.after: dict[str, list[Hook]] = {}
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # Another finder may ask all the others in turn, as this one does.
        if name in self.finding or (name not in self.before and name not in self.after):
            return None
        self.finding.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self.finding.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(name, spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, name: str, loader: Any) -> None:
        self._name = name
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        for action in _FINDER.before.pop(self._name, ()):
            action()
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        if module.__spec__ is not None and module.__spec__.loader is self:  # type: ignore[comparison-overlap]
            module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for hook in _FINDER.after.get(self._name, ()):
            hook(module)


_FINDER = _Finder()
