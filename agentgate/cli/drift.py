"""`drift` and `history trend`."""

import dataclasses
import sys
from pathlib import Path

from agentgate.cli.console import console
from agentgate.cli.naming import history_of
from agentgate.cli.stored import Stored, find_run
from agentgate.errors import UsageError
from agentgate.gate.drift import Side, measure_drift
from agentgate.gate.samples import is_a_baseline
from agentgate.gate.trend import trend_of
from agentgate.model.trend import Point
from agentgate.model.verdict import Verdict
from agentgate.report.drift import drift_data, drift_headline, drift_lines
from agentgate.report.terminal import cell
from agentgate.report.trend import trend_lines


def drift(*, run: str | None, against: str, latency_rise: float, config: Path | None, as_json: bool) -> None:
    with console(as_json=as_json) as shell:
        now, reference = find_run(run, config), find_run(against, config)
        if now.digest == reference.digest:
            raise UsageError(f"`{now.name}` is the reference itself", hint="Make a run with `agentgate run`.")
        found = measure_drift(_side(now, newest=True), _side(reference), latency_rise=latency_rise)
        if as_json:
            names = {"run": now.run.id, "reference": reference.run.id}
            shell.print_json({"version": 1, **names, **drift_data(found)})
        title = f"{now.name} against `{against}`, of {cell(reference.run.started[:10])}"
        shell.say("\n".join([title, "", *drift_lines(found), ""]))
        colour = {Verdict.PASS: "green", Verdict.FAIL: "red"}.get(found.verdict, "yellow")
        shell.say(f"{found.verdict.upper()}: {drift_headline(found)}", colour=colour)
        sys.exit(found.verdict.exit_code)


def trend(
    *,
    run: str | None,
    window: int,
    branch: str | None,
    fail_on_regression: bool,
    config: Path | None,
    as_json: bool,
) -> None:
    with console(as_json=as_json) as shell:
        points = history_of(config).trend() if run is None else _points(find_run(run, config))
        found = trend_of([point for point in points if branch in (None, point.branch)][-window:])
        direction = found.courses[0].direction
        verdict = {"falling": Verdict.FAIL, "unknown": Verdict.INCOMPLETE}.get(direction, Verdict.PASS)
        code = verdict.exit_code if fail_on_regression else 0
        if as_json:
            shell.print_json({"version": 1, "exit_code": code, **dataclasses.asdict(found)})
        shell.say(
            "\n".join(trend_lines(found)) if found.points else "There is no whole run to make a trend of yet."
        )
        sys.exit(code)


def _points(stored: Stored) -> list[Point]:
    """Those that a baseline carries, else the history's runs of the same config."""
    if stored.entry is None or len(stored.run.trend) > 1:
        return list(stored.run.trend)
    return stored.history.trend(stored.entry.summary)


def _side(stored: Stored, *, newest: bool = False) -> Side:
    """A first measurement has every reply. A later one made few trials, and its baseline has the rest."""
    entry = stored.entry
    if entry and entry.measured and (newest or not entry.against):
        measured = stored.history.load(entry, measured=True)
        measured.steady = stored.run.steady
        return Side(measured, every_trial=not entry.against)
    return Side(stored.run, every_trial=is_a_baseline(stored.run))
