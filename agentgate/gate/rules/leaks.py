"""The rule for state that leaks from one case into the next in a long-lived worker.

Such a case fails once and passes when it is run again by itself, so it looks flaky. If it had never failed in
the baseline, it is run again after the cases that came before it in its worker. A flaky case passes then too.
"""

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_indices
from agentgate.phrase import list_names, pluralize, say
from agentgate.records.trial import TrialRole
from agentgate.records.verdict import CaseChange, CaseStatus, Cause, Reason, Verdict

# With a flat prior on its pass rate, a case with 10 passes in the baseline fails once, passes once, and then
# fails this often in a row with a probability of about 1 in 1,500,000.
_FAILURES_IN_A_ROW = 10
_OTHER_EXPLANATIONS = (Cause.REGRESSION, Cause.BROAD_DROP, Cause.DRIFT, Cause.BASE_FAILS_TOO)


def assess_leaks(pairing: RunPairing, findings: Findings) -> None:
    """Apply the rule, once the other rules have all their trials and have not explained the failures."""
    if findings.wanted or pairing.run.fixed_runs or findings.has_cause(*_OTHER_EXPLANATIONS):
        return
    leaking = []
    undecided = []
    for pair in pairing.pairs:
        if not _is_suspect(pair):
            continue
        in_order = pair.tally_role(TrialRole.IN_ORDER)
        if in_order.passes:
            continue
        if in_order.trials >= _FAILURES_IN_A_ROW:
            leaking.append(pair)
        else:
            undecided.append(pair)
    if not leaking:
        for pair in undecided:
            findings.request_trials(pair, 1, TrialRole.IN_ORDER)
        return
    findings.set_status(leaking, CaseStatus.BLOCKING, CaseChange.REGRESSED)
    headline = say(f"{pluralize(len(leaking), 'case fails', 'cases fail')} after other cases in one worker")
    details = tuple(
        say("{} fails after ", pair.current.id) + list_names(name for _, name in pair.current.ran_after[::-1])
        for pair in leaking[:3]
    )
    advice = say("Look for state that outlives a call, such as a global or a default argument.")
    findings.reasons.append(
        Reason(Verdict.FAIL, Cause.REGRESSION, headline, details, cases=list_indices(leaking), advice=advice)
    )


def _is_suspect(pair: CasePair) -> bool:
    if not pair.current.ran_after or pair.current.known_failure or not pair.samples:
        return False
    was_reliable = pair.baseline_tally is not None and not pair.baseline_tally.failures
    first, *repeats = map(pair.passes_old_checks, pair.samples)
    return was_reliable and not first and any(repeats)
