"""Adds tapes to the simulation. The product's own code chooses, plays, reviews and renews them.

Only the agent is simulated: a tape diverges if a part that its conversation used has been edited since.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agentgate.api.reuse import play_tapes
from agentgate.records.blob import Blob, BlobUnavailable
from agentgate.records.replay import Replay, ReplayRequest, ReplayRole
from agentgate.records.run import Run
from agentgate.records.tape import Divergence, DivergenceKind, PartKind, PartName, RequestPart
from agentgate.records.trial import KeptTape, Trial, TrialRole
from benchmarks.reuse.conversations import Conversation
from benchmarks.reuse.live_simulation import PROMPT, Commit, LiveSimulation


@dataclass(frozen=True)
class SimulatedTape:
    """What the model was sent and whether it answered rightly. It stands in for a blob's source."""

    edits: dict[str, int]
    is_right: bool

    def read(self, blob: Blob) -> bytes:
        raise BlobUnavailable("it is simulated")

    read_compressed = read


@dataclass(frozen=True)
class SimulatedPlayer:
    """Stands in for the runner."""

    simulation: LiveSimulation
    head: Commit
    base: Commit

    async def play_tapes(
        self, wanted: Sequence[ReplayRequest], run: Run
    ) -> list[tuple[ReplayRequest, Replay]]:
        return [(request, self._play(request)) for request in wanted]

    def _play(self, request: ReplayRequest) -> Replay:
        kept = request.taped.tape
        assert kept and isinstance(kept.content.source, SimulatedTape)
        tape = kept.content.source
        commit = self.base if request.role is ReplayRole.BASE else self.head
        for part, edits in tape.edits.items():
            if commit.edits.get(part, 0) != edits:
                name = PartName(PartKind.SYSTEM) if part == PROMPT else PartName(PartKind.RESULT, part)
                changed = (RequestPart(name, str(commit.edits.get(part))),)
                return Replay(
                    kept.id, request.role, divergence=Divergence(DivergenceKind.CHANGED, 1, changed)
                )
        trial = self.simulation.grade(commit, request.case, tape.is_right, kept.id, TrialRole.SAMPLE)
        return Replay(kept.id, request.role, trial)


class TapedSimulation(LiveSimulation):
    """A simulation with reuse."""

    def prepare(
        self, run: Run, baseline: Run, head: Commit, base: Commit, earlier: Run | None, *, is_merge: bool
    ) -> None:
        player = SimulatedPlayer(self, head, base)
        asyncio.run(play_tapes(player, run, baseline, is_merge=is_merge, earlier_push=lambda: earlier))

    def add_tape(self, trial: Trial, commit: Commit, conversation: Conversation, is_right: bool) -> Trial:
        edits = {part: commit.edits.get(part, 0) for part in (PROMPT, *conversation.tools)}
        content = Blob(trial.reply_id, 0, SimulatedTape(edits, is_right))
        return replace(
            trial, tape=KeptTape(content, self.now.isoformat(), conversation.tools, str(edits[PROMPT]))
        )
