"""`drift`."""

import sys
from pathlib import Path

from agentgate.api.stored_runs import StoredRun, find_run
from agentgate.cli.console import open_console
from agentgate.errors import UsageError
from agentgate.gate.analysis.drift import DriftInput, measure_drift
from agentgate.gate.analysis.samples import is_baseline_run
from agentgate.records.verdict import Verdict
from agentgate.report.drift import drift_to_json, format_drift, format_drift_headline
from agentgate.report.terminal import format_cell


def drift(*, run: str | None, against: str, latency_rise: float, config: Path | None, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell:
        now, reference = find_run(run, config), find_run(against, config)
        if now.digest == reference.digest:
            raise UsageError(f"`{now.name}` is the reference itself", hint="Make a run with `agentgate run`.")
        found = measure_drift(_side(now, newest=True), _side(reference), latency_rise=latency_rise)
        if as_json:
            names = {"run": now.run.id, "reference": reference.run.id}
            shell.print_json({"version": 1, **names, **drift_to_json(found)})
        title = f"{now.name} against `{against}`, of {format_cell(reference.run.started[:10])}"
        shell.echo("\n".join([title, "", *format_drift(found), ""]))
        colour = {Verdict.PASS: "green", Verdict.FAIL: "red"}.get(found.verdict, "yellow")
        shell.echo(f"{found.verdict.upper()}: {format_drift_headline(found)}", colour=colour)
        sys.exit(found.verdict.exit_code)


def _side(stored: StoredRun, *, newest: bool = False) -> DriftInput:
    """A first measurement has every reply. A later one made few trials, and its baseline has the rest."""
    entry = stored.entry
    if entry and entry.measured and (newest or not entry.against):
        measured = stored.history.load(entry, measured=True)
        measured.steady = stored.run.steady
        return DriftInput(measured, every_trial=not entry.against)
    return DriftInput(stored.run, every_trial=is_baseline_run(stored.run))
