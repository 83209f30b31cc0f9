"""Which runs the workspace page has: those that are named, and as much history as stays quick."""

from collections.abc import Sequence
from dataclasses import replace

from agentgate.api.local_store import summarize_run
from agentgate.api.stored_runs import StoredRun, load_from_history
from agentgate.cli.commands.page import MOST_RUNS
from agentgate.records.run import Run
from agentgate.records.verdict import Decision
from agentgate.report.page.page_data import PageExtras
from agentgate.runner.pricing import Pricing
from agentgate.store.history_entries import HistoryEntry

_RECENT = 8
_CASES_JUDGED = 60_000
"""Over every two runs. Unless `--last` says otherwise, no more history is added than keeps within this."""


class PageRuns:
    def __init__(self, first: StoredRun, decision: Decision) -> None:
        self.decision = decision
        self._first = first
        self._items: dict[str, Decision | Run] = {first.digest: decision}

    @property
    def size(self) -> int:
        return len({run.id for run in self._runs()})

    def is_slow_with(self, runs: int) -> bool:
        return runs * (runs - 1) // 2 * len(self.decision.run.cases) > _CASES_JUDGED

    def add(self, stored: StoredRun) -> None:
        """A run that was never judged gets no verdict now. A carousel's runs are judged with no baseline."""
        if stored.digest not in self._items:
            judged = stored.has_verdict and not stored.is_baseline
            self._items[stored.digest] = (
                stored.decide_as_change(None)
                if stored.run.carousel
                else stored.decide()
                if judged
                else stored.run
            )

    def extras(self) -> PageExtras:
        items = list(self._items.values())
        return PageExtras(
            items[1:], contenders=[it for it in items if isinstance(it, Decision) and it.run.carousel]
        )

    def with_history(self, last: int | None) -> PageExtras:
        history, like = self._first.history, summarize_run(self._first.run)
        entries = history.list_entries()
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
            load_from_history(entry, history).decide_as_change(None)
            for entry in models
            if entry.body not in self._items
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

    def _is_at_home(self, entries: Sequence[HistoryEntry]) -> bool:
        """A file from another project has nothing to do with the history in this folder."""
        if self._first.entry or not entries:
            return bool(entries)
        keys = {case.key for case in self._first.run.cases}
        return any(case.key in keys for case in self._first.history.load(entries[0]).cases)

    def _fill(self, entries: Sequence[HistoryEntry], last: int | None) -> None:
        history = self._first.history
        for entry in entries[: _RECENT if last is None else last]:
            held = {run.id for run in self._runs()}
            if entry.summary.point.run in held:
                continue
            brings = entry.against and entry.summary.role == "run" and entry.against not in held
            size = len(held) + 1 + bool(brings)
            if last is None and (size > MOST_RUNS or self.is_slow_with(size)):
                break
            self.add(load_from_history(entry, history))

    def _runs(self) -> list[Run]:
        both = ((it,) if isinstance(it, Run) else (it.run, it.baseline) for it in self._items.values())
        return [run for runs in both for run in runs if run]
