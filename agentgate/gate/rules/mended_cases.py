"""The rule for a baseline that is older than the base commit, where a case may have been mended since.

A case that failed in such a baseline, and fails now, is run on the base. If it is clearly mended there, the
change is compared with those trials instead. They can only count against the change, so the base need not
be proved first.
"""

from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids
from agentgate.gate.retries import has_exhausted_retries
from agentgate.phrase import say
from agentgate.records.trial import Outcome, TrialRole, tally_trials
from agentgate.records.verdict import Cause
from agentgate.stats.e_values import FULL_BASELINE_TRIALS
from agentgate.stats.tally import Tally

# A case that passed more often than this in the baseline is caught by the regression test if it breaks.
_MAX_BASELINE_RATE = 0.7
# With more failures than this on the base, a case that passed at times may be as flaky as it ever was.
_MAX_FAILURES_IF_FLAKY = 1


def assess_mended_cases(pairing: RunPairing, findings: Findings) -> bool:
    """Replace the baseline tallies of mended cases, or ask for trials. Return whether a tally changed."""
    run = pairing.run
    if run.base is None or not run.base.is_past_baseline:
        return False
    needed = 1 if run.is_deterministic else FULL_BASELINE_TRIALS
    has_changed = False
    mended = []
    unknown = []
    for pair in pairing.pairs:
        before = _tally_failing_baseline(pair)
        if before is None:
            continue
        on_base = pair.tally_role(TrialRole.RECHECK)
        if _is_still_failing(before, on_base):
            continue
        if on_base.trials >= needed:
            mended.append(pair)
            has_changed |= pair.baseline_tally != on_base
            pair.baseline_tally = on_base
        elif _can_ask_base(pairing, pair):
            findings.request_trials(
                pair, min(max(on_base.trials, 1), needed - on_base.trials), TrialRole.RECHECK
            )
        else:
            unknown.append(pair)
    if mended:
        findings.add_note(
            Cause.BASELINE, say("Mended on the base since the baseline: ") + list_case_ids(mended)
        )
    if unknown:
        text = "The baseline is older than the base, which could not be asked whether it still fails "
        findings.add_note(Cause.BASELINE, say(text) + list_case_ids(unknown))
    return has_changed


def _tally_failing_baseline(pair: CasePair) -> Tally | None:
    """Return the stored tally of a case that fails now and often failed then, and None for any other."""
    if pair.baseline is None or pair.current.known_failure or all(map(pair.passes_old_checks, pair.samples)):
        return None
    before = tally_trials(pair.baseline.completed_trials())
    return before if before.rate <= _MAX_BASELINE_RATE else None


def _is_still_failing(before: Tally, on_base: Tally) -> bool:
    if on_base.failures > on_base.passes:
        return True
    return bool(before.passes) and on_base.failures > _MAX_FAILURES_IF_FLAKY


def _can_ask_base(pairing: RunPairing, pair: CasePair) -> bool:
    """Trials that a cap prevents are still asked for, which leaves the run incomplete."""
    run = pairing.run
    if run.base is None or run.base.problem or has_exhausted_retries(pair.current, TrialRole.RECHECK):
        return False
    return run.stop is None or run.stop.outcome is Outcome.INCOMPLETE
