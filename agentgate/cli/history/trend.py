"""`history trend`."""

import dataclasses
import sys
from pathlib import Path

from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, find_run
from agentgate.cli.console import open_console
from agentgate.gate.analysis.trend import analyze_trend
from agentgate.records.trend import TrendPoint
from agentgate.records.verdict import Verdict
from agentgate.report.trend import format_trend


def trend(
    *,
    run: str | None,
    window: int,
    branch: str | None,
    fail_on_regression: bool,
    config: Path | None,
    as_json: bool,
) -> None:
    with open_console(as_json=as_json) as shell:
        points = locate_history(config).trend() if run is None else _points(find_run(run, config))
        found = analyze_trend([point for point in points if branch in (None, point.branch)][-window:])
        direction = found.courses[0].direction
        verdict = {"falling": Verdict.FAIL, "unknown": Verdict.INCOMPLETE}.get(direction, Verdict.PASS)
        code = verdict.exit_code if fail_on_regression else 0
        if as_json:
            shell.print_json({"version": 1, "exit_code": code, **dataclasses.asdict(found)})
        shell.echo(
            "\n".join(format_trend(found))
            if found.points
            else "There is no whole run to make a trend of yet."
        )
        sys.exit(code)


def _points(stored: StoredRun) -> list[TrendPoint]:
    """Those that a baseline carries, else the history's runs of the same config."""
    if stored.entry is None or len(stored.run.trend) > 1:
        return list(stored.run.trend)
    return stored.history.trend(stored.entry.summary)
