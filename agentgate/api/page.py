"""Chooses the runs for the workspace page: those that the user named, and as much history as stays quick.

`report/page/` does the rendering.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from agentgate import limits
from agentgate.api.local_store import summarize_run
from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, find_run, load_from_history
from agentgate.errors import UsageError
from agentgate.files.spooled import SpooledFile
from agentgate.records.run import Run
from agentgate.records.verdict import Decision
from agentgate.report.page.page_data import PageExtras
from agentgate.report.page.render import render_page
from agentgate.runner.pricing import Pricing
from agentgate.store.database import HistoryError
from agentgate.store.history_entries import HistoryEntry
from agentgate.store.state import StateFolder

MAX_PAGE_RUNS = 20
_DEFAULT_RECENT_RUNS = 8
# Summed over the runs. Unless a number of runs is asked for, no history is added beyond these.
_MAX_DEFAULT_CASES = 40_000
_MAX_DEFAULT_REPLY_BYTES = 256 * limits.MB


def find_page_runs(names: Sequence[str], config: Path | None) -> list[StoredRun]:
    """Return the named runs, or the latest one if none is named."""
    if len(names) > MAX_PAGE_RUNS:
        raise UsageError(f"a page takes up to {MAX_PAGE_RUNS} runs, and {len(names):,} are named")
    if names:
        return [find_run(name, config) for name in names]
    try:
        return [find_run(None, config)]
    except UsageError:
        # A carousel's runs never become the latest, but they may be all that there is.
        history = locate_history(config)
        if StateFolder(history.path.parent).latest.exists() or not (entries := history.list_entries(1)):
            raise
        return [load_from_history(entries[0], history)]


class WorkspacePage:
    """A page about the first of `runs`, with the others and recent history to compare it with.

    `baseline` replaces the first run's own. `last` is how many runs to take from the history; without it,
    as many are taken as keep the page quick to render.
    """

    def __init__(
        self,
        runs: Sequence[StoredRun],
        baseline: StoredRun | None,
        *,
        last: int | None,
        warn: Callable[[str], None],
    ) -> None:
        self._main = main = runs[0]
        self._baselines: dict[str | None, StoredRun | None] = {}
        if main.run.carousel and not baseline:
            self._decision = main.decide_as_change(None)
        elif main.has_verdict and not (baseline or main.is_baseline):
            self._decision = main.decide_as_change(self._find_baseline(main))
        else:
            self._decision = main.decide(baseline)
        self._by_digest: dict[str, Decision | Run] = {main.digest: self._decision}
        for stored in runs[1:]:
            self._add(stored)
        self._extras = self._build_extras()
        try:
            self._add_history(last)
        except HistoryError as error:
            warn(f"the page has nothing from the history. {error}")
        if not (baseline or main.has_verdict or main.is_baseline or main.run.carousel):
            used = "the local one" if self._decision.baseline else "none"
            warn(f"this run's baseline is not known, so {used} is used. Name it with `--baseline`.")

    @property
    def run_count(self) -> int:
        """The number of different runs on the page, counting their baselines."""
        return len(self._list_run_ids())

    def render(self) -> SpooledFile:
        # With each run at its own prices, a price change would look like a change in the agent.
        pricing = Pricing(self._decision.run.policy.prices)
        for run in self._list_runs():
            pricing.reprice(run)
        project_name = ""
        if self._main.entry:
            project_name = self._main.history.path.resolve().parent.parent.name
        return render_page(self._decision, name=project_name, extras=self._extras)

    def _add(self, stored: StoredRun) -> None:
        if stored.digest in self._by_digest:
            return
        if stored.run.carousel:
            # A carousel's runs are evaluated with no baseline.
            self._by_digest[stored.digest] = stored.decide_as_change(None)
        elif stored.has_verdict and not stored.is_baseline:
            self._by_digest[stored.digest] = stored.decide_as_change(self._find_baseline(stored))
        else:
            # A run that never had a verdict does not get one now.
            self._by_digest[stored.digest] = stored.run

    def _build_extras(self) -> PageExtras:
        items = list(self._by_digest.values())
        contenders = [item for item in items if isinstance(item, Decision) and item.run.carousel]
        return PageExtras(items[1:], contenders=contenders)

    def _add_history(self, last: int | None) -> None:
        """Add recent runs of the same config, their tags and trend, and the ranking of a carousel."""
        history = self._main.history
        summary = summarize_run(self._main.run)
        entries = history.list_entries()
        carousel_entries = _select_carousel(entries, summary.config, summary.carousel)
        recent_entries = [
            entry
            for entry in entries
            if (entry.summary.config, entry.summary.kind) == (summary.config, summary.kind)
            and not (entry.summary.carousel or entry.summary.role == "shard")
        ]
        if not self._is_same_project(recent_entries or carousel_entries):
            return
        self._add_entries(carousel_entries if summary.carousel else recent_entries, last)
        extras = self._build_extras()
        other_contenders = [
            load_from_history(entry, history).decide_as_change(None)
            for entry in carousel_entries
            if entry.body not in self._by_digest
        ]
        self._extras = replace(
            extras,
            tags={entry.summary.point.run: entry.tags for entry in entries if entry.tags},
            trend=history.trend(summary),
            baselines={
                entry.summary.point.run for entry in recent_entries if entry.summary.role == "baseline"
            },
            contenders=[*extras.contenders, *other_contenders],
        )

    def _is_same_project(self, entries: Sequence[HistoryEntry]) -> bool:
        """A run file from another project has nothing to do with the history in this folder."""
        if not entries:
            return False
        if self._main.entry:
            return True
        keys = {case.key for case in self._main.run.cases}
        return any(case.key in keys for case in self._main.history.load(entries[0]).cases)

    def _add_entries(self, entries: Sequence[HistoryEntry], last: int | None) -> None:
        limit = _DEFAULT_RECENT_RUNS if last is None else last
        for entry in entries[:limit]:
            run_ids = self._list_run_ids()
            if entry.summary.point.run in run_ids:
                continue
            new_count = len(run_ids) + 1
            if entry.against and entry.summary.role == "run" and entry.against not in run_ids:
                # The run brings its baseline onto the page.
                new_count += 1
            if last is None and (new_count > MAX_PAGE_RUNS or self._is_slow_with(new_count)):
                break
            self._add(load_from_history(entry, self._main.history))

    def _is_slow_with(self, run_count: int) -> bool:
        run = self._decision.run
        reply_bytes = sum(
            blob.size for blob in {blob for trial in run.trials() for blob in trial.reply_blobs}
        )
        return (
            run_count * len(run.cases) > _MAX_DEFAULT_CASES
            or run_count * reply_bytes > _MAX_DEFAULT_REPLY_BYTES
        )

    def _find_baseline(self, stored: StoredRun) -> StoredRun | None:
        """Return the baseline that a run was compared with. Most runs share theirs, so it is read once."""
        id = stored.entry.against if stored.entry else None
        if id not in self._baselines:
            self._baselines[id] = stored.baseline()
        return self._baselines[id]

    def _list_run_ids(self) -> set[str]:
        return {run.id for run in self._list_runs()}

    def _list_runs(self) -> list[Run]:
        runs = []
        for item in self._by_digest.values():
            if isinstance(item, Run):
                runs.append(item)
                continue
            runs.append(item.run)
            if item.baseline:
                runs.append(item.baseline)
        return runs


def _select_carousel(entries: Sequence[HistoryEntry], config: str, carousel_id: str) -> list[HistoryEntry]:
    """Return the runs of the carousel with this id or, if it is empty, of the config's latest carousel."""
    candidates = [
        entry
        for entry in entries
        if entry.summary.carousel and _strip_flags(entry.summary.config) == _strip_flags(config)
    ]
    if candidates and not carousel_id:
        carousel_id = candidates[0].summary.carousel
    return [entry for entry in candidates if entry.summary.carousel == carousel_id]


def _strip_flags(config: str) -> str:
    """The history stores a config's file name followed by its flags, such as each contender's `--model`."""
    return config.partition(" --")[0]
