"""Whether the runner could still complete a trial of a case, so that it is worth asking for one."""

from agentgate.gate.pairing import CasePair
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import BASE_ROLES, COMPLETED_OUTCOMES, Outcome, TrialRole


def has_exhausted_retries(case: CaseRecord, role: TrialRole) -> bool:
    """Return whether asking for another trial on this role's side, base or head, would be pointless.

    That is so if the last trial did not complete, which the runner has already retried, or if any trial
    could not be evaluated.
    """
    on_base = role in BASE_ROLES
    trials = [trial for trial in case.trials if (trial.role in BASE_ROLES) == on_base]
    if not trials:
        return False
    if trials[-1].outcome not in COMPLETED_OUTCOMES:
        return True
    return any(trial.outcome is Outcome.INCOMPLETE for trial in trials)


def can_get_samples(run: Run, pair: CasePair) -> bool:
    """Return whether the runner would still make a trial of this case on the head."""
    return run.stop is None and not has_exhausted_retries(pair.current, TrialRole.SAMPLE)
