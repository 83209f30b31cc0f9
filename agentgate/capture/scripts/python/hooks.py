"""Replaces a library's functions, and runs code right after a library is imported."""

from __future__ import annotations

import _thread
import sys

from . import link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def replace(owner: Any, name: str) -> Callable[[Any], Any]:
    """A decorator that puts a function in the place of `owner.name`, under the original's name and docs."""
    original = getattr(owner, name)

    def install(function: Any) -> Any:
        for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
            if hasattr(original, attribute):
                setattr(function, attribute, getattr(original, attribute))
        function.__wrapped__ = original
        setattr(owner, name, function)
        return function

    return install


class Guard:
    """A `with` block whose errors go to agentgate as a problem, and not to the agent.

    Only a refused connection passes, and in a replay any error becomes one, so that nothing is sent.
    """

    def __init__(self, doing: str, *, before_sending: bool = False) -> None:
        self._doing, self._before_sending = doing, before_sending

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception) or isinstance(error, (ConnectionRefusedError, TimeoutError)):
            return False  # A `TimeoutError` here comes from the agent's own signal handler.
        link.report_problem(self._doing, error)
        if self._before_sending and link.OFFLINE:
            raise ConnectionRefusedError("agentgate could not replay this call") from error
        return True


class ImportWatcher:
    """An entry of `sys.meta_path` that calls `on_import` with each of the named modules once it has run."""

    def __init__(self, names: Any, on_import: Callable[[Any], None]) -> None:
        self._names, self._on_import = names, on_import
        self._searching: set[tuple[int, str]] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # Other import hooks also delegate to the whole of `sys.meta_path`, and so come back here.
        search = (_thread.get_ident(), name)
        if name not in self._names or search in self._searching:
            return None
        self._searching.add(search)
        try:
            finders: list[Any] = list(sys.meta_path)
            for finder in finders[finders.index(self) + 1 :]:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _NotifyingLoader(spec, self._on_import)
                    return spec
            return None
        finally:
            self._searching.discard(search)


class _NotifyingLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: Any, on_import: Callable[[Any], None]) -> None:
        self._spec, self._loader, self._on_import = spec, spec.loader, on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        is_alias = module.__name__ != self._spec.name
        if self._spec.loader is self and not is_alias:
            self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        if not is_alias:
            self._on_import(module)
