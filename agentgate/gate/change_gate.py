"""The gate for a change: it applies every rule to a run, asks for trials that could matter, and decides.

It never calls the agent, and each assessment depends only on the run and its baseline. A stored run
therefore gets the same decision that it got live.
"""

from typing import Protocol

from agentgate.gate.baseline_history import describe_decay
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import RunPairing
from agentgate.gate.reuse.reasons import report_replays, summarize_reuse
from agentgate.gate.reuse.review import ReplayReview
from agentgate.gate.rules.completeness import report_missing_trials, request_planned_trials, require_a_result
from agentgate.gate.rules.contracts import assess_contracts
from agentgate.gate.rules.cost_rise import assess_cost_rise
from agentgate.gate.rules.early_stop import EarlyStopRule
from agentgate.gate.rules.endings import note_unusual_endings
from agentgate.gate.rules.leaks import assess_leaks
from agentgate.gate.rules.limits import assess_limits
from agentgate.gate.rules.locked_dataset import assess_locked_dataset
from agentgate.gate.rules.mended_cases import assess_mended_cases
from agentgate.gate.rules.new_cases import assess_new_cases
from agentgate.gate.rules.regressions import RegressionRule
from agentgate.gate.rules.score_drop import assess_score_drop
from agentgate.gate.rules.thresholds import assess_thresholds
from agentgate.gate.rules.weakening import assess_weakening
from agentgate.gate.summary import build_decision
from agentgate.gate.waivers import apply_waivers
from agentgate.logs import get_logger
from agentgate.phrase import list_names, say
from agentgate.records.run import Run
from agentgate.records.verdict import Cause, Decision

logger = get_logger(__name__)


class Gate(Protocol):
    """What the runner needs of any gate."""

    def assess(self) -> Findings:
        """Return what the run's trials show so far, and which further trials are wanted."""


class ChangeGate:
    """Evaluates a change's run against the baseline. The runner adds trials to `run` between assessments."""

    def __init__(self, run: Run, baseline: Run | None, *, may_stop_early: bool = True) -> None:
        self._may_stop_early = may_stop_early
        self._pairing = RunPairing(run, baseline)
        self._replays = ReplayReview(self._pairing)
        self._replays.mark_reused()
        # This rule is an object because it keeps its fitted test from one round to the next.
        self._regression_rule = RegressionRule(self._pairing)
        self._early_stop_rule = EarlyStopRule(self._pairing)

    def assess(self) -> Findings:
        """Apply the rules that can ask for trials. The order matters: later rules read earlier findings."""
        pairing = self._pairing
        pairing.refresh()
        findings = Findings()
        report_replays(self._replays, findings)
        if self._may_stop_early and self._early_stop_rule.assess(findings):
            assess_contracts(pairing, findings)
            return findings
        request_planned_trials(pairing, findings)
        if any(case.trials for case in pairing.run.cases):
            assess_contracts(pairing, findings)
            assess_new_cases(pairing, findings)
            if assess_mended_cases(pairing, findings):
                self._regression_rule = RegressionRule(pairing)
            self._regression_rule.assess(findings)
            assess_thresholds(pairing, findings)
            assess_score_drop(pairing, findings)
            assess_limits(pairing, findings)
            assess_cost_rise(pairing, findings)
            assess_leaks(pairing, findings)
        logger.debug("The gate wants %d more trials", sum(findings.wanted.values()))
        return findings

    def decide(self, findings: Findings) -> Decision:
        """Decide, once no more trials will come. Trials that are still wanted keep the run from passing."""
        pairing = self._pairing
        assess_weakening(pairing, findings)
        report_missing_trials(pairing, findings)
        require_a_result(pairing, findings)
        if pairing.baseline and (decay := describe_decay(pairing.baseline)):
            findings.reasons.append(decay)
        findings.reasons += assess_locked_dataset(pairing.run, pairing.baseline)
        _note_changed_models(pairing, findings)
        note_unusual_endings(pairing, findings)
        return apply_waivers(build_decision(pairing, findings, reuse=summarize_reuse(self._replays)))


def compare_runs(run: Run, baseline: Run | None) -> Decision:
    """Decide on a finished run, without making any more trials."""
    gate = ChangeGate(run, baseline)
    return gate.decide(gate.assess())


def _note_changed_models(pairing: RunPairing, findings: Findings) -> None:
    """Say when other models answered than in the baseline, as when a provider repoints a model's name."""
    if pairing.baseline is None:
        return
    now = _list_answering_models(pairing.run)
    before = _list_answering_models(pairing.baseline)
    if before and now - before:
        headline = say("The agent's calls were answered by ") + list_names(sorted(now))
        findings.add_note(Cause.CONFIG, headline + say(", the baseline's by ") + list_names(sorted(before)))


def _list_answering_models(run: Run) -> set[str]:
    return {model for case in run.cases for trial in case.head_trials() for model in trial.usage.models}
