"""Reads a run's replays, and says which cases the baseline's tapes settle and which replays are still wanted.

- All of a case's tapes play to the end with the same outcomes: it needs no live trial.
- They play to the end, and a pass has become a failure: `suspects` decides, with more replays.
- They end otherwise when played at their recorded speed: every case runs live. See `deadlines`.
- One meets another request, or anything is in doubt: the case runs live, and the ordinary rules judge it.

Like the rest of the gate, this depends only on the run and its baseline.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, zip_longest

from agentgate.gate.confirmation import is_base_available
from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.gate.reuse.deadlines import (
    PLAYS_TO_CONFIRM,
    choose_paced_plays,
    may_have_new_deadline,
    never_ends_the_same,
)
from agentgate.gate.reuse.outcomes import OutcomeComparer, ReplayOutcome
from agentgate.gate.reuse.suspects import Suspect, assess_suspects
from agentgate.gate.reuse.tapes import find_tape_lifetime, get_tape, select_playable
from agentgate.records.replay import Replay, ReplayRequest, ReplayRole
from agentgate.records.tape import Divergence, PartKind, PartName
from agentgate.records.trial import Trial

# This many of the tapes that diverged are played once more, to see whether they diverge in the same way.
MAX_SECOND_PLAYS = 12
# With this many cases whose replays do not repeat, the others may only have been lucky.
_MIN_ERRATIC_CASES = 2
# A case that passed more often than this has not been mended since the baseline in any way that matters.
_MAX_RATE_FOR_MENDING = 0.7


class ReplayReview:
    """What the replays so far show. Cases are identified by their position in the run.

    A shard gives its `share` of the cases. It plays their tapes once, and leaves the rest to the merge.
    """

    def __init__(
        self, pairing: RunPairing, *, is_merge: bool = False, share: Collection[int] | None = None
    ) -> None:
        self.pairing = pairing
        self.wanted: list[ReplayRequest] = []
        self.unchanged: dict[int, list[Trial]] = {}
        """The cases that their tapes have cleared, each with its replays."""
        self.fixed: set[int] = set()
        """Those of them in which a failure has become a pass."""
        self.suspects: list[Suspect] = []
        self.regressed: list[Suspect] = []
        self.used_base = False
        """Whether the base commit confirmed the regressions."""
        self.divergences: dict[int, Divergence] = {}
        self.unstable_parts: set[PartName] = set()
        """The parts of requests that were different in every play, as a clock or a random id is."""
        self.erratic: set[int] = set()
        """The cases that run live because the same code and tape did not always give the same result."""
        self.expired: set[int] = set()
        self.has_missed_deadline = False
        """Whether a tape ended otherwise at its recorded speed, so that no case can rely on its tapes."""
        self.confirmed_tapes: dict[int, list[Trial]] = defaultdict(list)
        """The tapes that played to the end with the same outcome, whatever became of their case."""

        self._is_merge = is_merge
        self._tapes: dict[int, list[Trial]] = {}
        self._diverged: dict[int, Trial] = {}
        self._same_so_far: list[int] = []
        """The cases that have played a tape, and in which no replay has differed or failed anew."""
        baseline = pairing.baseline
        lifetime = baseline and find_tape_lifetime(pairing.run, baseline)
        if not (baseline and lifetime):
            return
        self._comparer = OutcomeComparer(pairing, is_merge=is_merge)
        for pair in pairing.pairs if share is None else (pairing.pairs[index] for index in share):
            if pair.previous and pair.previous.tapes and self._comparer.can_settle(pair):
                self._review_case(pair, select_playable(pair.previous, pairing.run, lifetime))
        if may_have_new_deadline(pairing.run, baseline):
            self._review_deadlines()
        if share is None and not self.wanted:
            self._review_divergences()
            self._review_suspects()
            self._review_mended_cases()
        if self.has_missed_deadline:
            self.unchanged.clear()
            self.confirmed_tapes.clear()

    def mark_reused(self) -> None:
        """Set `CasePair.is_reused`. A case that has live trials all the same is judged on those."""
        settled = dict(self.unchanged)
        settled |= {it.pair.index: [it.failed, *_list_repeats(it)] for it in self.regressed}
        for index, replayed in settled.items():
            pair = self.pairing.pairs[index]
            pair.is_reused = not pair.current.completed_trials()
            pair.replayed = replayed if pair.is_reused else ()

    def _review_case(self, pair: CasePair, tapes: list[Trial]) -> None:
        if not tapes:
            self.expired.add(pair.index)
            return
        self._tapes[pair.index] = tapes
        replayed: list[Trial] = []
        unplayed = []
        outcomes: set[ReplayOutcome] = set()
        suspect = None
        for taped in tapes:
            replay = next(iter(_list_replays(pair, taped, ReplayRole.HEAD)), None)
            if replay is None:
                unplayed.append(taped)
            elif replay.trial is None:
                outcomes.add(ReplayOutcome.NEEDS_LIVE)
                if replay.divergence and pair.index not in self.divergences:
                    self.divergences[pair.index] = replay.divergence
                    self._diverged[pair.index] = taped
            else:
                replayed.append(replay.trial)
                outcome = self._comparer.compare(pair, taped, replay.trial)
                outcomes.add(outcome)
                if outcome is ReplayOutcome.SAME:
                    self.confirmed_tapes[pair.index].append(taped)
                elif outcome is ReplayOutcome.WORSE and not pair.current.known_failure:
                    suspect = suspect or Suspect(pair, taped, replay.trial)

        # A merge must measure a changed case again, since replays never add to a baseline's counts.
        is_live = ReplayOutcome.NEEDS_LIVE in outcomes or (self._is_merge and outcomes - {ReplayOutcome.SAME})
        if outcomes and not is_live and not suspect:
            self._same_so_far.append(pair.index)
        if unplayed and (not is_live or self._may_keep_other_tapes(pair)):
            # A changed prompt shows in the first tape, which spares the others.
            due = unplayed if outcomes else unplayed[:1]
            self.wanted += [ReplayRequest(pair.index, taped) for taped in due]
        elif not is_live:
            self._conclude_case(pair, replayed, suspect, has_improved=ReplayOutcome.BETTER in outcomes)

    def _may_keep_other_tapes(self, pair: CasePair) -> bool:
        """At a merge, the tapes that avoid a changed tool are still good, and spare live trials."""
        divergence = self.divergences.get(pair.index)
        part = divergence.first_part if divergence else None
        return self._is_merge and part is not None and part.kind is PartKind.RESULT

    def _conclude_case(
        self, pair: CasePair, replayed: list[Trial], suspect: Suspect | None, *, has_improved: bool
    ) -> None:
        if suspect and has_improved:
            self.erratic.add(pair.index)
        elif suspect:
            self.suspects.append(suspect)
        else:
            self.unchanged[pair.index] = replayed
            if has_improved and all(trial.passed for trial in replayed):
                self.fixed.add(pair.index)

    def _review_deadlines(self) -> None:
        """The slow plays are asked for first, so that the other replays run while they wait."""
        tapes = ((index, taped) for index in self._same_so_far for taped in self._tapes[index])
        due = []
        for play in choose_paced_plays(self.pairing.run, tapes):
            pair = self.pairing.pairs[play.case]
            paced = _list_replays(pair, play.taped, ReplayRole.PACED)
            at_once = next((it.trial for it in _list_replays(pair, play.taped, ReplayRole.HEAD)), None)
            if paced and not (at_once and never_ends_the_same(play.taped, at_once, paced)):
                continue
            if len(paced) < PLAYS_TO_CONFIRM:
                due.append(play)
            else:
                self.has_missed_deadline = True
        if not self.has_missed_deadline:
            self.wanted[:0] = due

    def _review_divergences(self) -> None:
        """Play some diverged tapes again, to tell a changed input from one that is never the same."""
        erratic_by_part: defaultdict[PartName | None, list[int]] = defaultdict(list)
        for index in self._sample_diverged_cases():
            first = self.divergences[index]
            taped = self._diverged[index]
            replays = _list_replays(self.pairing.pairs[index], taped, ReplayRole.HEAD)
            if len(replays) < 2:
                self.wanted.append(ReplayRequest(index, taped))
            elif second := replays[1].divergence:
                self.unstable_parts |= first.find_unstable_parts(second)
            elif replays[1].trial:
                erratic_by_part[first.first_part].append(index)
        for part, indices in erratic_by_part.items():
            if len(indices) >= _MIN_ERRATIC_CASES:
                self._send_live(part.name if part and part.kind is PartKind.RESULT else "")

    def _sample_diverged_cases(self) -> list[int]:
        """Return one case for each changed part, then a second for each, and so on."""
        by_part: defaultdict[PartName | None, list[int]] = defaultdict(list)
        for index, divergence in self.divergences.items():
            if divergence.reason is None:
                by_part[divergence.first_part].append(index)
        interleaved = chain.from_iterable(zip_longest(*by_part.values()))
        return [index for index in interleaved if index is not None][:MAX_SECOND_PLAYS]

    def _review_suspects(self) -> None:
        if not self.suspects:
            return
        found = assess_suspects(self.pairing, self.suspects)
        self.wanted += found.wanted
        if found.wanted:
            return
        self.regressed = found.regressed
        self.used_base = found.used_base
        decided = {suspect.pair.index for suspect in (*found.regressed, *found.cleared)}
        in_doubt = {suspect.pair.index for suspect in self.suspects} - decided
        for suspect in found.cleared:
            self.unchanged[suspect.pair.index] = _list_repeats(suspect)
        self.erratic |= in_doubt
        if len(in_doubt) > _MIN_ERRATIC_CASES and not found.regressed:
            self._send_live("")

    def _send_live(self, tool: str) -> None:
        """Stop relying on the tapes of the cases that use this tool, or with no tool on any.

        A fault that strikes one call in ten spares most replays. Live trials of only the cases that it
        happened to strike would be too few to show it.
        """
        for index in list(self.unchanged):
            if not tool or any(tool in get_tape(taped).tools for taped in self._tapes[index]):
                del self.unchanged[index]
                self.erratic.add(index)

    def _review_mended_cases(self) -> None:
        """Against an older baseline, a tape that still fails may hide the undoing of the base's fix."""
        run = self.pairing.run
        if self._is_merge or not (run.base and run.base.is_past_baseline):
            return
        for index in list(self.unchanged):
            pair = self.pairing.pairs[index]
            failing = next((taped for taped in self.confirmed_tapes[index] if not taped.passed), None)
            tally = pair.baseline_tally
            if not failing or not tally or tally.rate > _MAX_RATE_FOR_MENDING or pair.current.known_failure:
                continue
            replays = _list_replays(pair, failing, ReplayRole.BASE)
            if not replays and is_base_available(run):
                self.wanted.append(ReplayRequest(index, failing, ReplayRole.BASE))
                del self.unchanged[index]
            elif any(replay.divergence or (replay.trial and replay.trial.passed) for replay in replays):
                del self.unchanged[index]


def _list_replays(pair: CasePair, taped: Trial, role: ReplayRole) -> Sequence[Replay]:
    tape = get_tape(taped).id
    return [replay for replay in pair.current.replays if replay.tape == tape and replay.role is role]


def _list_repeats(suspect: Suspect) -> list[Trial]:
    replays: Iterable[Replay] = chain(*map(suspect.list_replays, (ReplayRole.HEAD, ReplayRole.BESIDE)))
    return [replay.trial for replay in replays if replay.trial]
