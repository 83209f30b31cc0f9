"""The user's own checkers: a Python function in long-lived workers, or a program run for each trial."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import replace
from statistics import fmean

from agentgate import canonical
from agentgate.agents.base import AgentError, Crash
from agentgate.agents.process import ChildProcess, ProcessContext
from agentgate.agents.python import make_python_pool
from agentgate.agents.worker_pool import WorkerPool
from agentgate.canonical import Json, is_number
from agentgate.checks.base import CheckContext, CheckResult, Unobservable
from agentgate.numerals import meets_threshold
from agentgate.phrase import truncate
from agentgate.records.checks import Check, CustomCheck, ProcessCheck, PythonCheck
from agentgate.records.failure import Failure, Problem
from agentgate.records.trial import SubScore
from agentgate.redact import find_secrets

_ANSWERS = 'true, false, a score from 0 to 1, or {"passed", "score", "reason"}'


class Checkers:
    def __init__(
        self, checks: Iterable[Check], where: ProcessContext, python: str, secrets: Iterable[str] = ()
    ) -> None:
        """`secrets` names more variables to withhold than those that are named like one."""
        self._environment = where.environment
        secret = {name for name, value in where.environment.items() if find_secrets({name: value})}
        secret.update(secrets)
        self._where = replace(
            where, environment={k: v for k, v in where.environment.items() if k not in secret}
        )
        self._workers: dict[tuple[str, tuple[str, ...]], WorkerPool] = {
            (check.python, check.pass_env): make_python_pool(
                check.python, python, self._passed(check), self._where
            )
            for check in checks
            if isinstance(check, PythonCheck)
        }

    async def start(self) -> None:
        """Import each function now, so that a broken one costs no agent call."""
        for workers in self._workers.values():
            await workers.start()

    async def close(self) -> None:
        await asyncio.gather(*(workers.close() for workers in self._workers.values()))

    async def grade(self, check: CustomCheck, exchange: CheckContext) -> CheckResult:
        name = check.python if isinstance(check, PythonCheck) else _program(check)
        try:
            if isinstance(check, ProcessCheck):
                return _graded(name, check, await self._run(check, exchange))
            assert isinstance(check, PythonCheck)
            workers = self._workers[check.python, check.pass_env]
            return _graded(
                name, check, (await workers.call({"input": _trial(check, exchange)}, check.timeout))[0]
            )
        except AgentError as failure:
            kind, _, reason = str(failure).partition(": ")
            if kind == "AssertionError":
                return _graded(name, check, {"passed": False, "reason": reason})
            # A broken checker says nothing about the agent.
            raise Unobservable(f"the checker `{name}` broke: {failure}") from None

    def _passed(self, check: CustomCheck) -> Mapping[str, str]:
        return {name: self._environment[name] for name in check.pass_env if name in self._environment}

    async def _run(self, check: ProcessCheck, exchange: CheckContext) -> Json:
        trial = _trial(check, exchange) if check.protocol == "agentgate" else _carousel_trial(check, exchange)
        child = await ChildProcess.spawn(
            check.process, self._where, self._passed(check), stdin=canonical.to_json(trial).encode()
        )
        try:
            async with asyncio.timeout(check.timeout):
                await child.exited.wait()
        except TimeoutError:
            raise Crash(f"no answer within {check.timeout:g} s") from None
        finally:
            await child.terminate()
        if child.exit_code:
            last_words = child.log.strip().rpartition("\n")[2]
            raise Crash(f"it {child.exit_description}" + (f" ({last_words})" if last_words else ""))
        try:
            return canonical.parse(child.stdout.decode())
        except ValueError:
            raise Crash(f"it must print JSON: {_ANSWERS}") from None


def _program(check: CustomCheck) -> str:
    assert isinstance(check, ProcessCheck)
    return truncate(
        check.process[-1] if check.process[:2] == ("/bin/sh", "-c") else " ".join(check.process), 60
    )


def _trial(check: CustomCheck, exchange: CheckContext) -> Json:
    case, last = exchange.case, exchange.last
    reported = all(subject.reply.tool_calls is not None for subject in exchange.subjects)
    calls = [
        {"name": call.name, "args": call.args, "result": call.result, "error": call.error or None}
        for call in (exchange.tool_calls() if reported else ())
    ]
    return {
        "id": case.id,
        "input": case.turns[last.turn - 1],
        "history": exchange.transcript()[:-1],
        "output": last.reply.output,
        "tool_calls": calls if reported else None,
        "expected": case.expected,
        "context": case.context,
        "args": check.args,
    }


def _carousel_trial(check: CustomCheck, exchange: CheckContext) -> Json:
    """What AgentCarousel's process evaluators read. `args` holds the case as it was written."""
    trial = _trial(check, exchange)
    steps = [
        {"tool": call["name"], "args": call["args"], "result": call["result"]}
        for call in trial["tool_calls"] or ()
    ]
    trace = {"steps": steps, "final_output": canonical.as_text(trial["output"]), "redacted": False}
    metrics = {"total_latency_ms": round(exchange.usage().latency_ms or 0)}
    result = {"case_id": trial["id"], "status": "passed", "error": None, "trace": trace, "metrics": metrics}
    return {"case": check.args, "result": result | {"eval_scores": None}}


def _graded(name: str, check: CustomCheck, answer: Json) -> CheckResult:
    """Where a checker gives both a verdict and a score, both must hold."""
    said = answer if isinstance(answer, dict) else {"passed" if isinstance(answer, bool) else "score": answer}
    passed = said.get("passed", said.get("pass"))
    items = said.get("scores") if isinstance(said.get("scores"), list) else []
    scores: list[Json] = [item.get("score") if isinstance(item, dict) else item for item in items or ()]
    scores = scores or ([] if said.get("score") is None else [said["score"]])
    if not isinstance(passed, bool | None) or not all(
        is_number(score) and 0 <= score <= 1 for score in scores
    ):
        raise Crash(f"it must answer {_ANSWERS}")
    if passed is None and not scores:
        raise Crash(f"it gave no verdict; it must answer {_ANSWERS}")
    score = fmean(scores) if scores else float(bool(passed))
    reason = canonical.as_text(said.get("reason") or "")
    held = passed is not False and meets_threshold(score, check.threshold)
    if passed is False and meets_threshold(score, check.threshold):
        # Rubrics and mean scores read the score alone, and would take this refusal for a pass.
        score = 0.0
    why = reason or (f"it scores {score:g}" if scores and passed is not False else "it says no")
    return CheckResult(
        score,
        None if held else Failure(Problem.REJECTED, name, actual=why),
        score,
        (SubScore(name, score, reason),),
    )
