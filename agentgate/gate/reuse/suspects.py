"""Decides whether the change is to blame where a tape of a pass played to its end and failed.

The model said the same, so the cause is the code after it, or else a tool or a check that is flaky. The tape
is played again to the head and the base side by side, which costs no model call, and the paired test decides.
Without a base, the head must fail more often in a row than the case's baseline could explain.
Under `replay.masks` nothing is confirmed here, and live trials decide.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentgate.gate.confirmation import is_base_available
from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.gate.reuse.tapes import get_tape
from agentgate.record import record
from agentgate.records.replay import Replay, ReplayRequest, ReplayRole
from agentgate.records.trial import COMPLETED_OUTCOMES, Trial
from agentgate.stats.error_budget import REPLAYS_SHARE
from agentgate.stats.paired import PairedStatus, evaluate_pairs

# Up to this many suspects are dismissed if each passes this many further replays.
_MAX_DISMISSED = 2
_FIRST_REPEATS = 3
# The smallest rises in the share of failing replays that are looked for: in all suspects, and in one.
_POOLED_EFFECT = 0.15
_SINGLE_EFFECT = 0.5
# A test gets at most this many pairs, or this many for each of its suspects if that is more.
_MAX_PAIRS = 60
_MAX_PAIRS_PER_SUSPECT = 6
# Without a base, the bounds on the failures in a row that confirm a suspect.
_MIN_FAILURES = 10
_MAX_FAILURES = 50


@record
class Suspect:
    """A case, and one of its tapes that passed live and failed in a replay."""

    pair: CasePair
    taped: Trial
    failed: Trial

    def list_replays(self, role: ReplayRole) -> list[Replay]:
        """Return the tape's replays in a role, without the one that raised the suspicion."""
        tape = get_tape(self.taped).id
        replays = [it for it in self.pair.current.replays if it.tape == tape and it.role is role]
        return replays[1:] if role is ReplayRole.HEAD else replays

    def list_results(self, role: ReplayRole) -> list[bool | None]:
        """Return whether each of those replays passed, with None for one that says nothing."""
        return [
            self.pair.passes_old_checks(it.trial)
            if it.trial and it.trial.outcome in COMPLETED_OUTCOMES
            else None
            for it in self.list_replays(role)
        ]

    def list_differences(self) -> list[float]:
        """Return 1 for each pair in which only the base passed, -1 for the reverse, and 0 for a tie."""
        pairs = zip(self.list_results(ReplayRole.BASE), self.list_results(ReplayRole.BESIDE), strict=False)
        return [float(base) - float(head) for base, head in pairs if base is not None and head is not None]

    def request(self, role: ReplayRole) -> ReplayRequest:
        # The tape was chosen for its pass. If a judge saw other words now, both sides must face it afresh.
        taped_keys = {result.key for result in self.taped.opinions}
        uncached = any(result.key not in taped_keys for result in self.failed.opinions)
        return ReplayRequest(self.pair.index, self.taped, role, uncached)


@dataclass(slots=True)
class SuspectFindings:
    """What became of the suspects. One that is in neither list is still open, or else in doubt."""

    wanted: list[ReplayRequest] = field(default_factory=list)
    regressed: list[Suspect] = field(default_factory=list)
    cleared: list[Suspect] = field(default_factory=list)
    used_base: bool = False


def assess_suspects(pairing: RunPairing, suspects: Sequence[Suspect]) -> SuspectFindings:
    alpha = pairing.false_block_rate * REPLAYS_SHARE
    if len(suspects) <= _MAX_DISMISSED:
        if wanted := _request_repeats(suspects, _FIRST_REPEATS):
            return SuspectFindings(wanted)
        if all(all(suspect.list_results(ReplayRole.HEAD)) for suspect in suspects):
            return SuspectFindings(cleared=list(suspects))
    if pairing.run.policy.reuse.masks:
        # A taped reply may answer another day's date or another id, and fail for that alone.
        return SuspectFindings()
    base_replays = [replay for suspect in suspects for replay in suspect.list_replays(ReplayRole.BASE)]
    if not base_replays or any(replay.trial or replay.divergence for replay in base_replays):
        findings = _compare_with_base(suspects, alpha)
        # What the base has already decided stands, even if it stopped answering later in the run.
        is_decided = not findings.wanted and bool(findings.regressed or findings.cleared)
        if is_decided or is_base_available(pairing.run):
            return findings
    return _compare_with_baseline(suspects, alpha)


def _compare_with_base(suspects: Sequence[Suspect], alpha: float) -> SuspectFindings:
    """Test the suspects together, and then each that looks worse, since flaky ones could hide it."""
    findings = SuspectFindings(used_base=True)
    usable = [
        suspect
        for suspect in suspects
        if None not in (*suspect.list_results(ReplayRole.BASE), *suspect.list_results(ReplayRole.BESIDE))
    ]
    if not usable:
        return findings
    pooled = _test_pairs(usable, _POOLED_EFFECT, alpha / 2, findings)
    looking_worse = [suspect for suspect in usable if sum(suspect.list_differences()) > 0]
    if pooled is PairedStatus.WORSE:
        findings.regressed = looking_worse
    if pooled is PairedStatus.WORSE or findings.wanted:
        return findings
    for suspect in usable:
        status: PairedStatus = pooled
        if suspect in looking_worse:
            status = _test_pairs([suspect], _SINGLE_EFFECT, alpha / 2 / len(suspects), findings)
        if status is PairedStatus.WORSE:
            findings.regressed.append(suspect)
        elif status is pooled is PairedStatus.NOT_WORSE and _mostly_passes(suspect):
            findings.cleared.append(suspect)
    return findings


def _test_pairs(
    suspects: Sequence[Suspect], effect: float, alpha: float, findings: SuspectFindings
) -> PairedStatus:
    differences = [value for suspect in suspects for value in suspect.list_differences()]
    result = evaluate_pairs(differences, effect=effect, alpha=alpha)
    remaining = max(_MAX_PAIRS, _MAX_PAIRS_PER_SUSPECT * len(suspects)) - len(differences)
    for _ in range(math.ceil(min(result.wanted, remaining) / len(suspects))):
        for suspect in suspects:
            findings.wanted += [suspect.request(ReplayRole.BASE), suspect.request(ReplayRole.BESIDE)]
    return result.status


def _mostly_passes(suspect: Suspect) -> bool:
    """Where both sides mostly fail, the base may be broken too, and must not clear the change."""
    results = suspect.list_results(ReplayRole.BESIDE)
    return 2 * results.count(True) > len(results)


def _compare_with_baseline(suspects: Sequence[Suspect], alpha: float) -> SuspectFindings:
    """One suspect that is confirmed in depth speaks for the others that have only failed."""
    if wanted := _request_repeats(suspects, _FIRST_REPEATS):
        return SuspectFindings(wanted)
    only_failed = [it for it in suspects if set(it.list_results(ReplayRole.HEAD)) == {False}]
    needed = [_count_failures_needed(suspect.pair, alpha / len(suspects)) for suspect in only_failed]
    if not needed or min(needed) > _MAX_FAILURES:
        return SuspectFindings()
    if wanted := _request_repeats([only_failed[needed.index(min(needed))]], min(needed)):
        return SuspectFindings(wanted)
    return SuspectFindings(regressed=only_failed)


def _count_failures_needed(pair: CasePair, alpha: float) -> int:
    """A flaky step after the model can fail no more often than the whole case does."""
    assert pair.baseline_tally is not None
    cautious_rate = max(pair.baseline_tally.passes, 1) / (pair.baseline_tally.trials + 2)
    return max(_MIN_FAILURES, math.ceil(math.log(alpha) / math.log1p(-cautious_rate)))


def _request_repeats(suspects: Sequence[Suspect], total: int) -> list[ReplayRequest]:
    return [
        suspect.request(ReplayRole.HEAD)
        for suspect in suspects
        for _ in range(total - len(suspect.list_replays(ReplayRole.HEAD)))
    ]
