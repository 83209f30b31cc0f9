"""`agentgate history` and its subcommands, which list, show, tag, import and prune the stored runs.

Imports that only one subcommand needs are made inside it, so that listing and tagging stay quick.
"""

import dataclasses
import sys
from pathlib import Path

import click

from agentgate import limits
from agentgate.api.history import (
    list_history,
    list_trend_points,
    prune_history,
    remove_tag,
    tag_run,
)
from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, find_run
from agentgate.api.targets import check_output_paths
from agentgate.canonical import Json
from agentgate.cli import flags
from agentgate.cli.console import Console, open_console
from agentgate.cli.lazy_group import VERBOSE_FLAG
from agentgate.errors import UsageError
from agentgate.phrase import pluralize
from agentgate.records.trend import MAX_TREND_POINTS
from agentgate.records.verdict import Verdict
from agentgate.report.terminal import format_cell, format_columns
from agentgate.report.trend import POINT_HEADINGS, format_point_cells, format_trend
from agentgate.store.atomic_file import write_file
from agentgate.store.history import History
from agentgate.store.history_entries import HistoryEntry
from agentgate.store.runs import stream_readable_run

_TREND_VERDICTS = {"falling": Verdict.FAIL, "unknown": Verdict.INCOMPLETE}

_run_argument = click.argument("run", required=False)
_force_option = click.option("--force", is_flag=True, help="Move the tag if it is on another run.")
_tag_option = click.option("--tag", metavar="NAME", help="Also tag the run.")


class _HistoryGroup(click.Group):
    """A group that runs `list` when no subcommand is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = next((argument for argument in args if argument != VERBOSE_FLAG), None)
        if first is None or (first.startswith("-") and first not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_HistoryGroup)
def history() -> None:
    """List, show, tag, import and prune past runs.

    RUN is a file, an id, the start of an id or of its last part, or a tag. It defaults to the latest.
    """


@history.command("list")
@click.option("--limit", type=click.IntRange(0), default=20, show_default=True, metavar="N", help="0 is all.")
@click.option("--tagged", is_flag=True, help="Only runs with a tag.")
@flags.history_config
@flags.as_json
def list_runs(*, limit: int, tagged: bool, config: Path | None, as_json: bool) -> None:
    """List the stored runs, the latest first. This is the default."""
    with open_console(as_json=as_json) as console:
        store = locate_history(config)
        entries = list_history(store)
        shown = [entry for entry in entries if entry.tags or not tagged][: limit or None]
        if as_json:
            runs = [_serialize_entry(entry) for entry in shown]
            console.print_json({"version": 1, "total": len(entries), "bytes": store.size(), "runs": runs})
        elif not entries:
            console.echo(f"There is no run in {store.path.parent} yet. `agentgate run` saves one.")
        else:
            table = format_columns(
                [("ID", "WHAT", "VERDICT", *POINT_HEADINGS, "TAGS"), *map(_format_row, shown)]
            )
            total = (
                f"{len(shown):,} of {pluralize(len(entries), 'run')}, {_format_size(store)} in {store.path}"
            )
            console.echo("\n".join([*table, "", total]))


@history.command()
@_run_argument
@click.option("--out", type=flags.FILE, help="Also write the run, or the baseline, here.")
@flags.history_config
@flags.as_json
def show(*, run: str | None, out: Path | None, config: Path | None, as_json: bool) -> None:
    """Report on a run, against the baseline that it had."""
    with open_console(as_json=as_json) as console:
        stored = find_run(run, config)
        if out:
            check_output_paths([out], [stored.path, stored.history.path])
            write_file(out, stream_readable_run(stored.run))
        decision = stored.decide()
        if as_json:
            from agentgate.report.json_report import decision_to_json

            console.print_json(decision_to_json(decision) | {"entry": _serialize_entry(stored.entry)})
        else:
            console.echo(_format_details(stored, decision.verdict))
            console.print_report(decision)


@history.command("tag")
@click.argument("name")
@_run_argument
@_force_option
@flags.history_config
@flags.as_json
def add_tag(*, name: str, run: str | None, force: bool, config: Path | None, as_json: bool) -> None:
    """Name a run as a baseline, and keep it from being pruned."""
    with open_console(as_json=as_json) as console:
        store, run_id = tag_run(name, run, config, force=force)
        _print_change(console, store, run_id, f"Tagged {run_id}. Use it with `--baseline {name}`.")


@history.command()
@click.argument("name")
@flags.history_config
@flags.as_json
def untag(*, name: str, config: Path | None, as_json: bool) -> None:
    """Remove a tag. The run stays."""
    with open_console(as_json=as_json) as console:
        store = locate_history(config)
        run_id = remove_tag(store, name)
        _print_change(console, store, run_id, f"Removed the tag `{name}` from {run_id}")


@history.command()
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Spare the latest N runs.")
@click.option("--older-than", type=click.IntRange(0, 100_000), metavar="DAYS", help="Spare newer runs.")
@click.option("--dry-run", is_flag=True, help="Only say what would go.")
@flags.history_config
@flags.as_json
def prune(
    *, keep: int | None, older_than: int | None, dry_run: bool, config: Path | None, as_json: bool
) -> None:
    """Remove old runs, but no tagged one and no baseline in use."""
    with open_console(as_json=as_json) as console:
        if keep is None and older_than is None:
            raise UsageError("say what to remove", hint="Give `--keep N`, `--older-than DAYS`, or both.")
        store = locate_history(config)
        removed = prune_history(store, keep=keep, older_than_days=older_than, dry_run=dry_run)
        if as_json:
            console.print_json({"version": 1, "dry_run": dry_run, "removed": removed, "bytes": store.size()})
        elif dry_run:
            console.echo("\n".join([*removed, f"Would remove {pluralize(len(removed), 'run')}."]))
        else:
            console.echo(
                f"Removed {pluralize(len(removed), 'run')}. The history takes {_format_size(store)}."
            )


@history.command("import")
@click.argument("file", type=flags.PATH)
@_tag_option
@_force_option
@flags.history_config
@flags.as_json
def import_file(*, file: Path, tag: str | None, force: bool, config: Path | None, as_json: bool) -> None:
    """Add a run file, or an artifact as a zip or a folder."""
    from agentgate.api.history_import import import_run
    from agentgate.store.artifacts import read_run_artifact

    with open_console(as_json=as_json) as console:
        store = locate_history(config)
        run_id = import_run(store, read_run_artifact(file), str(file), tag=tag, force=force)
        _print_import(console, store, run_id, tag)


@history.command()
@click.argument("pull_request", type=click.IntRange(1))
@click.option("--repo", metavar="OWNER/NAME", help="[default: git's remote `origin`]")
@click.option("--workflow", default="agentgate.yml", show_default=True, metavar="FILE", help="The gate's.")
@click.option("--name", default="", metavar="NAME", help="The action's `name` input, if it has one.")
@_tag_option
@_force_option
@flags.history_config
@flags.as_json
def fetch(
    *,
    pull_request: int,
    repo: str | None,
    workflow: str,
    name: str,
    tag: str | None,
    force: bool,
    config: Path | None,
    as_json: bool,
) -> None:
    """Add a pull request's run from GitHub. Needs GH_TOKEN."""
    from agentgate.api.history_import import import_pull_request_run

    with open_console(as_json=as_json) as console:
        store = locate_history(config)
        run_id = import_pull_request_run(
            store,
            pull_request,
            repository=repo,
            workflow=workflow,
            gate_name=name,
            environment=console.environment,
            tag=tag,
            force=force,
        )
        _print_import(console, store, run_id, tag)


@history.command()
@_run_argument
@click.option(
    "--window", type=click.IntRange(2, MAX_TREND_POINTS), default=20, show_default=True, help="How many runs."
)
@click.option("--branch", metavar="NAME", help="Only runs on this branch.")
@click.option("--fail-on-regression", is_flag=True, help="Exit with 1 if the pass rate is falling.")
@flags.history_config
@flags.as_json
def trend(
    *,
    run: str | None,
    window: int,
    branch: str | None,
    fail_on_regression: bool,
    config: Path | None,
    as_json: bool,
) -> None:
    """Pass rate, cost and latency from run to run."""
    from agentgate.gate.analysis.trend import analyze_trend

    with open_console(as_json=as_json) as console:
        points = [point for point in list_trend_points(run, config) if branch in (None, point.branch)]
        result = analyze_trend(points[-window:])
        exit_code = 0
        if fail_on_regression:
            pass_rate = result.courses[0]
            exit_code = _TREND_VERDICTS.get(pass_rate.direction, Verdict.PASS).exit_code
        if as_json:
            console.print_json({"version": 1, "exit_code": exit_code, **dataclasses.asdict(result)})
        if result.points:
            console.echo("\n".join(format_trend(result)))
        else:
            console.echo("There is no whole run to make a trend of yet.")
        sys.exit(exit_code)


def _print_import(console: Console, store: History, run_id: str, tag: str | None) -> None:
    message = f"Imported {run_id}"
    if tag:
        message += f" as `{tag}`"
    _print_change(console, store, run_id, message)


def _print_change(console: Console, store: History, run_id: str, message: str) -> None:
    """Print the message or, for `--json`, the run's entry as it is after the change."""
    console.echo(message)
    if console.as_json:
        console.print_json({"version": 1, "run": _serialize_entry(store.find_by_id(run_id))})


def _serialize_entry(entry: HistoryEntry | None) -> dict[str, Json] | None:
    if entry is None:
        return None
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


def _format_row(entry: HistoryEntry) -> tuple[str, ...]:
    summary = entry.summary
    role: str = "carousel" if summary.carousel else summary.role
    qualifiers: list[str] = []
    if summary.kind != "live":
        qualifiers.append(summary.kind)
    if not summary.whole and role != "shard":
        qualifiers.append("partial")
    if qualifiers:
        role += f" ({', '.join(qualifiers)})"
    return (entry.id, role, summary.verdict or "–", *format_point_cells(summary.point), ", ".join(entry.tags))


def _format_details(stored: StoredRun, verdict_now: Verdict) -> str:
    """Return the table that `history show` prints above the report."""
    details = {"Run": stored.name, "Started": stored.run.started}
    if entry := stored.entry:
        details |= {
            "Run": entry.id,
            "Config": entry.summary.config,
            "From": entry.summary.origin,
            "Tags": ", ".join(entry.tags),
            "Models": ", ".join(entry.summary.point.models),
            "Against": entry.against or "",
        }
        if entry.summary.verdict != verdict_now:
            details["At the time"] = entry.summary.verdict or "not judged"
    rows = [(label, format_cell(text, 200)) for label, text in details.items() if text]
    return "\n".join([*format_columns(rows), "\n"])


def _format_size(store: History) -> str:
    return f"{store.size() / limits.MB:,.1f} MB"
