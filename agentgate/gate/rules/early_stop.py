"""The rule that blocks a dead agent before every case is paid for.

A few reliable cases run first. If one of them passes, the run goes on as usual. If none does, and the base
commit passes them, the run stops there. Such a run lists the cases that it left out, and is never a pass.
"""

from agentgate.gate.base_policy import find_base_policy
from agentgate.gate.confirmation import (
    Confirmation,
    confirm_on_base,
    list_trials,
    note_stored_baseline_decided,
)
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import CasePair, RunPairing, list_case_ids, list_indices
from agentgate.gate.retries import can_get_samples
from agentgate.gate.rules.base_commit import compare_outcomes
from agentgate.gate.rules.unseen_results import may_have_always_failed
from agentgate.phrase import say
from agentgate.records.trial import Outcome, TrialRole
from agentgate.records.verdict import CaseChange, CaseStatus, Cause, Reason, Verdict
from agentgate.stats.error_budget import REGRESSION_SHARE

# A smaller run is cheap enough to finish, and then says more.
_MIN_CASES = 30
_FIRST_CASES = 6
# Each is the best of this many neighbours, since all the other cases wait for it.
_CANDIDATES = 3
# Each of them passed at least this often in the baseline, in at least this many trials.
_MIN_PASS_RATE = 0.9
_MIN_BASELINE_TRIALS = 3
# Without a base, each must fail this often. Even coin flips do that only once in 260,000 runs.
_FAILURES_WITHOUT_BASE = 3
# The base must pass this much more often than the head, within this many pairs.
_EFFECT = 0.6
_MAX_PAIRS = 20


class EarlyStopRule:
    """Holds a run's other trials back until one of its first cases has passed."""

    def __init__(self, pairing: RunPairing) -> None:
        self._pairing = pairing
        self._first_cases: list[CasePair] | None = None

    def assess(self, findings: Findings) -> bool:
        """Return whether the other cases must wait, or will not be run at all."""
        if self._first_cases is None:
            self._first_cases = _select_first_cases(self._pairing)
        pairs = self._first_cases
        if not pairs or not self._are_all_failing(pairs):
            return False
        if not all(pair.samples for pair in pairs):
            return self._request_trials(pairs, 1, findings)

        alpha = self._pairing.false_block_rate * REGRESSION_SHARE
        answer = confirm_on_base(
            self._pairing,
            findings,
            pairs,
            compare_outcomes,
            effect=_EFFECT,
            alpha=alpha,
            max_pairs=_MAX_PAIRS,
        )
        if answer is Confirmation.PENDING:
            return not self._pairing.run.stop
        if answer is Confirmation.NO_BASE and not list_trials(pairs, TrialRole.BASE):
            if any(len(pair.samples) < _FAILURES_WITHOUT_BASE for pair in pairs):
                return self._request_trials(pairs, _FAILURES_WITHOUT_BASE, findings)
            if any(map(may_have_always_failed, pairs)):
                return False
            note_stored_baseline_decided(self._pairing.run, findings)
        elif answer is not Confirmation.CONFIRMED:
            return False
        self._report(pairs, findings)
        return True

    def _are_all_failing(self, pairs: list[CasePair]) -> bool:
        """Return whether these cases have only failed, and no other case has been run yet."""
        if any(pair.passes_old_checks(trial) for pair in pairs for trial in pair.current.head_trials()):
            return False
        first = set(list_indices(pairs))
        return not any(pair.current.trials for pair in self._pairing.pairs if pair.index not in first)

    def _request_trials(self, pairs: list[CasePair], trials: int, findings: Findings) -> bool:
        unfinished = [pair for pair in pairs if len(pair.samples) < trials]
        if not all(can_get_samples(self._pairing.run, pair) for pair in unfinished):
            return False
        for pair in unfinished:
            findings.request_trials(pair, trials - len(pair.samples))
        return True

    def _report(self, pairs: list[CasePair], findings: Findings) -> None:
        findings.set_status(pairs, CaseStatus.BLOCKING, CaseChange.REGRESSED)
        text = f"the first {len(pairs)} cases, all of them reliable, regressed"
        if all(trial.outcome is Outcome.CRASHED for pair in pairs for trial in pair.samples):
            text += ", by crashing"
        # Accepting a broad drop would waive whole suites, of which only these cases were seen.
        findings.reasons.append(Reason(Verdict.FAIL, Cause.REGRESSION, say(text), cases=list_indices(pairs)))
        left_out = [pair for pair in self._pairing.pairs if not pair.samples and not pair.is_reused]
        findings.reasons.append(
            Reason(
                Verdict.INCOMPLETE,
                Cause.STOPPED_EARLY,
                say(f"stopped early, so {len(left_out):,} cases were not run"),
                (list_case_ids(left_out),),
                advice=say("To run them too, re-run the job, or add {} to the command.", "--resume"),
            )
        )


def _select_first_cases(pairing: RunPairing) -> list[CasePair]:
    """Return reliable cases from all over the run, or none if the run must not stop early."""
    run = pairing.run
    live = [pair for pair in pairing.pairs if not pair.is_reused]
    if len(live) < _MIN_CASES or run.is_deterministic or run.fixed_runs or run.rules_version < 3:
        return []
    policies = filter(None, (run.policy, find_base_policy(run, pairing.baseline)))
    if any(policy.report_only or not policy.block_on_regression for policy in policies):
        return []
    reliable = [pair for pair in live if _is_reliable(pair)]
    if len(reliable) < _FIRST_CASES:
        return []
    first_cases = []
    for number in range(_FIRST_CASES):
        stretch = reliable[
            number * len(reliable) // _FIRST_CASES : (number + 1) * len(reliable) // _FIRST_CASES
        ]
        first_cases.append(min(stretch[:_CANDIDATES], key=_rank_candidate))
    return first_cases


def _is_reliable(pair: CasePair) -> bool:
    tally = pair.baseline_tally
    if tally is None or pair.current.known_failure or tally.trials < _MIN_BASELINE_TRIALS:
        return False
    return tally.rate >= _MIN_PASS_RATE


def _rank_candidate(pair: CasePair) -> tuple[int, float]:
    """Prefer a case that never failed, and then a fast one."""
    assert pair.baseline and pair.baseline_tally
    return pair.baseline_tally.failures, pair.baseline.trials[-1].usage.latency_ms or 0.0
