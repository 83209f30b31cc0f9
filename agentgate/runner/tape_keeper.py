"""Gives each live trial a maker for its tape, and stores the tape that comes of it."""

from dataclasses import replace
from datetime import UTC, datetime

from agentgate import canonical
from agentgate.config.settings import Config
from agentgate.llm.tapes.taping import TapeMaker, TapeRules
from agentgate.records.run import CaseRecord
from agentgate.records.tape import Doubt, NotReusable, PartKind
from agentgate.records.trial import KeptTape, Trial
from agentgate.runner.sanitizer import Sanitizer
from agentgate.store.blobs import BlobSpool

# An agent that calls no model has nothing to save, so the report does not mention it.
_UNREPORTED_DOUBTS = (Doubt.NO_MODEL_CALLS, Doubt.NOT_OBSERVED)
# These strike by chance, and say nothing of the path that the trial took.
_PASSING_DOUBTS = (Doubt.FAILED_CALL, Doubt.UNFINISHED)
_SETUP_KINDS = (PartKind.ADDRESS, PartKind.MODEL, PartKind.SYSTEM, PartKind.TOOL)
_SETUP_DIGEST_LENGTH = 12


class TapeKeeper:
    """Makes the tapes of one version of a project."""

    def __init__(self, config: Config, sanitizer: Sanitizer) -> None:
        self.rules = TapeRules(config.reuse.hosts, config.replay.masks)
        self._sanitizer = sanitizer
        self._blobs = BlobSpool()

    def attach_tape(self, trial: Trial, maker: TapeMaker, case: CaseRecord) -> Trial:
        """Return a completed trial with its tape. If it has none, note on the case why."""
        tape = maker.finish()
        if isinstance(tape, NotReusable):
            if tape.doubt not in _UNREPORTED_DOUBTS:
                case.no_tape = self._sanitizer.clean_doubt(tape)
                return replace(trial, has_untaped_path=tape.doubt not in _PASSING_DOUBTS)
            return trial
        # This is imported late, so that an agent that calls no model never loads it.
        from agentgate.llm.tapes.encoding import encode_tape

        parts = {part for calls in tape.turns for call in calls for part in call.parts}
        tools = {part.name.name for part in parts if part.name.kind is PartKind.RESULT}
        tools.update(call.name for reply in trial.kept_replies for call in reply.load().known_calls)
        setup = sorted(part.digest for part in parts if part.name.kind in _SETUP_KINDS)
        kept = KeptTape(
            self._blobs.put(encode_tape(tape)),
            made=datetime.now(UTC).isoformat(timespec="seconds"),
            tools=tuple(sorted(map(self._sanitizer.clean_message, tools))),
            setup=canonical.digest(setup)[:_SETUP_DIGEST_LENGTH],
            waited_ms=tape.waited_ms,
            slowest_call_ms=max(call.ms for calls in tape.turns for call in calls),
            key_variables=tape.key_variables,
        )
        return replace(trial, tape=kept)
