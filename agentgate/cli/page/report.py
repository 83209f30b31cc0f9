"""`report`."""

from collections.abc import Sequence
from pathlib import Path

from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, find_baseline, find_run, load_from_history
from agentgate.api.targets import check_output_paths
from agentgate.cli.commands.page import MOST_RUNS
from agentgate.cli.console import open_console
from agentgate.cli.page.runs import PageRuns
from agentgate.errors import UsageError
from agentgate.phrase import pluralize
from agentgate.report.page.render import render_page
from agentgate.store.atomic_file import write_file
from agentgate.store.database import HistoryError
from agentgate.store.state import StateFolder


def report(
    *, runs: tuple[str, ...], html: Path, baseline: str | None, last: int | None, config: Path | None
) -> None:
    with open_console(as_json=False) as shell:
        if len(runs) > MOST_RUNS:
            raise UsageError(f"a page takes up to {MOST_RUNS} runs, and {len(runs):,} are named")
        first, *rest = [find_run(name, config) for name in runs] or [_latest(config)]
        against = find_baseline(baseline, config) if baseline is not None else None
        _check_target(html, [first, *rest, *filter(None, [against])])
        page = PageRuns(
            first,
            first.decide_as_change(None) if first.run.carousel and not against else first.decide(against),
        )
        for stored in rest:
            page.add(stored)
        extras = page.extras()
        try:
            extras = page.with_history(last)
        except HistoryError as error:
            shell.warn(f"the page has nothing from the history. {error}")
        if not (against or first.has_verdict or first.is_baseline or first.run.carousel):
            used = "the local one" if page.decision.baseline else "none"
            shell.warn(f"this run's baseline is not known, so {used} is used. Name it with `--baseline`.")
        if page.size > 2 and page.is_slow_with(page.size):
            shell.echo(f"Judging every pair of {page.size} large runs, which takes a while.", err=True)
        page.price_alike()
        name = first.history.path.resolve().parent.parent.name if first.entry else ""
        data = render_page(page.decision, name=name, extras=extras)
        write_file(html, data)
        # The page itself may have gone to standard output.
        shell.echo(f"Wrote {html}: {pluralize(page.size, 'run')}, {len(data) / 1000:,.0f} kB", err=True)


def _latest(config: Path | None) -> StoredRun:
    """A carousel's runs never become the latest, but they may be all that there is."""
    try:
        return find_run(None, config)
    except UsageError:
        history = locate_history(config)
        if StateFolder(history.path.parent).latest.exists() or not (entries := history.list_entries(1)):
            raise
        return load_from_history(entries[0], history)


def _check_target(html: Path, named: Sequence[StoredRun]) -> None:
    check_output_paths([html], [named[0].history.path, *(stored.path for stored in named)])
    if html.is_file() and html.stat().st_size and html.suffix.lower() not in (".html", ".htm"):
        with html.open("rb") as file:
            is_a_page = file.read(15) == b"<!doctype html>"
        if not is_a_page:
            # As after `report --html runs/*.json`, where the shell makes the first run the target.
            raise UsageError(f"`{html}` exists and is not a page", hint="Write `--html report.html`.")
