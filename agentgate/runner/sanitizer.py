"""Makes untrusted text safe to store in a run, by redacting its secrets and then truncating it.

All text from an agent passes through here. The order matters: truncating first could cut a secret in two,
and keep a half that is no longer recognised.
"""

import os.path
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import msgspec

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.phrase import truncate
from agentgate.records.blob import Blob, BlobUnavailable
from agentgate.records.environment import WORKSPACE_VARIABLE, EndState
from agentgate.records.failure import Failure, Problem
from agentgate.records.replay import Replay
from agentgate.records.reply import Reply, ToolCall, Usage
from agentgate.records.run import Run
from agentgate.records.stored_reply import KeptReply
from agentgate.records.tape import Divergence, NotReusable, PartName, RequestPart
from agentgate.records.trial import (
    AssertionResult,
    ContractResult,
    Dialogue,
    JudgeResult,
    KeptTape,
    SubScore,
    Trial,
)
from agentgate.redact import Redactor
from agentgate.store.blobs import BlobSpool

_MAX_LOG_CHARACTERS = 2000
_MAX_MESSAGE_CHARACTERS = 600
_MAX_CHANGED_PARTS = 8
# A long log may have lost its beginning, and so start inside a secret. No secret is longer than this.
_MAX_SECRET_CHARACTERS = 4000
# Of the text that two long values share, this much is kept before their first difference.
_CONTEXT_CHARACTERS = 30
# In MessagePack, these bytes start a list or an object of over 15 items, and a text of over 255 bytes.
_LARGE_CONTAINER_MARKS = b"\xdc\xdd\xde\xdf"
_LONG_TEXT_MARKS = b"\xda\xdb"


class Sanitizer:
    """Each `clean_` method returns a redacted and truncated copy, except `clean_run`.

    A copy shares the lists and objects that needed no change.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redact = redactor
        self._blobs = BlobSpool()

    def clean_text(self, text: str) -> str:
        """Clean an input or an output."""
        return truncate(self._redact(text), limits.MAX_STORED_TEXT)

    def clean_message(self, text: str) -> str:
        """Clean an error message or a reason, of which less is kept."""
        return truncate(self._redact(text), _MAX_MESSAGE_CHARACTERS)

    def clean_log(self, log: str) -> str:
        """Clean what a process printed, keeping the end."""
        skipped = 0
        if len(log) > 2 * _MAX_SECRET_CHARACTERS:
            skipped = len(self._redact(log[:_MAX_SECRET_CHARACTERS]))
        kept = self._redact(log)[skipped:].strip()
        if skipped or len(kept) > _MAX_LOG_CHARACTERS:
            return "…" + kept[-_MAX_LOG_CHARACTERS:]
        return kept

    def clean_value(self, value: Json) -> Json:
        if isinstance(value, str):
            return self.clean_text(value)
        if isinstance(value, dict | list) and not self._redact.may_hold_secret(value):
            return _truncate_value(value)
        if isinstance(value, dict):
            items = islice(value.items(), limits.MAX_STORED_ITEMS)
            return {self.clean_text(key): self.clean_value(item) for key, item in items}
        if isinstance(value, list):
            return [self.clean_value(item) for item in value[: limits.MAX_STORED_ITEMS]]
        if isinstance(value, int):
            # A secret may consist of digits alone.
            digits = str(value)
            redacted = self._redact(digits)
            if redacted != digits:
                return redacted
        return value

    def clean_reply(self, reply: Reply) -> Reply:
        # None, which means that the calls are unknown, must stay None.
        calls = reply.tool_calls and self._clean_tool_calls(reply.tool_calls)
        not_run = reply.not_run and self._clean_tool_calls(reply.not_run)
        partial_calls = reply.partial_calls and self._clean_tool_calls(reply.partial_calls)
        gap = reply.gap and self.clean_message(reply.gap)
        return Reply(self.clean_value(reply.output), calls, not_run, partial_calls, gap)

    def keep_reply(self, reply: Reply) -> KeptReply:
        """Clean a reply, and write it to disk if it is long."""
        return self._blobs.put_reply(self.clean_reply(reply))

    def keep_end_state(self, end: EndState) -> Blob:
        """Store each checked file and each value of the state under its own name, ready for a diff."""
        files = [(name, text) for name, text in end.files.items() if isinstance(text, str)]
        values = () if end.state is None else _flatten(end.state, "state")
        entries = [*files, *islice(values, limits.MAX_STORED_STATE_VALUES)]
        if self._redact.may_hold_secret(entries):
            entries = [(self._redact(name), self._redact(value)) for name, value in entries]
        # The path differs in every trial, which is no difference in what the agent did.
        texts = {
            truncate(name, _MAX_MESSAGE_CHARACTERS): truncate(
                value.replace(end.workspace, f"${WORKSPACE_VARIABLE}"), limits.MAX_STORED_TEXT
            )
            for name, value in entries
        }
        return self._blobs.put(canonical.to_json(texts).encode())

    def _clean_end_state(self, kept: Blob) -> Blob | None:
        try:
            texts = canonical.parse(kept.read().decode())
        except (BlobUnavailable, ValueError):
            return None
        masked = {self._redact(name): self._redact(text) for name, text in texts.items()}
        return kept if masked == texts else self._blobs.put(canonical.to_json(masked).encode())

    def clean_failure(self, failure: Failure, check: str = "", remark: str = "") -> Failure:
        """Clean a failure, and label it with its check's name and the user's message for that check."""
        expected = self._redact(failure.expected)
        actual = self._redact(failure.actual)
        if failure.problem is Problem.DIFFERS:
            # Truncation must not remove the difference, so a long common beginning is dropped.
            shared = len(os.path.commonprefix([expected, actual]))  # noqa: RUF071 - these are not paths
            if shared > 2 * _CONTEXT_CHARACTERS:
                expected = "…" + expected[shared - _CONTEXT_CHARACTERS :]
                actual = "…" + actual[shared - _CONTEXT_CHARACTERS :]
        return replace(
            failure,
            check=check,
            remark=self.clean_message(remark or failure.remark),
            subject=self.clean_message(failure.subject),
            expected=truncate(expected, _MAX_MESSAGE_CHARACTERS),
            actual=truncate(actual, _MAX_MESSAGE_CHARACTERS),
        )

    def clean_usage(self, usage: Usage) -> Usage:
        """Clean the names of the models, which the agent may have reported itself."""
        billed = tuple(
            replace(tokens, model=self._redact(tokens.model), priced_as=self._redact(tokens.priced_as))
            for tokens in usage.billed
        )
        return replace(usage, billed=billed, models=tuple(map(self.clean_message, usage.models)))

    def clean_sub_score(self, score: SubScore) -> SubScore:
        return replace(score, item=self.clean_message(score.item), reason=self.clean_message(score.reason))

    def clean_judge_result(self, result: JudgeResult) -> JudgeResult:
        votes = (
            replace(vote, reasons=tuple(map(self.clean_message, vote.reasons))) for vote in result.ballots
        )
        return JudgeResult(result.key, tuple(votes))

    def clean_contract_result(self, result: ContractResult) -> ContractResult:
        return ContractResult(result.contract, tuple(map(self._clean_assertion, result.observations)))

    def clean_dialogue(self, dialogue: Dialogue) -> Dialogue:
        messages = tuple(map(self.clean_text, dialogue.messages))
        return Dialogue(messages, dialogue.ending, self.clean_message(dialogue.reason))

    def clean_run(self, run: Run) -> None:
        """Clean a run's trials again, in place, after a secret became known that they may contain."""
        for case in run.cases:
            case.trials[:] = map(self._clean_trial, case.trials)
            case.replays = tuple(map(self.clean_replay, case.replays))
            case.no_tape = case.no_tape and self.clean_doubt(case.no_tape)

    def clean_replay(self, replay: Replay) -> Replay:
        trial = replay.trial and self._clean_trial(replay.trial)
        divergence = replay.divergence and self.clean_divergence(replay.divergence)
        return replace(replay, trial=trial, divergence=divergence)

    def clean_divergence(self, divergence: Divergence) -> Divergence:
        changed = tuple(
            RequestPart(PartName(part.name.kind, self.clean_message(part.name.name)), part.digest)
            for part in divergence.changed[:_MAX_CHANGED_PARTS]
        )
        return replace(
            divergence, changed=changed, reason=divergence.reason and self.clean_doubt(divergence.reason)
        )

    def clean_doubt(self, reason: NotReusable) -> NotReusable:
        return NotReusable(reason.doubt, self.clean_message(reason.subject))

    def _clean_tool_calls(self, calls: tuple[ToolCall, ...]) -> tuple[ToolCall, ...]:
        calls = calls[: limits.MAX_STORED_ITEMS]
        contents = [(call.name, call.args, call.result, call.error) for call in calls]
        clean = self.clean_value if self._redact.may_hold_secret(contents) else _truncate_value
        return tuple(
            ToolCall(
                clean(call.name),
                clean(call.args),
                clean(call.result),
                clean(call.error),
                call.seen,
                call.batch,
            )
            for call in calls
        )

    def _clean_kept_reply(self, kept: KeptReply) -> KeptReply:
        try:
            reply = kept.load()
        except BlobUnavailable:
            # What cannot be read is not copied to any file either.
            return kept
        cleaned = self.clean_reply(reply)
        return kept if cleaned == reply else self._blobs.put_reply(cleaned)

    def _clean_trial(self, trial: Trial) -> Trial:
        failures = (self.clean_failure(failure, failure.check, failure.remark) for failure in trial.failures)
        return replace(
            trial,
            reply=trial.reply and self._clean_kept_reply(trial.reply),
            earlier=tuple(map(self._clean_kept_reply, trial.earlier)),
            marks=tuple(map(self.clean_sub_score, trial.marks)),
            opinions=tuple(map(self.clean_judge_result, trial.opinions)),
            failures=tuple(failures),
            contracts=tuple(map(self.clean_contract_result, trial.contracts)),
            error=self._redact(trial.error),
            stderr=self._redact(trial.stderr),
            dialogue=trial.dialogue and self.clean_dialogue(trial.dialogue),
            end_state=trial.end_state and self._clean_end_state(trial.end_state),
            tape=trial.tape and self._drop_if_secret(trial.tape),
        )

    def _drop_if_secret(self, kept: KeptTape) -> KeptTape | None:
        """A masked reply is not what the model said, so such a tape is of no use."""
        # These are imported late, so that a run without tapes never loads them.
        from agentgate.capture.tape_replies import holds_secret
        from agentgate.llm.tapes.encoding import decode_tape

        try:
            tape = decode_tape(kept.content.read())
        except (BlobUnavailable, ValueError):
            return None
        if holds_secret(tape, self._redact):
            return None
        return replace(kept, tools=tuple(map(self._redact, kept.tools)))

    def _clean_assertion(self, result: AssertionResult) -> AssertionResult:
        return AssertionResult(
            result.assertion,
            result.held,
            self.clean_value(result.observed),
            result.failure and self.clean_failure(result.failure),
            self.clean_message(result.message),
        )


def _flatten(value: Json, path: str) -> Iterator[tuple[str, str]]:
    """Yield each scalar, empty list and empty object in a value, with its dotted path."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, f"{path}.{key}")
    else:
        yield path, canonical.as_text(value)


def _truncate_value(value: Json) -> Json:
    """Cut a value that holds no secret down to the limits of a run."""
    if isinstance(value, str):
        return value if len(value) <= limits.MAX_STORED_TEXT else truncate(value, limits.MAX_STORED_TEXT)
    if not isinstance(value, (dict, list)) or _is_surely_within_limits(value):
        return value
    if isinstance(value, list):
        return list(map(_truncate_value, value[: limits.MAX_STORED_ITEMS]))
    items = islice(value.items(), limits.MAX_STORED_ITEMS)
    return {_truncate_value(key): _truncate_value(item) for key, item in items}


def _is_surely_within_limits(value: Json) -> bool:
    """Tell from the value's encoding, which takes a twentieth of the time that visiting its items does."""
    packed = msgspec.msgpack.encode(value)
    if len(packed) <= limits.MAX_STORED_ITEMS:
        return True
    if any(map(packed.__contains__, _LARGE_CONTAINER_MARKS)):
        return False
    return len(packed) <= limits.MAX_STORED_TEXT or not any(map(packed.__contains__, _LONG_TEXT_MARKS))
