"""Applies checks without an event loop, a model or a checker.

`apply_packed_check` is what a worker process runs for a slow check. The check and its result are pickled, and
only the runner and its own worker hold the socket that carries them.
"""

import base64
import pickle
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, TypeVar, cast

from agentgate.checks.base import Check
from agentgate.checks.context import (
    CheckContext,
    CheckerRunner,
    CheckResult,
    JudgeQuestion,
    ModelRequirement,
    Unobservable,
)
from agentgate.records.check import CheckSpec
from agentgate.records.trial import Vote

_T = TypeVar("_T")


class NoServices:
    """`GradingServices` under which every check that needs a model or a checker is unobservable."""

    @property
    def checkers(self) -> CheckerRunner:
        raise Unobservable

    async def apply_check(
        self, check: CheckSpec, context: CheckContext, turn_scores: Mapping[int, float] | None = None
    ) -> CheckResult:
        assert isinstance(check, Check)
        return await check.apply(context, self, turn_scores)

    async def ask_judges(
        self, question: JudgeQuestion, context: CheckContext, grade_vote: Callable[[Vote], CheckResult]
    ) -> CheckResult:
        raise Unobservable

    async def compare_embeddings(self, requirement: ModelRequirement, expected: str, actual: str) -> float:
        raise Unobservable


def run_without_loop(grading: Coroutine[Any, Any, _T]) -> _T:
    """Run a check to its end. Checks wait only for their services, and `NoServices` never waits."""
    try:
        grading.send(None)
    except StopIteration as done:
        return cast(_T, done.value)
    raise AssertionError("a check waited")


def pack(value: object) -> str:
    return base64.b64encode(pickle.dumps(value)).decode()


def unpack(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))


def apply_packed_check(request: str) -> str:
    """Return the packed result of `apply_check`, or the reason why the check cannot be evaluated."""
    try:
        return pack(run_without_loop(NoServices().apply_check(*unpack(request))))
    except Unobservable as error:
        return pack(str(error))
