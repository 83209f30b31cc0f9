"""`update-golden`."""

import sys
from pathlib import Path

from agentgate.api.legacy import update_goldens
from agentgate.cli.console import open_console
from agentgate.cli.run import request_for
from agentgate.config.project import LoadOptions
from agentgate.phrase import pluralize
from agentgate.records.run import CaseSelection
from agentgate.records.verdict import Verdict


def update(
    *,
    config: Path,
    suites: tuple[str, ...],
    cases: tuple[str, ...],
    tags: tuple[str, ...],
    concurrency: int | None,
) -> None:
    with open_console(as_json=False) as shell:
        project = shell.load_project(config, LoadOptions(goldens_may_be_missing=True))
        request = request_for(shell, project, concurrency, CaseSelection(suites, cases, tags))
        updated = update_goldens(request)
        for name in updated.written:
            shell.echo(f"Wrote {name}")
        for name in updated.redacted:
            shell.echo(f"A secret is masked in {name}, so that line will not match the output.", err=True)
        for name, why in updated.skipped.items():
            shell.echo(f"Left {name} as it was: {why}", err=True)
        shell.echo(
            f"{pluralize(len(updated.written), 'file')} written, {len(updated.unchanged):,} unchanged."
        )
        sys.exit(Verdict.ERROR.exit_code if updated.skipped else 0)
