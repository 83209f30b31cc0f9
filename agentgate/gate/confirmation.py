"""Confirms a suspicion with fresh trials of the base commit and the head, run side by side.

Every statistical rule blocks through here when the base can be run: pass rates, scores, cost and
escalations alike. The rules share the pairs, and `agentgate.stats.paired` is the test.

The base may clear a change only if it is shown to be the base (see `BaseVersion.doubt`), and to work: it
must answer without crashing, and pass cases that the change passes, in the same suites if there are any.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.gate.retries import has_exhausted_retries
from agentgate.phrase import Phrase, parse_message, say
from agentgate.records.run import Run
from agentgate.records.trial import BASE_ROLES, Outcome, Trial, TrialRole
from agentgate.records.verdict import Cause
from agentgate.stats.paired import PairedStatus, evaluate_pairs, order_evenly

# One test gets at most this many pairs, and this many of one case, unless its caller allows more.
_MAX_PAIRS = 1200
_MAX_PAIRS_PER_CASE = 100
# To show that it works, the base gets this many of the most reliable cases, and this many tries at each.
_CONTROL_CASES = 5
_CONTROL_TRIALS = 2
# The controls come from the suspects' own suites if one of their cases passed this often in the baseline.
_RELIABLE_CONTROL_RATE = 0.8
# Crashes in up to this share of the trials are taken for the agent's own flakiness.
_TOLERATED_CRASH_SHARE = 0.2

Difference = Callable[[CasePair, Trial, Trial], float | None]
"""Given a case, a base trial and a head trial, returns how much worse the head did, from -1 to 1.

Swapping the two trials must negate the result. None leaves the pair out, whichever way round it is given.
"""


class Confirmation(Enum):
    """What the base commit says about a suspicion."""

    CONFIRMED = auto()
    CLEARED = auto()
    """The head is not worse than the base by the effect, so the cause is drift or chance."""
    UNDECIDED = auto()
    """The pairs have run out. The burden of proof is on the block, so this is only a doubt."""
    PENDING = auto()
    """More trials have been asked for. If a cap prevents them, the run is incomplete."""
    NO_BASE = auto()
    """The base cannot be run or trusted, so the stored baseline decides."""


def confirm_on_base(
    pairing: RunPairing,
    findings: Findings,
    pairs: Sequence[CasePair],
    difference: Difference,
    *,
    effect: float,
    alpha: float,
    max_pairs: int | None = None,
) -> Confirmation:
    """Test whether the head is worse than the base on these cases together, and ask for the pairs needed.

    `effect` is the smallest mean difference that must be caught. Two commits that are the same agent are
    `CONFIRMED` with a probability of at most `alpha`.
    """
    run = pairing.run
    if run.base is None or run.base.doubt:
        return Confirmation.NO_BASE
    trials = [list_paired_trials(pair) for pair in pairs]
    done = [len(paired) for paired in trials]
    # Another question may have given a few of these cases many pairs, which must not speak for the rest.
    depth = min(done) + 1
    trials = [paired[:depth] for paired in trials]
    differences = [
        value
        for pair, paired in zip(pairs, trials, strict=True)
        for base, head in paired
        if (value := difference(pair, base, head)) is not None
    ]
    result = evaluate_pairs(differences, effect=effect, alpha=alpha)
    if result.status is PairedStatus.WORSE:
        return Confirmation.CONFIRMED

    limit = max_pairs or min(_MAX_PAIRS, _MAX_PAIRS_PER_CASE * len(pairs))
    batch = min(result.wanted, limit - sum(map(len, trials)))
    if batch > 0:
        return _request_pairs(run, findings, pairs, _spread_batch(done, batch))
    if mostly_crashes(list_trials(pairs, TrialRole.BASE)):
        return Confirmation.NO_BASE
    if not _has_base_passed(pairs):
        peers = _select_peers(pairing, pairs)
        if not _has_base_passed(peers):
            return _request_controls(run, findings, peers)
    if result.status is PairedStatus.NOT_WORSE:
        return Confirmation.CLEARED
    return Confirmation.UNDECIDED


def is_base_available(run: Run) -> bool:
    """Return whether the base can be asked, as far as is known."""
    return run.base is not None and not run.base.problem and not run.base.doubt


def note_stored_baseline_decided(run: Run, findings: Findings) -> None:
    """Say, once, that a block rests on the stored baseline alone, and why."""
    headline = _explain_missing_base(run)
    if not any(reason.headline == headline for reason in findings.reasons):
        findings.add_note(Cause.BASELINE, headline)


def list_trials(pairs: Iterable[CasePair], role: TrialRole) -> list[Trial]:
    return [trial for pair in pairs for trial in pair.current.completed_trials(role)]


def mostly_crashes(trials: Sequence[Trial]) -> bool:
    """Return whether many of the trials crashed, and more than gave a wrong answer."""
    outcomes = [trial.outcome for trial in trials]
    tolerated = max(outcomes.count(Outcome.FAILED), _TOLERATED_CRASH_SHARE * len(outcomes))
    return outcomes.count(Outcome.CRASHED) > tolerated


def request_on_base(run: Run, findings: Findings, wanted: Sequence[tuple[CasePair, TrialRole, int]]) -> bool:
    """Ask for trials that need the base, if all of them can be had. Return whether they were asked for.

    Trials that only a cap prevents are still asked for, which leaves the run incomplete.
    """
    if not wanted or not is_base_available(run):
        return False
    is_capped = run.stop is not None and run.stop.outcome is Outcome.INCOMPLETE
    is_down = any(has_exhausted_retries(pair.current, role) for pair, role, _ in wanted)
    if (run.stop or is_down) and not is_capped:
        return False
    for pair, role, count in wanted:
        findings.request_trials(pair, count, role)
    return True


def list_paired_trials(pair: CasePair) -> list[tuple[Trial, Trial]]:
    """Return each completed trial of the base, with the trial of the head that ran beside it."""
    case = pair.current
    return list(
        zip(case.completed_trials(TrialRole.BASE), case.completed_trials(TrialRole.BESIDE), strict=False)
    )


def _spread_batch(done: Sequence[int], batch: int) -> dict[int, int]:
    """Return how many pairs each case should have after the batch, which goes to those with the fewest."""
    order = order_evenly(len(done))
    targets: dict[int, int] = {}
    level = min(done)
    while batch:
        level += 1
        for position in [position for position in order if done[position] < level][:batch]:
            targets[position] = level
            batch -= 1
    return targets


def _request_pairs(
    run: Run, findings: Findings, pairs: Sequence[CasePair], targets: dict[int, int]
) -> Confirmation:
    wanted = [
        (pairs[position], role, missing)
        for position, target in targets.items()
        for role in (TrialRole.BASE, TrialRole.BESIDE)
        if (missing := target - len(pairs[position].current.completed_trials(role))) > 0
    ]
    if request_on_base(run, findings, wanted):
        return Confirmation.PENDING
    return Confirmation.NO_BASE


def _has_base_passed(pairs: Iterable[CasePair]) -> bool:
    return any(trial.passed and trial.role in BASE_ROLES for pair in pairs for trial in pair.current.trials)


def _select_peers(pairing: RunPairing, pairs: Sequence[CasePair]) -> Sequence[CasePair]:
    """Return the cases on which the base can show that it works. One suite's agent may lack a file there."""
    suites = dict.fromkeys(pair.current.suite for pair in pairs)
    peers = [pair for suite in suites for pair in pairing.suites[suite]]
    if any(pair.passes_on_head and _get_baseline_rate(pair) >= _RELIABLE_CONTROL_RATE for pair in peers):
        return peers
    return pairing.pairs


def _get_baseline_rate(pair: CasePair) -> float:
    return pair.baseline_tally.rate if pair.baseline_tally and pair.baseline_tally.trials else 0.0


def _request_controls(run: Run, findings: Findings, peers: Sequence[CasePair]) -> Confirmation:
    """Ask the base for reliable cases that the head passes, to see whether its checkout works at all."""
    passing = [pair for pair in peers if pair.baseline_tally and pair.passes_on_head]
    controls = sorted(passing, key=_get_baseline_rate, reverse=True)[:_CONTROL_CASES]
    wanted = [
        (pair, TrialRole.CONTROL, 1)
        for pair in controls
        if pair.tally_role(TrialRole.CONTROL).trials < _CONTROL_TRIALS
    ]
    if request_on_base(run, findings, wanted):
        return Confirmation.PENDING
    return Confirmation.NO_BASE


def _explain_missing_base(run: Run) -> Phrase:
    if run.base is None:
        return say("The base commit was not run, so the stored baseline decided")
    problem = run.base.problem or run.base.doubt or (run.stop and run.stop.reason)
    if not problem and any(
        trial.role in BASE_ROLES and trial.outcome is Outcome.OUTAGE for trial in run.trials()
    ):
        problem = "it did not answer"
    if not problem:
        return say("The base commit does not work in a fresh checkout, so it cleared nothing")
    return say("The base commit could not give a second opinion: ") + parse_message(problem)
