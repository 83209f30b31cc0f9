"""The gate: look at a run, ask for the trials that could change the verdict, and at last decide.

It never calls the agent and remembers nothing between rounds, so a stored run decides the same way.
"""

from typing import Protocol

from agentgate.gate.baseline_history import decay_note
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import Pairing
from agentgate.gate.recordings import changed_models
from agentgate.gate.rules import completeness
from agentgate.gate.rules.contracts import assess_contracts
from agentgate.gate.rules.limits import assess_limits
from agentgate.gate.rules.locked_dataset import lock
from agentgate.gate.rules.new_cases import assess_newcomers
from agentgate.gate.rules.regressions import Regressions
from agentgate.gate.rules.thresholds import assess_thresholds
from agentgate.gate.rules.weakening import assess_weakening
from agentgate.gate.summary import summarise
from agentgate.gate.waivers import settled
from agentgate.records.run import Run
from agentgate.records.verdict import Decision


class Gate(Protocol):
    def assess(self) -> Findings:
        """What the run's trials show so far, and which more are wanted."""


class ChangeGate:
    """Judges a change against the baseline."""

    def __init__(self, run: Run, baseline: Run | None) -> None:
        self._pairing = Pairing(run, baseline)
        self._regressions = Regressions(self._pairing)

    def assess(self) -> Findings:
        pairing, findings = self._pairing, Findings()
        pairing.refresh()
        completeness.want_first_trials(pairing, findings)
        if any(case.trials for case in pairing.run.cases):
            assess_contracts(pairing, findings)
            assess_newcomers(pairing, findings)
            self._regressions.assess(findings)
            assess_thresholds(pairing, findings)
            assess_limits(pairing, findings)
        return findings

    def decide(self, findings: Findings) -> Decision:
        """The decision when no more trials will come. Any that are still wanted keep it from passing."""
        assess_weakening(self._pairing, findings)
        completeness.account_for_missing(self._pairing, findings)
        completeness.require_a_graded_trial(self._pairing, findings)
        if self._pairing.baseline and (decay := decay_note(self._pairing.baseline)):
            findings.reasons.append(decay)
        findings.reasons += lock(self._pairing.run, self._pairing.baseline)
        findings.reasons += changed_models(self._pairing)
        return settled(summarise(self._pairing, findings))


def compare_runs(run: Run, baseline: Run | None) -> Decision:
    gate = ChangeGate(run, baseline)
    return gate.decide(gate.assess())
