"""Every trial of some cases in every included run, with whatever repeats stored once."""

from collections.abc import Iterator, Sequence

from agentgate.canonical import Json, as_text, to_json
from agentgate.phrase import escape_controls, format_amount
from agentgate.records.reply import Reply, ToolCall
from agentgate.records.run import CaseRecord
from agentgate.records.trial import AssertionResult, Trial
from agentgate.report.page.payload import Pool, words


def details(cases: Sequence[Sequence[CaseRecord | None]]) -> Json:
    """`cases` holds, for each case, its record in each run."""
    shelf = _Shelf()
    records = [[record and shelf.record(record) for record in runs] for runs in cases]
    return {"cases": records, "parts": shelf.parts.values(), "steps": shelf.steps.values()}


def outcomes(case: CaseRecord) -> str:
    """The first letter of each scored trial's outcome; where there is none, of what happened instead."""
    return "".join(trial.outcome[0] for trial in case.completed_trials() or case.head_trials())


def is_conversation(case: CaseRecord) -> bool:
    """A list may also be the one input of a case."""
    return isinstance(case.input, list) and any(trial.earlier for trial in case.trials)


def laid_out(value: Json) -> str:
    """An object has one key a line, in a fixed order, so that two can be compared line by line."""
    if isinstance(value, dict) and value:
        return escape_controls("\n".join(f"{key}: {to_json(item)}" for key, item in sorted(value.items())))
    return escape_controls(as_text(value))


class _Shelf:
    def __init__(self) -> None:
        self.parts: Pool[Json] = Pool()
        self.steps: Pool[tuple[str, str, str, str]] = Pool()
        """Kind, name, text and error. Two steps are the same step exactly when their numbers are equal."""
        self._calls: dict[tuple[str, ...], int] = {}

    def record(self, case: CaseRecord) -> Json:
        return {
            "input": self.parts(laid_out(case.input)),
            "turns": self.parts(tuple(map(laid_out, case.input))) if is_conversation(case) else None,
            "place": self.parts(escape_controls(str(case.place))),
            "known": escape_controls(case.known_failure or ""),
            "trials": [self._trial(trial) for trial in case.trials],
        }

    def _trial(self, trial: Trial) -> Json:
        usage, part = trial.usage, (trial.outcome, trial.role, round(trial.score, 3))
        # Most of a baseline's trials have none of these.
        told = trial.reply or trial.earlier or trial.error or trial.failures or trial.contracts
        return (
            self.parts(part + self._content(trial) if told else part),
            None if usage.latency_ms is None else format_amount("ms", usage.latency_ms),
            None if usage.cost_usd is None else format_amount("usd", usage.cost_usd),
            usage.tokens,
        )

    def _content(self, trial: Trial) -> tuple[Json, ...]:
        replies = enumerate(trial.replies, 1)
        return (
            tuple(step for turn, reply in replies for step in self._steps(reply, turn)),
            tuple((words(failure.message()), escape_controls(failure.remark)) for failure in trial.failures),
            tuple(
                (
                    escape_controls(mark.item),
                    round(mark.score, 3),
                    escape_controls(mark.reason),
                    escape_controls(mark.judge),
                    mark.turn,
                )
                for mark in trial.marks
            ),
            tuple(
                (escape_controls(result.contract), *_observation(seen))
                for result in trial.contracts
                for seen in result.observations
            ),
            escape_controls(trial.error),
            escape_controls(trial.stderr),
            tuple(map(escape_controls, trial.usage.models)),
            tuple((turn, round(score, 3)) for turn, score in (trial.turn_scores or {}).items()),
        )

    def _steps(self, reply: Reply, turn: int) -> Iterator[tuple[int, int, str]]:
        """Each is a step's number, its turn, and what a tool returned, which is not the agent's doing."""
        for kind, calls in (("call", reply.tool_calls or ()), ("unrun", reply.not_run)):
            for call in calls:
                yield (
                    self._call(kind, call),
                    turn,
                    "" if call.result is None else escape_controls(as_text(call.result)),
                )
        # An object and a text that is laid out alike are not the same reply.
        kind = "output" if isinstance(reply.output, str) else "json"
        yield self.steps((kind, "", laid_out(reply.output), "")), turn, ""

    def _call(self, kind: str, call: ToolCall) -> int:
        """Most calls come again in every trial and run, and are laid out once."""
        key = kind, call.name, repr(call.args), call.error
        if key not in self._calls:
            arguments = "" if call.args in ({}, None) else laid_out(call.args)
            self._calls[key] = self.steps(
                (kind, escape_controls(call.name), arguments, escape_controls(call.error))
            )
        return self._calls[key]


def _observation(seen: AssertionResult) -> tuple[Json, ...]:
    why = words(seen.failure.message()) if seen.failure else ()
    observed = "" if seen.observed is None else escape_controls(to_json(seen.observed))
    return escape_controls(seen.assertion), seen.held, observed, why, escape_controls(seen.message)
