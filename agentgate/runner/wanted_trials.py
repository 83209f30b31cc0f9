"""Reads the trials that the gate wants: which of them can be run, in what order, and with what care."""

from collections.abc import Iterator, Mapping

from agentgate.checks.judging.cache import is_clear_pass
from agentgate.gate.retries import has_exhausted_retries
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Outcome, TrialRole

TrialKey = tuple[int, TrialRole]
"""A case's position in the run, and why a trial of it is wanted."""
WantedTrials = Mapping[TrialKey, int]


def select_possible(wanted: WantedTrials, run: Run, *, is_first_round: bool) -> WantedTrials:
    """Leave out the trials that cannot be run, or that `--runs` does not allow."""
    if run.stop:
        return {}
    possible: dict[TrialKey, int] = {}
    for (index, role), count in wanted.items():
        case = run.cases[index]
        if run.fixed_runs:
            count = min(count, run.fixed_runs - len(case.completed_trials()))
            if count <= 0:
                continue
        # Before the first round, any outages are those of a resumed run, and say nothing about now.
        is_down = not is_first_round and has_exhausted_retries(case, role)
        if role is not TrialRole.RETRY and not is_down:
            possible[index, role] = count
    return possible


def has_doubtful_judgement(case: CaseRecord) -> bool:
    """One slip of a judge must not make a case a known failure, nor one lucky score a reliable one."""
    return not all(is_clear_pass(result) for trial in case.trials for result in trial.opinions)


def has_just_crashed(case: CaseRecord) -> bool:
    return bool(case.trials) and case.trials[-1].outcome is Outcome.CRASHED


def interleave_trials(wanted: WantedTrials) -> Iterator[TrialKey]:
    """Yield one trial of each, then a second of each: repeats are spread out, and head and base alternate."""
    remaining = sorted(wanted)
    done = 0
    while remaining:
        yield from remaining
        done += 1
        remaining = [key for key in remaining if wanted[key] > done]
