"""`record` and `wrapper`."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib.resources import files
from pathlib import Path

import click

from agentgate.api.legacy import record_cases
from agentgate.cli.console import open_console
from agentgate.cli.run import request_for
from agentgate.config.project import LoadOptions
from agentgate.phrase import list_names, pluralize
from agentgate.records.run import CaseSelection
from agentgate.records.verdict import Verdict

_MASKED_LATE = (
    "showed a credential before the agent sent it, and is masked. So that it replays, export the"
    " credential in a variable that is named like a secret, or list its variable under `secrets`."
)


def record(
    *,
    config: Path,
    fresh: bool,
    suites: tuple[str, ...],
    cases: tuple[str, ...],
    tags: tuple[str, ...],
    concurrency: int | None,
) -> None:
    with open_console(as_json=False) as shell:
        project = shell.load_project(config, LoadOptions(goldens_may_be_missing=True))
        request = request_for(shell, project, concurrency, CaseSelection(suites, cases, tags))
        done = record_cases(request, fresh=fresh)
        for path in done.written:
            shell.echo(f"Wrote {path}")
        warnings = [
            *(f"{note}." for note in done.run.notes),
            *(f"No call reached the proxy in {name}, so its recording is empty." for name in done.empty),
            *(f"{path} {_MASKED_LATE}" for path in done.redacted_late),
            *(f"{path} belongs to no case, and can be deleted." for path in done.orphans),
            *_by_cause(done.skipped),
        ]
        for warning in warnings:
            shell.echo(warning, err=True)
        shell.echo(f"{pluralize(len(done.written), 'recording')} written, {len(done.unchanged):,} unchanged.")
        if done.written:
            shell.echo("No check has run. Read the files, then try them with `agentgate run --replay`.")
        sys.exit(Verdict.ERROR.exit_code if done.skipped else 0)


def _by_cause(left: Mapping[str, str]) -> Iterator[str]:
    cases: defaultdict[str, list[str]] = defaultdict(list)
    for name, why in left.items():
        cases[why].append(name)
    return (f"Did not record {list_names(names)}: {why}" for why, names in cases.items())


def wrapper(*, language: str) -> None:
    name = "agentgate_tools.py" if language == "python" else "agentgate_tools.mjs"
    click.echo(files("agentgate.capture.scripts").joinpath(name).read_bytes(), nl=False)
