"""`report`: choosing the runs of the workspace page."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agentgate.cli.commands.page import MOST_RUNS
from agentgate.cli.console import check_targets, console
from agentgate.cli.keeping import summary_of
from agentgate.cli.naming import history_of
from agentgate.cli.stored import Stored, find_baseline, find_run, in_history
from agentgate.engine.pricing import Pricing
from agentgate.errors import UsageError
from agentgate.model.run import Run
from agentgate.model.verdict import Decision
from agentgate.phrase import count
from agentgate.report.page.render import render_page
from agentgate.report.page.workspace import Extras
from agentgate.store.database import HistoryError
from agentgate.store.entries import Entry
from agentgate.store.runs import State, write_file

_RECENT = 8
_CASES_JUDGED = 60_000
"""Over every two runs. Unless `--last` says otherwise, no more history is added than keeps within this."""


def report(
    *, runs: tuple[str, ...], html: Path, baseline: str | None, last: int | None, config: Path | None
) -> None:
    with console(as_json=False) as shell:
        if len(runs) > MOST_RUNS:
            raise UsageError(f"a page takes up to {MOST_RUNS} runs, and {len(runs):,} are named")
        first, *rest = [find_run(name, config) for name in runs] or [_latest(config)]
        against = find_baseline(baseline, config) if baseline is not None else None
        _check_target(html, [first, *rest, *filter(None, [against])])
        page = _Selection(
            first, first.as_a_change(None) if first.run.carousel and not against else first.decision(against)
        )
        for stored in rest:
            page.add(stored)
        extras = page.extras()
        try:
            extras = page.with_history(last)
        except HistoryError as error:
            shell.say(f"warning: the page has nothing from the history. {error}", err=True)
        if not (against or first.was_judged or first.is_baseline or first.run.carousel):
            used = "the local one" if page.decision.baseline else "none"
            shell.say(
                f"warning: this run's baseline is not known, so {used} is used. Name it with `--baseline`.",
                err=True,
            )
        if page.size > 2 and page.is_slow_with(page.size):
            shell.say(f"Judging every pair of {page.size} large runs, which takes a while.", err=True)
        page.price_alike()
        name = first.history.path.resolve().parent.parent.name if first.entry else ""
        data = render_page(page.decision, name=name, extras=extras)
        write_file(html, data)
        # The page itself may have gone to standard output.
        shell.say(f"Wrote {html}: {count(page.size, 'run')}, {len(data) / 1000:,.0f} kB", err=True)


def _latest(config: Path | None) -> Stored:
    """A carousel's runs never become the latest, but they may be all that there is."""
    try:
        return find_run(None, config)
    except UsageError:
        history = history_of(config)
        if State(history.path.parent).latest.exists() or not (entries := history.entries(1)):
            raise
        return in_history(entries[0], history)


def _check_target(html: Path, named: Sequence[Stored]) -> None:
    check_targets([html], [named[0].history.path, *(stored.path for stored in named)])
    if html.is_file() and html.stat().st_size and html.suffix.lower() not in (".html", ".htm"):
        with html.open("rb") as file:
            is_a_page = file.read(15) == b"<!doctype html>"
        if not is_a_page:
            # As after `report --html runs/*.json`, where the shell makes the first run the target.
            raise UsageError(f"`{html}` exists and is not a page", hint="Write `--html report.html`.")


class _Selection:
    def __init__(self, first: Stored, decision: Decision) -> None:
        self.decision = decision
        self._first = first
        self._items: dict[str, Decision | Run] = {first.digest: decision}

    @property
    def size(self) -> int:
        return len({run.id for run in self._runs()})

    def is_slow_with(self, runs: int) -> bool:
        return runs * (runs - 1) // 2 * len(self.decision.run.cases) > _CASES_JUDGED

    def add(self, stored: Stored) -> None:
        """A run that was never judged gets no verdict now. A carousel's runs are judged with no baseline."""
        if stored.digest not in self._items:
            judged = stored.was_judged and not stored.is_baseline
            self._items[stored.digest] = (
                stored.as_a_change(None)
                if stored.run.carousel
                else stored.decision()
                if judged
                else stored.run
            )

    def extras(self) -> Extras:
        items = list(self._items.values())
        return Extras(
            items[1:], contenders=[it for it in items if isinstance(it, Decision) and it.run.carousel]
        )

    def with_history(self, last: int | None) -> Extras:
        history, like = self._first.history, summary_of(self._first.run)
        entries = history.entries()
        file = like.config.partition(" --")[0]
        ranked = [e for e in entries if e.summary.carousel and e.summary.config.partition(" --")[0] == file]
        carousel = like.carousel or next((entry.summary.carousel for entry in ranked), "")
        models = [entry for entry in ranked if entry.summary.carousel == carousel]
        recent = [
            entry
            for entry in entries
            if (entry.summary.config, entry.summary.kind) == (like.config, like.kind)
            and not (entry.summary.carousel or entry.summary.role == "shard")
        ]
        if not self._is_at_home(recent or models):
            return self.extras()
        self._fill(models if like.carousel else recent, last)
        extras = self.extras()
        rest = [
            in_history(entry, history).as_a_change(None) for entry in models if entry.body not in self._items
        ]
        return replace(
            extras,
            tags={entry.summary.point.run: entry.tags for entry in entries if entry.tags},
            trend=history.trend(like),
            baselines={entry.summary.point.run for entry in recent if entry.summary.role == "baseline"},
            contenders=[*extras.contenders, *rest],
        )

    def price_alike(self) -> None:
        """Or a price that changed between two runs would look like a change in the agent."""
        pricing = Pricing(self.decision.run.policy.prices)
        for run in self._runs():
            pricing.reprice(run)

    def _is_at_home(self, entries: Sequence[Entry]) -> bool:
        """A file from another project has nothing to do with the history in this folder."""
        if self._first.entry or not entries:
            return bool(entries)
        keys = {case.key for case in self._first.run.cases}
        return any(case.key in keys for case in self._first.history.load(entries[0]).cases)

    def _fill(self, entries: Sequence[Entry], last: int | None) -> None:
        history = self._first.history
        for entry in entries[: _RECENT if last is None else last]:
            held = {run.id for run in self._runs()}
            if entry.summary.point.run in held:
                continue
            brings = entry.against and entry.summary.role == "run" and entry.against not in held
            size = len(held) + 1 + bool(brings)
            if last is None and (size > MOST_RUNS or self.is_slow_with(size)):
                break
            self.add(in_history(entry, history))

    def _runs(self) -> list[Run]:
        both = ((it,) if isinstance(it, Run) else (it.run, it.baseline) for it in self._items.values())
        return [run for runs in both for run in runs if run]
