"""`agentgate report`: writes the workspace page, one HTML file for exploring and comparing stored runs."""

from collections.abc import Sequence
from pathlib import Path

import click

from agentgate.api.page import MAX_PAGE_RUNS, WorkspacePage, find_page_runs
from agentgate.api.stored_runs import StoredRun, find_baseline
from agentgate.api.targets import check_output_paths
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.errors import UsageError
from agentgate.phrase import pluralize
from agentgate.store.atomic_file import write_file

_PAGE_START = b"<!doctype html>"


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option("--html", type=flags.FILE, required=True, help="Write the page here.")
@click.option("--baseline", metavar="RUN", help="Judge the first run against this one instead of its own.")
@click.option(
    "--last",
    type=click.IntRange(0, MAX_PAGE_RUNS),
    metavar="N",
    help="Add the N latest runs of the history.  [default: up to 8, fewer for large suites]",
)
@flags.history_config
def report(
    *, runs: tuple[str, ...], html: Path, baseline: str | None, last: int | None, config: Path | None
) -> None:
    """Write the workspace page: one HTML file that works offline.

    It is about the first RUN (a file, an id or a tag; the latest by default), and any others can be
    compared with it.
    """
    with open_console() as console:
        named_runs = find_page_runs(runs, config)
        named_baseline = None
        if baseline is not None:
            named_baseline = find_baseline(baseline, config)
        _check_page_path(html, named_runs, named_baseline)
        page = WorkspacePage(named_runs, named_baseline, last=last, warn=console.warn)
        data = page.render()
        write_file(html, data)
        # This goes to standard error, because the page itself may have gone to standard output.
        console.echo(
            f"Wrote {html}: {pluralize(page.run_count, 'run')}, {len(data) / 1000:,.0f} kB", err=True
        )


def _check_page_path(html: Path, runs: Sequence[StoredRun], baseline: StoredRun | None) -> None:
    """Refuse to write the page over a run, the history, or any other file that is not a page."""
    inputs = [runs[0].history.path, *(stored.path for stored in runs)]
    if baseline:
        inputs.append(baseline.path)
    check_output_paths([html], inputs)
    if html.is_file() and html.stat().st_size and html.suffix.lower() not in (".html", ".htm"):
        with html.open("rb") as file:
            is_page = file.read(len(_PAGE_START)) == _PAGE_START
        if not is_page:
            # This happens with `report --html runs/*.json`, where the shell makes the first run the output.
            raise UsageError(f"`{html}` exists and is not a page", hint="Write `--html report.html`.")
