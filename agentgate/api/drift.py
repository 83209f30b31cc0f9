"""Measures drift between two stored runs, after choosing which of the stored trials stand for each."""

from agentgate.api.stored_runs import StoredRun
from agentgate.errors import UsageError
from agentgate.gate.analysis.drift import DriftInput, measure_drift
from agentgate.gate.analysis.samples import is_baseline_run
from agentgate.records.drift import Drift


def compare_with_reference(current: StoredRun, reference: StoredRun, *, latency_rise: float) -> Drift:
    """Return how `current` differs. `latency_rise` is the proportional rise that counts as drift."""
    if current.digest == reference.digest:
        raise UsageError(f"`{current.name}` is the reference itself", hint="Make a run with `agentgate run`.")
    return measure_drift(
        _select_trials(current, is_current=True),
        _select_trials(reference, is_current=False),
        latency_rise=latency_rise,
    )


def _select_trials(stored: StoredRun, *, is_current: bool) -> DriftInput:
    """Choose between a stored baseline and the run that measured it, where the history has both.

    A first measurement has every reply, so it is always used. An update made only a few trials and its
    baseline holds the rest, so the update is used only to show how the agent behaves now.
    """
    entry = stored.entry
    if entry and entry.measured and (is_current or not entry.against):
        measured = stored.history.load(entry, measured=True)
        measured.steady = stored.run.steady
        return DriftInput(measured, every_trial=not entry.against)
    return DriftInput(stored.run, every_trial=is_baseline_run(stored.run))
