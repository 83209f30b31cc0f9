"""Knows on whose behalf the running code works: which trial's request, and which wrapped tool.

A wrong trial label is far worse than none. So a label lasts only as long as its request, and the tasks and
threads that inherited it lose it as soon as they are seen to take work from another request.
"""

from __future__ import annotations

import _thread
import os
import sys
from _contextvars import ContextVar, copy_context

from . import link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TRIAL_HEADER = "x-agentgate-trial"


class Scope:
    """A `with` block that gives a context variable a value. Copies of the context see when it has ended."""

    def __init__(self, variable: ContextVar[Any], value: Any) -> None:
        self._variable, self.value, self.ended = variable, value, False

    def __enter__(self) -> Any:
        self._outer = self._variable.get()
        self._variable.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.ended = True
        # A token would not do: a coroutine that is collected unfinished ends in another context.
        if self._variable.get() is self:
            self._variable.set(self._outer)


class RequestScope:
    """A `with` block in which an incoming request is served. Its label is None if it belongs to no trial."""

    def __init__(self, label: str | None) -> None:
        self.label, self.ended = label, False
        self.pid, self.handler = os.getpid(), _current_worker()
        self.overlapped = False
        """Whether a request of another trial was served at the same time."""

    def __enter__(self) -> RequestScope:
        if self.label:
            link.tell({"op": "serving", "trial": self.label, "reports_end": True})
            _serving.add(self)
            for other in list(_serving):
                if other.label != self.label:
                    other.overlapped = self.overlapped = True
        self._outer = request.get()
        request.set(Claim(self))
        return self

    def __exit__(self, *_: object) -> None:
        self.ended = True
        if self in _serving and self.pid == os.getpid():
            link.tell({"op": "served", "trial": self.label})
        _serving.discard(self)
        if getattr(request.get(), "scope", None) is self:
            request.set(self._outer)


class Claim:
    """The right to use a request's label. A request's tasks share one, and each new thread gets its own."""

    def __init__(self, scope: RequestScope) -> None:
        self.scope, self.revoked = scope, False
        self.helpers: set[int] = set()
        """The tasks or the thread, besides the handler, that used the label while the request overlapped."""


request: ContextVar[Any] = ContextVar("agentgate_request", default=None)
tool: ContextVar[Any] = ContextVar("agentgate_tool", default=None)
_hooked: ContextVar[Any] = ContextVar("agentgate_hooked_library", default=None)
_serving: set[RequestScope] = set()
_inherited_label = os.environ.get("AGENTGATE_TRIAL_LABEL") or None


def tool_scope(number: int) -> Scope:
    """Marks the block as the run of a wrapped tool. Its number is 0 unless it is being recorded."""
    return Scope(tool, number)


def current_tool() -> int | None:
    scope = tool.get()
    return None if scope is None or scope.ended else scope.value


def hooked_library(call: Any = None) -> Scope:
    """Marks the block as a hooked library's own work, whose sockets and children are already reported."""
    return Scope(_hooked, call)


def hooked_scope() -> Scope | None:
    scope = _hooked.get()
    return None if scope is None or scope.ended else scope


def current_trial() -> str | None:
    claim, chosen = request.get(), _chosen_label()
    if claim is None:
        return chosen or _inherited_label
    scope: RequestScope = claim.scope
    if chosen and chosen != scope.label:
        return chosen
    worker = _current_worker()
    if scope.ended:
        # It outlived its request and no queue gave it away, so some of its labels may have been wrong.
        if worker in claim.helpers and not claim.revoked:
            link.report_problem("tell which trial a server's background worker was calling for")
        return chosen
    if worker != scope.handler:
        if claim.revoked:
            return None
        if scope.overlapped:
            claim.helpers.add(worker)
    return scope.label


def attribution() -> dict[str, Any]:
    """The fields that say whose call a message is about."""
    return {"trial": current_trial(), "tool": current_tool()}


def forget_inherited_label() -> None:
    global _inherited_label
    _inherited_label = None


def forget_parent() -> None:
    """Drops the label that this process got from its parent, by the environment or by a fork."""
    forget_inherited_label()
    claim = request.get()
    if claim and claim.scope.pid != os.getpid():
        claim.scope.ended = claim.revoked = True


def _chosen_label() -> str | None:
    """The label given to `use_trial`. Every copy of the tool wrapper has its own variable, of one name."""
    for variable, value in copy_context().items():
        if variable.name == "agentgate_trial" and value:
            return str(value)
    return None


def _current_worker() -> int:
    """Identifies the running asyncio task, or else the thread."""
    try:
        return id(sys.modules["asyncio"].current_task())
    except (KeyError, AttributeError, RuntimeError):
        return _thread.get_ident()


def adopt_old_wrapper(names: dict[str, Any]) -> None:
    """Has a 1.0 tool wrapper, given its globals, share the label and the tool, and patch no library."""
    if "_follow_threads" in names and isinstance(names.get("_outer"), ContextVar):
        names["_trial"], names["_outer"] = _OldTrialVariable(names["_trial"]), _OldToolVariable()
        names["_outer_tool"] = lambda: current_tool() or 0
        names["_follow_threads"] = names["_mark_inner_calls"] = lambda: None


class _OldTrialVariable:
    def __init__(self, variable: ContextVar[Any]) -> None:
        self.get, self.set, self.reset = current_trial, variable.set, variable.reset


class _OldToolVariable:
    def set(self, number: int) -> Any:
        return tool_scope(number).__enter__()

    def reset(self, scope: Scope) -> None:
        scope.__exit__()
