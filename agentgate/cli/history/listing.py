"""`history list`, which reads no run."""

import dataclasses
from contextlib import suppress
from pathlib import Path

from agentgate import limits
from agentgate.api.run_names import locate_history
from agentgate.canonical import Json
from agentgate.cli.console import open_console
from agentgate.phrase import pluralize
from agentgate.report.terminal import format_columns
from agentgate.report.trend import POINT_HEADINGS, format_point_cells
from agentgate.store.database import HistoryError
from agentgate.store.history import SPARE_FILE, History
from agentgate.store.history_entries import HistoryEntry


def list_runs(*, limit: int, tagged: bool, config: Path | None, as_json: bool) -> None:
    with open_console(as_json=as_json) as shell:
        history = locate_history(config)
        with suppress(HistoryError):
            history.move_runs_from(History(history.path.parent, SPARE_FILE))
        every = history.list_entries()
        entries = [entry for entry in every if entry.tags or not tagged][: limit or None]
        if as_json:
            runs = [entry_data(entry) for entry in entries]
            shell.print_json({"version": 1, "total": len(every), "bytes": history.size(), "runs": runs})
        elif not every:
            shell.echo(f"There is no run in {history.path.parent} yet. `agentgate run` saves one.")
        else:
            table = format_columns([("ID", "WHAT", "VERDICT", *POINT_HEADINGS, "TAGS"), *map(_row, entries)])
            total = (
                f"{len(entries):,} of {pluralize(len(every), 'run')}, {size_of(history)} in {history.path}"
            )
            shell.echo("\n".join([*table, "", total]))


def entry_data(entry: HistoryEntry) -> dict[str, Json]:
    summary = entry.summary
    return {
        "id": entry.id,
        "role": summary.role,
        "kind": summary.kind,
        "config": summary.config,
        "origin": summary.origin or None,
        "whole": summary.whole,
        "verdict": summary.verdict,
        "headline": summary.headline or None,
        "against": entry.against,
        "tags": entry.tags,
        **{field.name: getattr(summary.point, field.name) for field in dataclasses.fields(summary.point)},
    }


def _row(entry: HistoryEntry) -> tuple[str, ...]:
    summary = entry.summary
    what = "carousel" if summary.carousel else summary.role
    marks = [summary.kind] * (summary.kind != "live") + ["partial"] * (not summary.whole and what != "shard")
    return (
        entry.id,
        what + (f" ({', '.join(marks)})" if marks else ""),
        summary.verdict or "–",
        *format_point_cells(summary.point),
        ", ".join(entry.tags),
    )


def size_of(history: History) -> str:
    return f"{history.size() / limits.MB:,.1f} MB"
