"""Turns a gate's final findings into a `Decision`, with a result for every case, suite and measure."""

from collections.abc import Sequence
from dataclasses import replace

from agentgate.gate.base_policy import allows_report_only, find_base_policy
from agentgate.gate.findings import Findings
from agentgate.gate.measures import (
    COST,
    LATENCY,
    SCORE,
    TOKENS,
    TOOL_CALLS,
    compute_mean_per_call,
    read_scores,
)
from agentgate.gate.pairing import CasePair, RunPairing, count_common_trials
from agentgate.phrase import parse_message, say
from agentgate.records.policy import SuitePolicy
from agentgate.records.run import CaseRecord, Run
from agentgate.records.trial import Trial, tally_trials
from agentgate.records.verdict import (
    CaseChange,
    CaseResult,
    CaseStatus,
    Cause,
    Decision,
    Reason,
    ReuseResult,
    SuiteResult,
    Verdict,
)
from agentgate.stats.baseline_update import is_fixed
from agentgate.stats.intervals import estimate_difference
from agentgate.stats.tally import Tally

_REPORTED_MEASURES = (SCORE, COST, TOKENS, TOOL_CALLS, LATENCY)
# The causes that `gate.block_on_regression: false` turns into notes.
_REGRESSION_CAUSES = (
    Cause.REGRESSION,
    Cause.BROAD_DROP,
    Cause.SCORE_DROP,
    Cause.THIN_BASELINE,
    Cause.CACHED_REPLIES,
)


def build_decision(
    pairing: RunPairing, findings: Findings, *, is_baseline: bool = False, reuse: ReuseResult | None = None
) -> Decision:
    """Assemble the decision. `is_baseline` says that the run measured a baseline and not a change."""
    run = pairing.run
    reasons = [apply_block_on_regression(pairing, reason) for reason in findings.reasons]
    reasons += _list_run_notes(run)
    reasons.sort(key=lambda reason: reason.rank)

    planned = run.fixed_runs or 1
    if is_baseline and pairing.baseline is None:
        planned = count_common_trials(run)

    cases = [_summarize_case(pairing, pair, findings) for pair in pairing.pairs]
    cases += map(_summarize_removed_case, pairing.removed)
    suites = [
        _summarize_suite(suite, pairing.suites[suite.name], planned, findings)
        for suite in run.policy.suites
        if suite.name in pairing.suites
    ]
    means = [compute_mean_per_call(pairing.pairs, measure, planned) for measure in _REPORTED_MEASURES]
    return Decision(
        run=run,
        baseline=pairing.baseline,
        reasons=tuple(reason for reason in reasons if reason.verdict is not Verdict.PASS),
        notes=tuple(reason for reason in reasons if reason.verdict is Verdict.PASS),
        cases=tuple(cases),
        violations=tuple(findings.violations),
        suites=tuple(suites),
        measures=tuple(mean for mean in means if mean),
        sensitivity=findings.sensitivity,
        report_only=run.policy.report_only and (is_baseline or allows_report_only(run, pairing.baseline)),
        reuse=reuse,
        is_baseline=is_baseline,
    )


def apply_block_on_regression(pairing: RunPairing, reason: Reason) -> Reason:
    """Turn a regression into a note, if neither the change's policy nor the base's blocks on one."""
    policies = filter(None, (pairing.run.policy, find_base_policy(pairing.run, pairing.baseline)))
    is_regression = reason.cause in _REGRESSION_CAUSES and reason.verdict is not Verdict.PASS
    if not is_regression or any(policy.block_on_regression for policy in policies):
        return reason
    headline = reason.headline + say(", which is set not to block")
    return replace(reason, verdict=Verdict.PASS, headline=headline)


def _list_run_notes(run: Run) -> list[Reason]:
    notes = list(run.notes)
    if run.kind == "mock":
        notes.insert(0, "These are mock answers: they test the cases, not the agent")
    return [Reason(Verdict.PASS, Cause.CONFIG, parse_message(note)) for note in notes]


def _summarize_case(pairing: RunPairing, pair: CasePair, findings: Findings) -> CaseResult:
    observed = tally_trials(pair.samples or pair.replayed)
    baseline = pair.baseline_tally
    change = findings.changes.get(pair.index, pair.definition_change)
    if change is CaseChange.UNCHANGED and baseline and baseline.failures and observed.passes and pair.samples:
        deterministic = pairing.baseline_is_deterministic or pairing.run.is_deterministic
        if is_fixed(baseline, observed, deterministic=deterministic):
            change = CaseChange.FIXED
    status = findings.statuses.get(pair.index) or _infer_status(pair, observed)
    return CaseResult(pair.current, pair.baseline, change, status, observed, baseline)


def _summarize_removed_case(case: CaseRecord) -> CaseResult:
    baseline = tally_trials(case.completed_trials())
    return CaseResult(case, None, CaseChange.REMOVED, CaseStatus.NOT_RUN, Tally(0, 0), baseline)


def _infer_status(pair: CasePair, observed: Tally) -> CaseStatus:
    """Return the status of a case for which no rule has set one."""
    if not observed.trials:
        return CaseStatus.NOT_RUN
    if not observed.failures:
        return CaseStatus.PASSING
    if pair.baseline and pair.baseline.broken:
        return CaseStatus.BROKEN_ON_MAIN
    baseline = pair.baseline_tally
    if pair.current.known_failure or (baseline and not baseline.passes and not observed.passes):
        return CaseStatus.KNOWN_FAILURE
    if observed.passes or (baseline and baseline.failures):
        return CaseStatus.FLAKY
    return CaseStatus.FAILING


def _summarize_suite(
    suite: SuitePolicy, pairs: list[CasePair], planned: int, findings: Findings
) -> SuiteResult:
    # Known failures are left out of the score, as they are left out of its threshold, unless all cases are.
    scored = [pair for pair in pairs if not pair.current.known_failure] or pairs
    if not all(pair.samples or pair.is_reused for pair in scored):
        return SuiteResult(suite.name, len(pairs), None, None, None, suite.threshold)
    scores = [_average(read_scores(_list_scored_trials(pair, planned, findings), suite)) for pair in scored]

    # The change is measured on the cases and the checks that the baseline also has.
    before = []
    after = []
    for pair, score in zip(scored, scores, strict=True):
        if not (pair.baseline and pair.baseline_tally):
            continue
        if suite.graded:
            before.append(_average(read_scores(pair.baseline.completed_trials(), suite)))
        else:
            before.append(pair.baseline_tally.rate)
        if pair.added_checks and pair.samples:
            score_trial = pair.score_old_checks if suite.graded else pair.passes_old_checks
            after.append(_average([float(score_trial(trial)) for trial in pair.samples[:planned]]))
        else:
            after.append(score)
    baseline_score = _average(before) if before else None
    change = estimate_difference(before, after)
    return SuiteResult(suite.name, len(pairs), _average(scores), baseline_score, change, suite.threshold)


def _list_scored_trials(pair: CasePair, planned: int, findings: Findings) -> Sequence[Trial]:
    """Tapes are no random sample, so a case that replayed unchanged keeps the score of its baseline."""
    if pair.samples:
        return pair.samples[:planned]
    if pair.baseline and pair.index not in findings.changes:
        return pair.baseline.completed_trials()
    return pair.replayed


def _average(values: list[float]) -> float:
    return sum(values) / len(values)
