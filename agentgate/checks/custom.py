"""The `python` and `process` checks, which hand a trial to the user's own checker and read its answer.

The processes in which checkers run are managed by `agentgate.runner.checkers`.
"""

import dataclasses
import shlex
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Annotated, Any, Literal

from agentgate import canonical
from agentgate.canonical import Json, is_number
from agentgate.checks.base import Check, CheckFiles, Threshold
from agentgate.checks.context import (
    VALID_CHECKER_ANSWERS,
    CheckContext,
    CheckerError,
    CheckerRunner,
    CheckResult,
    GradingServices,
    TurnReply,
    Unobservable,
    worst_result,
)
from agentgate.errors import Place
from agentgate.numerals import meets_threshold
from agentgate.phrase import truncate
from agentgate.records.failure import Failure, Problem
from agentgate.records.reply import ToolCall
from agentgate.records.spec import Command, FunctionName, JsonValue, Names, Positive, doc, spec
from agentgate.records.trial import SubScore


@spec
class CustomCheck(Check):
    """The base class of checks that run a checker."""

    runs_user_code = True
    args: Annotated[JsonValue, doc("Any JSON value, handed to the checker.")] = None
    threshold: Annotated[Threshold, doc("The score that holds, if the checker gives a score.")] = 0.7
    timeout: Positive = 30
    pass_env: Annotated[Names, doc("Secret variables that the checker gets; it gets no others.")] = ()
    source: Any = dataclasses.field(default=None, init=False)
    """Digests of the checker's source files, so that editing one counts as editing the check."""

    @property
    def checker_name(self) -> str:
        """How messages refer to the checker."""
        raise NotImplementedError

    def source_candidates(self) -> Iterator[str]:
        """Yield the names that may be source files of the checker."""
        raise NotImplementedError

    async def run_checker(self, context: CheckContext, checkers: CheckerRunner) -> Json:
        """Return the checker's answer. Raises `CheckerError`."""
        raise NotImplementedError

    def read_files(self, files: CheckFiles, place: Place) -> None:
        self.set_loaded("source", files.digest_code(self.source_candidates()))

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        try:
            return self._read_answer(await self.run_checker(context, services.checkers))
        except CheckerError as error:
            # A broken checker says nothing about the agent.
            raise Unobservable(f"the checker `{self.checker_name}` broke: {error}") from None

    async def evaluate_in_contract(
        self, context: CheckContext, services: GradingServices, turn_scores: Mapping[int, float]
    ) -> CheckResult:
        """Without a `turn`, run the checker once for each reply, on the conversation up to that reply."""
        if self.turn is not None:
            return await self.evaluate(context, services)
        results = []
        for reply in context.replies:
            so_far = CheckContext(context.case, context.replies[: reply.turn])
            results.append(context.tag_turn(await self.evaluate(so_far, services), reply))
        return worst_result(results)

    def build_payload(self, context: CheckContext) -> Json:
        """Return the trial as a checker receives it."""
        calls = None
        if not context.gap:
            calls = [_call_to_json(call) for call in context.known_calls()]
        case = context.case
        end = context.last.end_state
        return {
            "id": case.id,
            "input": case.turns[context.last.turn - 1],
            "history": context.transcript()[:-1],
            "output": context.last.output,
            "raw_output": context.last.reply.output,
            "tool_calls": calls,
            "timeline": [step for turn in (*context.earlier, *context.replies) for step in _list_steps(turn)],
            "expected": case.expected,
            "context": case.context,
            "args": self.args,
            **({"state": end.state, "workspace": end.workspace} if end else {}),
        }

    def _read_answer(self, answer: Json) -> CheckResult:
        """If a checker gives both a verdict and a score, both must hold."""
        if isinstance(answer, bool):
            answer = {"passed": answer}
        elif not isinstance(answer, dict):
            answer = {"score": answer}
        passed = answer.get("passed", answer.get("pass"))
        scores = _read_scores(answer)
        scores_are_valid = all(is_number(score) and 0 <= score <= 1 for score in scores)
        if not isinstance(passed, bool | None) or not scores_are_valid:
            raise CheckerError(f"it must answer {VALID_CHECKER_ANSWERS}")
        if passed is None and not scores:
            raise CheckerError(f"it gave no verdict; it must answer {VALID_CHECKER_ANSWERS}")

        score = fmean(scores) if scores else float(bool(passed))
        reason = canonical.as_text(answer.get("reason") or "")
        failure = None
        if passed is False:
            failure = Failure(Problem.REJECTED, self.checker_name, actual=reason or "it says no")
            if meets_threshold(score, self.threshold):
                # Rubrics and mean scores read only the score, and would take this rejection for a pass.
                score = 0.0
        elif not meets_threshold(score, self.threshold):
            failure = Failure(Problem.REJECTED, self.checker_name, actual=reason or f"it scores {score:g}")
        return CheckResult(score, failure, score, (SubScore(self.checker_name, score, reason),))


@spec
class PythonCheck(CustomCheck):
    """Your own Python function grades the trial."""

    key = "python"
    python: Annotated[FunctionName, doc("Your own function, as module:function or file.py:function.")]

    @property
    def checker_name(self) -> str:
        return self.python

    @property
    def python_function(self) -> tuple[str, tuple[str, ...]]:
        return self.python, self.pass_env

    def source_candidates(self) -> Iterator[str]:
        module = self.python.rpartition(":")[0]
        if module.endswith(".py"):
            yield module
        else:
            stem = module.replace(".", "/")
            yield f"{stem}.py"
            yield f"{stem}/__init__.py"

    async def run_checker(self, context: CheckContext, checkers: CheckerRunner) -> Json:
        payload = self.build_payload(context)
        return await checkers.call_function(self.python, self.pass_env, payload, self.timeout)


@spec
class ProcessCheck(CustomCheck):
    """Your own program grades the trial."""

    key = "process"
    process: Annotated[Command, doc("A program that gets the trial as JSON on stdin.")]
    protocol: Literal["agentgate", "agentcarousel"] = "agentgate"

    @property
    def checker_name(self) -> str:
        if self.process[:2] == ("/bin/sh", "-c"):
            return truncate(self.process[-1], 60)
        return truncate(" ".join(self.process), 60)

    def source_candidates(self) -> Iterator[str]:
        for argument in self.process:
            try:
                words = shlex.split(argument)
            except ValueError:
                words = []
            yield from dict.fromkeys([argument, *words])

    async def run_checker(self, context: CheckContext, checkers: CheckerRunner) -> Json:
        payload = self.build_payload(context)
        if self.protocol == "agentcarousel":
            payload = _to_carousel_payload(payload, context)
        return await checkers.run_program(self.process, self.pass_env, payload, self.timeout)


def _call_to_json(call: ToolCall) -> dict[str, Json]:
    return {"name": call.name, "args": call.args, "result": call.result, "error": call.problem or None}


def _list_steps(turn: TurnReply) -> list[Json]:
    """Return a turn's model calls and tool calls in order."""
    steps: list[Json] = [
        {"type": "tool", "turn": turn.turn, **_call_to_json(call), "seen": call.seen}
        for call in turn.reply.known_calls
    ]
    for call in reversed(turn.model_calls):
        step = {"type": "model", "turn": turn.turn, "name": call.model, "error": call.error or None}
        steps.insert(call.position, step)
    return steps


def _read_scores(answer: dict[str, Json]) -> list[Json]:
    """Return the unvalidated scores in an answer: those listed under `scores`, or else the one `score`."""
    items = answer.get("scores")
    if isinstance(items, list) and items:
        return [item.get("score") if isinstance(item, dict) else item for item in items]
    if answer.get("score") is None:
        return []
    return [answer["score"]]


def _to_carousel_payload(payload: Json, context: CheckContext) -> Json:
    """Convert to what AgentCarousel's process evaluators read. `args` holds the case as it was written."""
    if context.gap and context.known_calls():
        # This format cannot say that steps are missing.
        raise Unobservable(f"the checker would be shown only some of the tool calls: {context.gap}")
    steps = [
        {"tool": call["name"], "args": call["args"], "result": call["result"]}
        for call in payload["tool_calls"] or ()
    ]
    return {
        "case": payload["args"],
        "result": {
            "case_id": payload["id"],
            "status": "passed",
            "error": None,
            "trace": {
                "steps": steps,
                "final_output": canonical.as_text(payload["output"]),
                "redacted": False,
            },
            "metrics": {"total_latency_ms": round(context.usage().latency_ms or 0)},
            "eval_scores": None,
        },
    }
