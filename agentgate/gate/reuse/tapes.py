"""Chooses a case's tapes: those worth keeping in a baseline, and those that a run may rely on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from agentgate import canonical
from agentgate.gate.base_policy import find_base_policy
from agentgate.records.policy import ReusePolicy
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import ContractResult, KeptTape, Trial, tally_trials

# Once every known path is covered, tapes with other replies are added up to this number.
_MIN_TAPES = 3
# A case that passes this often needs a passing tape, since a failing one cannot show that it broke.
_MIN_RATE_FOR_PASSING_TAPE = 0.25
# A case's replays may together take as long as one live trial, or this long if that is more.
_MIN_REPLAY_BUDGET_MS = 2000.0
# A path that this share of the trials took is kept however slow its tools are.
_USUAL_SHARE = 0.25
_FAILED = ("failed",)
# The clocks of two machines may disagree by this much.
_CLOCK_SKEW = timedelta(hours=1)


def find_tape_lifetime(run: Run, baseline: Run) -> timedelta | None:
    """Return how old the baseline's tapes may be, or None if the run must not rely on tapes at all.

    A change cannot widen reuse for itself: with a new host or other masks, all of it runs live.
    """
    policies = [run.policy, baseline.policy, find_base_policy(run, baseline)]
    own, *others = (policy.reuse for policy in policies if policy)
    if run.kind != "live" or baseline.kind != "live" or run.skips_tapes or run.fixed_runs or not own.enabled:
        return None
    if not all(it.enabled and it.masks == own.masks and set(own.hosts) <= set(it.hosts) for it in others):
        return None
    return timedelta(days=min(policy.days for policy in (own, *others)))


def get_tape(trial: Trial) -> KeptTape:
    assert trial.tape is not None
    return trial.tape


def select_fresh(taped: Iterable[Trial], run: Run, lifetime: timedelta) -> list[Trial]:
    """Return the trials that have a tape which had not expired when the run started."""
    return [trial for trial in taped if trial.tape and _is_fresh(trial.tape.made, run.started, lifetime)]


def select_playable(case: CaseRecord, run: Run, lifetime: timedelta) -> list[Trial]:
    """Return a baseline case's fresh tapes, or none if they cannot stand in for a live trial."""
    fresh = select_fresh(case.tapes, run, lifetime)
    if lacks_passing_tape(case, fresh):
        return []
    if len(fresh) < len(case.tapes) and list_coverage(fresh) != list_coverage(
        it for it in case.tapes if it.tape
    ):
        return []
    return fresh


def lacks_passing_tape(case: CaseRecord, taped: Sequence[Trial]) -> bool:
    """Return whether a case that often passes has only tapes of failures."""
    if any(trial.passed for trial in taped):
        return False
    tally = tally_trials(case.completed_trials())
    return tally.passes > 0 and tally.rate >= _MIN_RATE_FOR_PASSING_TAPE


def list_coverage(taped: Iterable[Trial]) -> set[tuple[str, ...]]:
    """Return what the tapes visit between them: each tool, each set of prompts, and each outcome.

    A visit on the way to a pass counts a second time, since only there can a break be seen.
    """
    coverage: set[tuple[str, ...]] = set()
    for trial in taped:
        tape = get_tape(trial)
        visits = [("setup", tape.setup), *(("tool", name) for name in tape.tools)]
        coverage.update(visits)
        coverage.update([("passed", *visit) for visit in visits] if trial.passed else [_FAILED])
    return coverage


def choose_tapes(taped: Sequence[Trial], policy: ReusePolicy) -> list[Trial]:
    """Return the tapes to keep, of some that are given oldest first, in the order in which to play them.

    This is a greedy set cover, so a path that one trial in ten took is kept too. A passing tape comes first.
    Tools really run in a replay, so the choice is bounded by their time. The usual paths come first
    and are exempt from that, because those are what a live trial would visit.
    """
    candidates = list(reversed(taped))
    budget_ms = max([_MIN_REPLAY_BUDGET_MS, *(trial.usage.latency_ms or 0 for trial in taped)])
    visits = Counter(visit for trial in taped for visit in list_coverage([trial]))
    usual = {visit for visit, count in visits.items() if count >= _USUAL_SHARE * len(taped)} - {_FAILED}
    chosen: list[Trial] = []
    while candidates and len(chosen) < policy.trials:
        best = _choose_next(candidates, chosen, visits)
        if best is None:
            break
        chosen.append(best)
        budget_ms -= estimate_replay_ms(best)
        usual -= list_coverage([best])
        candidates = [
            trial
            for trial in candidates
            if get_tape(trial).id != get_tape(best).id
            if estimate_replay_ms(trial) <= budget_ms or usual & list_coverage([trial])
        ]
    return chosen


def list_new_violations(taped: Trial, replayed: Trial) -> list[ContractResult]:
    """Return the replay's violations of contracts that the taped trial did not commit in the same way."""
    known = {digest for result in taped.contracts for digest in _digest_violations(result)}
    return [result for result in replayed.contracts if not known.issuperset(_digest_violations(result))]


def _choose_next(
    candidates: Sequence[Trial], chosen: Sequence[Trial], visits: Counter[tuple[str, ...]]
) -> Trial | None:
    """Return the candidate that adds most, the first of equals, or None if none is worth its replays."""
    covered = list_coverage(chosen)

    def count_added_visits(trial: Trial) -> int:
        return sum(visits[visit] for visit in list_coverage([trial]) - covered)

    if not chosen:
        return max(candidates, key=lambda trial: (trial.passed, count_added_visits(trial)))
    best = max(candidates, key=count_added_visits)
    if count_added_visits(best):
        return best
    if len(chosen) >= _MIN_TAPES:
        return None
    replies = {trial.reply_id for trial in chosen}
    others = [trial for trial in candidates if trial.reply_id not in replies]
    return max(others, key=lambda trial: trial.passed, default=None)


def estimate_replay_ms(trial: Trial) -> float:
    """Return the time that a trial spent on anything but waiting for models."""
    return max(0.0, (trial.usage.latency_ms or 0) - get_tape(trial).waited_ms)


def _is_fresh(made: str, now: str, lifetime: timedelta) -> bool:
    try:
        age = datetime.fromisoformat(now) - datetime.fromisoformat(made)
    except (ValueError, TypeError):
        return False
    return -_CLOCK_SKEW <= age < lifetime


def _digest_violations(result: ContractResult) -> list[str]:
    return [
        canonical.digest([result.contract, it.assertion, it.failure and it.failure.subject, it.observed])
        for it in result.observations
        if it.held is False
    ]
