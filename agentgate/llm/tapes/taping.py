"""What a trial is given so that it yields a tape, or plays one: a `TapeMaker` or a `TapePlayer`.

Either belongs to one trial, and goes with each of its turns in `AgentRequest.taping`. A turn that is sent
again replaces its earlier attempt.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from agentgate import canonical, limits
from agentgate.record import record
from agentgate.records.tape import (
    Divergence,
    DivergenceKind,
    Doubt,
    NotReusable,
    RequestPart,
    Tape,
    TapedCall,
)

if TYPE_CHECKING:
    from agentgate.llm.tapes.request_parts import RequestSplitter


@record
class TapeRules:
    """The config's settings that decide which requests are taped, and which are equal."""

    hosts: tuple[str, ...] = ()
    """`reuse.hosts`. Each is a host or a `host:port`, and may hold a `*`."""
    masks: tuple[str, ...] = ()
    """`replay.masks`."""

    def digest_masks(self) -> str:
        return canonical.digest(self.masks) if self.masks else ""


class Taping:
    """What making a tape and playing one have in common."""

    def __init__(self, rules: TapeRules) -> None:
        self.rules = rules
        self.placeholders: dict[str, str] = {}
        """What stands on the tape for each text that differs in every trial."""

    def use_workspace(self, path: str, trial_id: str) -> None:
        """Have this trial's workspace and id count as equal to those of any other."""
        self.placeholders.clear()
        self.placeholders.update({path: "<agentgate:workspace>", trial_id: "<agentgate:trial>"})

    @cached_property
    def splitter(self) -> "RequestSplitter":
        """It is loaded at the first model call, so that an agent that makes none pays nothing."""
        from agentgate.llm.tapes.request_parts import RequestSplitter

        return RequestSplitter(self.rules.hosts, self.rules.masks, self.placeholders)


class TapeMaker(Taping):
    """Collects the model calls of a live trial."""

    def __init__(self, rules: TapeRules) -> None:
        super().__init__(rules)
        self.key_variables: set[str] = set()
        self._turns: list[Sequence[TapedCall] | NotReusable] = []

    def set_turn(self, index: int, calls: Sequence[TapedCall] | NotReusable) -> None:
        """Keep the calls of the turn with this index, or why they cannot be reused."""
        self._turns[index:] = [calls]

    def find_doubt(self, before_turn: int | None = None) -> NotReusable | None:
        """Return why the turns so far cannot be reused, which makes taping the rest pointless."""
        return next((turn for turn in self._turns[:before_turn] if isinstance(turn, NotReusable)), None)

    def finish(self) -> Tape | NotReusable:
        """Return the tape of a trial that has ended in an answer or a crash, or why it has none."""
        if not self._turns:
            return NotReusable(Doubt.NOT_OBSERVED)
        if doubt := self.find_doubt():
            return doubt
        turns = tuple(tuple(turn) for turn in self._turns if not isinstance(turn, NotReusable))
        if not any(turns):
            return NotReusable(Doubt.NO_MODEL_CALLS)
        sizes = (len(call.reply) + len(call.parts) for calls in turns for call in calls)
        if sum(sizes) > limits.MAX_TAPE_BYTES:
            return NotReusable(Doubt.TOO_LARGE)
        return Tape(turns, self.rules.digest_masks(), tuple(sorted(self.key_variables)))


class TapePlayer(Taping):
    """Answers a trial's model requests from a tape, until the first that the tape does not hold.

    Within a turn the calls may come in any order, and equal requests get their replies in the taped order.
    """

    def __init__(self, tape: Tape, rules: TapeRules, *, paced: bool = False) -> None:
        """If it is `paced`, each reply takes as long as it did. If not, that time is added to the latency."""
        super().__init__(rules)
        self.paced = paced
        self.tape = tape
        self.divergence: Divergence | None = None
        self.skipped_ms = 0
        """How much longer this turn would have taken, had its models answered as slowly as they did."""
        self._index = 0
        self._unplayed: list[TapedCall] = []

    def begin_turn(self, index: int) -> None:
        """Get ready for the turn with this index."""
        self._index = index
        self._unplayed = list(self.tape.turns[index]) if index < len(self.tape.turns) else []
        self.divergence = None
        self.skipped_ms = 0
        if self.tape.masks != self.rules.digest_masks():
            self.note_doubt(NotReusable(Doubt.MASKS))

    def answer(self, request: Sequence[RequestPart] | NotReusable) -> TapedCall | None:
        """Return the taped call with an equal request, or None once the trial has diverged."""
        from agentgate.llm.tapes.comparison import find_changes, list_digests

        if isinstance(request, NotReusable):
            self.note_doubt(request)
            return None
        if self.divergence:
            return None
        digests = list_digests(request)
        for position, call in enumerate(self._unplayed):
            if len(call.parts) == len(digests) and list_digests(call.parts) == digests:
                self.skipped_ms += 0 if self.paced else call.waited_ms
                return self._unplayed.pop(position)
        if self._unplayed:
            nearest = min((find_changes(call.parts, request) for call in self._unplayed), key=len)
            self.divergence = Divergence(DivergenceKind.CHANGED, self._index + 1, nearest)
        else:
            self.divergence = Divergence(DivergenceKind.EXTRA, self._index + 1)
        return None

    def note_doubt(self, reason: NotReusable) -> None:
        """End the play for a reason other than a request's content, unless it has already diverged."""
        if self.divergence is None:
            self.divergence = Divergence(DivergenceKind.IN_DOUBT, self._index + 1, reason=reason)

    def end_turn(self, *, ends_trial: bool, spare_ms: float) -> None:
        """Note any call that the agent left out. `spare_ms` is what remained of the turn's timeout."""
        has_later_calls = ends_trial and any(self.tape.turns[self._index + 1 :])
        if self.divergence is None and (self._unplayed or has_later_calls):
            self.divergence = Divergence(DivergenceKind.MISSING, self._index + 1)
        if self.skipped_ms > max(spare_ms, 0):
            self.note_doubt(NotReusable(Doubt.TOO_SLOW))
