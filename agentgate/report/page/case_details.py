"""Builds the page's data for every trial of a batch of cases, storing repeated content only once."""

from collections.abc import Collection, Iterator, Sequence

from agentgate import limits
from agentgate.canonical import Json, as_text, to_json
from agentgate.phrase import escape_controls, format_amount
from agentgate.records.blob import Blob, BlobUnavailable
from agentgate.records.reply import Reply, ToolCall
from agentgate.records.run import CaseRecord
from agentgate.records.stored_reply import KeptReply, StoredReply
from agentgate.records.trial import AssertionResult, Dialogue, SubScore, Trial
from agentgate.report.end_state import list_end_state, load_end_state
from agentgate.report.page.payload import ValueTable, encode_phrase
from agentgate.report.transcript import make_block

_STEP_KINDS = {"skipped": "unrun", "mocked": "mocked"}


def encode_case_details(cases: Sequence[Sequence[CaseRecord | None]], shown: Collection[Blob]) -> Json:
    """`cases` holds, for each case, its record in each run, or None where the run lacks the case.

    `shown` are the long replies for which the page has room.
    """
    encoder = _CaseEncoder(shown)
    encoded = [[record and encoder.encode_case(record) for record in records] for records in cases]
    return {"cases": encoded, "parts": encoder.parts.values(), "steps": encoder.steps.values()}


def encode_outcomes(case: CaseRecord) -> str:
    """Return the first letter of each completed trial's outcome, or of every trial's if none completed."""
    return "".join(trial.outcome[0] for trial in case.shown_trials() or case.head_trials())


def list_page_trials(case: CaseRecord) -> list[Trial]:
    """Return a case's trials, followed by its replays if it had no live trial."""
    return case.trials if case.completed_trials() else [*case.trials, *case.shown_trials()]


def is_conversation(case: CaseRecord) -> bool:
    """Whether the case has several turns. A list alone does not show that, since it may be a single input."""
    return isinstance(case.input, list) and any(trial.earlier for trial in case.trials)


def _format_for_diff(value: Json) -> str:
    """Return an object with one key a line, in a fixed order, so that two can be compared line by line."""
    if isinstance(value, dict) and value:
        return escape_controls("\n".join(f"{key}: {to_json(item)}" for key, item in sorted(value.items())))
    return escape_controls(as_text(value))


class _CaseEncoder:
    """Encodes cases as indexes into two tables of distinct values."""

    def __init__(self, shown: Collection[Blob]) -> None:
        self._shown = shown
        self._steps_by_reply: dict[tuple[StoredReply, int], list[Json]] = {}
        self.parts: ValueTable[Json] = ValueTable()
        """Inputs, places, tools' results and the contents of trials."""
        self.steps: ValueTable[tuple[str, str, str, str]] = ValueTable()
        """Calls and outputs, as kind, name, text and error. Two are equal exactly when their indexes are."""
        self._step_index_by_call: dict[tuple[str, ...], int] = {}

    def encode_case(self, case: CaseRecord) -> Json:
        input_index = self.parts.intern(_format_for_diff(case.input))
        turns_index = None
        if is_conversation(case):
            turns_index = self.parts.intern(tuple(map(_format_for_diff, case.input)))
        return {
            "input": input_index,
            "turns": turns_index,
            "place": self.parts.intern(escape_controls(str(case.place))),
            "known": escape_controls(case.known_failure or ""),
            "trials": [self._encode_trial(trial) for trial in list_page_trials(case)],
        }

    def _encode_trial(self, trial: Trial) -> Json:
        """Return the index of the trial's content, followed by its latency, cost and tokens."""
        content: tuple[Json, ...] = (trial.outcome, trial.role, round(trial.score, 3))
        # Most of a baseline's trials have none of these.
        if trial.reply or trial.earlier or trial.error or trial.failures or trial.contracts:
            content += self._encode_trial_details(trial)
        usage = trial.usage
        latency = None if usage.latency_ms is None else format_amount("ms", usage.latency_ms)
        cost = None if usage.cost_usd is None else format_amount("usd", usage.cost_usd)
        return self.parts.intern(content), latency, cost, usage.tokens

    def _encode_trial_details(self, trial: Trial) -> tuple[Json, ...]:
        replies = enumerate(trial.kept_replies, 1)
        steps = tuple(step for turn, reply in replies for step in self._encode_kept_reply(reply, turn))
        if trial.dialogue:
            steps = self._add_user_steps(steps, trial.dialogue)
        failures = tuple(
            (encode_phrase(failure.message()), escape_controls(failure.remark)) for failure in trial.failures
        )
        sub_scores = tuple(map(_encode_sub_score, trial.marks))
        assertions = tuple(
            _encode_assertion(result.contract, assertion)
            for result in trial.contracts
            for assertion in result.observations
        )
        models = tuple(map(escape_controls, trial.usage.models))
        turn_scores = tuple((turn, round(score, 3)) for turn, score in (trial.turn_scores or {}).items())
        error = escape_controls(trial.error)
        stderr = escape_controls(trial.stderr)
        return (
            steps,
            failures,
            sub_scores,
            assertions,
            error,
            stderr,
            models,
            turn_scores,
            *self._encode_end_state(trial),
        )

    def _encode_end_state(self, trial: Trial) -> tuple[str, ...]:
        values = load_end_state(trial) if trial.end_state in self._shown else None
        if not values:
            return ()
        lines = list_end_state(values, [failure.subject for failure in trial.failures])
        return (escape_controls(make_block(lines, limits.MAX_STORED_ITEMS, "text").text),)

    def _add_user_steps(self, steps: Sequence[Json], dialogue: Dialogue) -> tuple[Json, ...]:
        """Put a simulated user's message before each turn's steps, and its ending after them all."""

        def encode(kind: str, text: str, turn: int) -> Json:
            return self.steps.intern((kind, "", escape_controls(text), "")), turn, self.parts.intern("")

        messages = [encode("user", text, turn) for turn, text in enumerate(dialogue.messages, 1)]
        ending = dialogue.describe_ending()
        endings = [encode("ending", ending, len(messages))] if ending else []
        return tuple(sorted([*messages, *steps, *endings], key=lambda step: step[1]))

    def _encode_kept_reply(self, reply: KeptReply, turn: int) -> list[Json]:
        if not isinstance(reply, StoredReply):
            return list(self._encode_steps(reply, turn))
        key = (reply, turn)
        if key not in self._steps_by_reply:
            self._steps_by_reply[key] = list(self._encode_steps(self._load(reply), turn))
        return self._steps_by_reply[key]

    def _load(self, reply: StoredReply) -> Reply:
        """Return the reply, or one that says why it cannot be shown."""
        if not all(blob in self._shown for blob in reply.stored):
            return Reply("(not available: the page has no room for it; the run's file has it)")
        try:
            return reply.load()
        except BlobUnavailable as error:
            return Reply(f"(not available: {error.cause})")

    def _encode_steps(self, reply: Reply, turn: int) -> Iterator[Json]:
        """Yield each step's index, its turn, and the index of the tool's result.

        The result is not part of the step, because it is not something that the agent did.
        """
        for kind, calls in (("call", reply.known_calls), ("unrun", reply.not_run)):
            for call in calls:
                result = "" if call.result is None else escape_controls(as_text(call.result))
                yield (
                    self._intern_call(_STEP_KINDS.get(call.seen, kind), call),
                    turn,
                    self.parts.intern(result),
                )
        # The kind keeps an object apart from a text that happens to be formatted the same.
        kind = "output" if isinstance(reply.output, str) else "json"
        yield self.steps.intern((kind, "", _format_for_diff(reply.output), "")), turn, self.parts.intern("")

    def _intern_call(self, kind: str, call: ToolCall) -> int:
        """Most calls recur in every trial and run, so each is formatted only once."""
        key = (kind, call.name, repr(call.args), call.error)
        if key not in self._step_index_by_call:
            arguments = ""
            if call.args not in ({}, None):
                arguments = _format_for_diff(call.args)
            step = (kind, escape_controls(call.name), arguments, escape_controls(call.error))
            self._step_index_by_call[key] = self.steps.intern(step)
        return self._step_index_by_call[key]


def _encode_sub_score(score: SubScore) -> Json:
    return (
        escape_controls(score.item),
        round(score.score, 3),
        escape_controls(score.reason),
        escape_controls(score.judge),
        score.turn,
    )


def _encode_assertion(contract: str, result: AssertionResult) -> Json:
    observed = ""
    if result.observed is not None:
        observed = escape_controls(to_json(result.observed))
    failure: tuple[str, ...] = ()
    if result.failure:
        failure = encode_phrase(result.failure.message())
    return (
        escape_controls(contract),
        escape_controls(result.assertion),
        result.held,
        observed,
        failure,
        escape_controls(result.message),
    )
