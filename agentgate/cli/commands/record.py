"""`agentgate record`: runs each case once and saves its model and tool calls, for `run --replay` to use."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click

from agentgate.api.local_run import build_request
from agentgate.api.recording import RecordingResult, record_cases
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.config.project import LoadOptions
from agentgate.phrase import list_names, pluralize
from agentgate.records.run import CaseSelection
from agentgate.records.verdict import Verdict
from agentgate.signals import run_interruptibly


@click.command()
@flags.config
@click.option("--fresh", is_flag=True, help="Call everything again, also what is already recorded.")
@flags.filters
@flags.concurrency
def record(
    *,
    config: Path,
    fresh: bool,
    suite: tuple[str, ...],
    case: tuple[str, ...],
    tag: tuple[str, ...],
    concurrency: int | None,
) -> None:
    """Run the cases once, for real, and write their model and tool calls to files."""
    with open_console() as console:
        project = console.context.load_project(config, LoadOptions(goldens_may_be_missing=True))
        request = build_request(console.context, project, concurrency, CaseSelection(suite, case, tag))
        result = run_interruptibly(record_cases(request, fresh=fresh))
        for path in result.written:
            console.echo(f"Wrote {path}")
        for warning in _list_warnings(result):
            console.echo(warning, err=True)
        written = pluralize(len(result.written), "recording")
        console.echo(f"{written} written, {len(result.unchanged):,} unchanged.")
        if result.written:
            console.echo("No check has run. Read the files, then try them with `agentgate run --replay`.")
        if result.skipped:
            sys.exit(Verdict.ERROR.exit_code)


def _list_warnings(result: RecordingResult) -> Iterator[str]:
    for note in result.run.notes:
        yield f"{note}."
    for case_id in result.empty:
        yield f"No call reached the proxy in {case_id}, so its recording is empty."
    for path in result.redacted_late:
        yield (
            f"{path} showed a credential before the agent sent it, and is masked. So that it replays, export"
            " the credential in a variable that is named like a secret, or list its variable under `secrets`."
        )
    for path in result.orphans:
        yield f"{path} belongs to no case, and can be deleted."
    cases_by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for case_id, reason in result.skipped.items():
        cases_by_reason[reason].append(case_id)
    for reason, case_ids in cases_by_reason.items():
        yield f"Did not record {list_names(case_ids)}: {reason}"
