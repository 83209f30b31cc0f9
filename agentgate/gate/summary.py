"""From the last round's findings to a decision: a line for every case, suite and measure."""

from dataclasses import replace
from functools import partial

from agentgate.gate import measures
from agentgate.gate.base_policy import find_base_policy, may_only_report
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import Pair, Pairing
from agentgate.phrase import parse_message, say
from agentgate.records.policy import SuitePolicy
from agentgate.records.run import Run
from agentgate.records.trial import tally_trials
from agentgate.records.verdict import (
    CaseChange,
    CaseResult,
    CaseStatus,
    Cause,
    Decision,
    Reason,
    SuiteResult,
    Verdict,
)
from agentgate.stats.baseline_update import improved
from agentgate.stats.intervals import estimate_difference
from agentgate.stats.tally import Tally

_GAUGES = (measures.SCORE, measures.COST, measures.TOKENS, measures.TOOL_CALLS, measures.LATENCY)
_REGRESSIONS = (Cause.REGRESSION, Cause.BROAD_DROP, Cause.SCORE_DROP, Cause.THIN_BASELINE)


def summarise(pairing: Pairing, findings: Findings, *, is_baseline: bool = False) -> Decision:
    run, baseline = pairing.run, pairing.baseline
    reasons = sorted(
        [*map(partial(_as_the_policy_has_it, pairing), findings.reasons), *_about(run)],
        key=lambda reason: reason.rank,
    )
    # A first baseline runs every case equally often, so all its trials are planned ones.
    planned = None if is_baseline and baseline is None else run.fixed_runs or 1
    removed = (
        CaseResult(
            case,
            None,
            CaseChange.REMOVED,
            CaseStatus.NOT_RUN,
            Tally(0, 0),
            tally_trials(case.completed_trials()),
        )
        for case in pairing.removed
    )
    return Decision(
        run=run,
        baseline=baseline,
        reasons=tuple(reason for reason in reasons if reason.verdict is not Verdict.PASS),
        notes=tuple(reason for reason in reasons if reason.verdict is Verdict.PASS),
        cases=(*(_case(pairing, pair, findings) for pair in pairing.pairs), *removed),
        violations=tuple(findings.violations),
        suites=tuple(
            _suite(suite, pairing.suites[suite.name], planned)
            for suite in run.policy.suites
            if suite.name in pairing.suites
        ),
        measures=tuple(
            found for gauge in _GAUGES if (found := measures.measure(pairing.pairs, gauge, planned))
        ),
        sensitivity=findings.sensitivity,
        report_only=run.policy.report_only and (is_baseline or may_only_report(run, baseline)),
        is_baseline=is_baseline,
    )


def _as_the_policy_has_it(pairing: Pairing, reason: Reason) -> Reason:
    policies = filter(None, (pairing.run.policy, find_base_policy(pairing.run, pairing.baseline)))
    if reason.cause not in _REGRESSIONS or any(policy.block_on_regression for policy in policies):
        return reason
    return replace(
        reason, verdict=Verdict.PASS, headline=reason.headline + say(", which is set not to block")
    )


def _about(run: Run) -> list[Reason]:
    mock = ["These are mock answers: they test the cases, not the agent"] * (run.kind == "mock")
    return [Reason(Verdict.PASS, Cause.CONFIG, parse_message(note)) for note in (*mock, *run.notes)]


def _case(pairing: Pairing, pair: Pair, findings: Findings) -> CaseResult:
    seen, history = tally_trials(pair.samples), pair.history
    change = findings.changes.get(pair.index, pair.origin)
    if change is CaseChange.UNCHANGED and history and history.failures and seen.passes:
        steady = pairing.steady or pairing.run.is_deterministic
        change = CaseChange.FIXED if improved(history, seen, steady=steady) else change
    status = findings.statuses.get(pair.index) or _status(pair, seen)
    return CaseResult(pair.now, pair.before, change, status, seen, history)


def _status(pair: Pair, seen: Tally) -> CaseStatus:
    if not seen.trials:
        return CaseStatus.NOT_RUN
    if not seen.failures:
        return CaseStatus.PASSING
    if pair.before and pair.before.broken:
        return CaseStatus.BROKEN_ON_MAIN
    if pair.now.known_failure or (pair.history and not pair.history.passes and not seen.passes):
        return CaseStatus.KNOWN_FAILURE
    return CaseStatus.FLAKY if seen.passes or (pair.history and pair.history.failures) else CaseStatus.FAILING


def _suite(suite: SuitePolicy, pairs: list[Pair], planned: int | None) -> SuiteResult:
    """Cases marked as known failures stay out of the score, as they stay out of its threshold."""
    scored = [pair for pair in pairs if not pair.now.known_failure] or pairs
    if not all(pair.samples for pair in scored):
        return SuiteResult(suite.name, len(pairs), None, None, None, suite.threshold)
    now = [_mean(measures.scores(pair.samples[:planned], suite)) for pair in scored]
    before, after = [], []
    for pair, score in zip(scored, now, strict=True):
        if pair.before and pair.history:
            before.append(
                _mean(measures.scores(pair.before.completed_trials(), suite))
                if suite.graded
                else pair.history.rate
            )
            first = pair.samples[:planned]
            on_old_checks = pair.score if suite.graded else pair.held
            after.append(_mean([float(on_old_checks(trial)) for trial in first]) if pair.added else score)
    old = _mean(before) if before else None
    return SuiteResult(
        suite.name, len(pairs), _mean(now), old, estimate_difference(before, after), suite.threshold
    )


def _mean(values: list[float]) -> float:
    return sum(values) / len(values)
