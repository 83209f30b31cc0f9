"""Lists, tags and prunes the runs in a project's local history. `history_import` adds runs from elsewhere."""

import math
import time
from contextlib import suppress
from pathlib import Path

from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, find_baseline, find_run, load_from_history
from agentgate.errors import UsageError
from agentgate.records.trend import TrendPoint
from agentgate.store.database import HistoryError
from agentgate.store.history import SPARE_FILE, History, check_tag
from agentgate.store.history_entries import HistoryEntry, NewHistoryEntry
from agentgate.store.state import StateFolder

_SECONDS_PER_DAY = 24 * 60 * 60


def list_history(history: History) -> list[HistoryEntry]:
    """Return every entry, the latest first, after taking in runs that were waiting in the spare database."""
    with suppress(HistoryError):
        history.move_runs_from(History(history.path.parent, SPARE_FILE))
    return history.list_entries()


def load_recent_runs(count: int, config: Path | None) -> list[StoredRun]:
    """Return up to `count` runs of the same config and kind as the latest one, the oldest first.

    It leaves out baselines, which hold trials from other days, and carousels, which ran other models.
    """
    history = locate_history(config)
    entries = [
        entry
        for entry in history.list_entries()
        if entry.summary.role == "run" and not entry.summary.carousel
    ]
    if not entries:
        hint = "Make one with `agentgate run`; a baseline is named by its id or file."
        raise UsageError(f"there is no run in `{history.path.parent}` yet", hint=hint)
    latest = entries[0].summary
    comparable = [
        entry
        for entry in entries
        if (entry.summary.config, entry.summary.kind) == (latest.config, latest.kind)
    ]
    return [load_from_history(entry, history) for entry in reversed(comparable[:count])]


def list_trend_points(run_name: str | None, config: Path | None) -> list[TrendPoint]:
    """Return the points that the named baseline carries, or else those of its config in the history."""
    if run_name is None:
        return locate_history(config).trend()
    stored = find_run(run_name, config)
    if stored.entry is None or len(stored.run.trend) > 1:
        return list(stored.run.trend)
    return stored.history.trend(stored.entry.summary)


def tag_run(tag: str, run_name: str | None, config: Path | None, *, force: bool) -> tuple[History, str]:
    """Tag a run that can serve as a baseline, adding it to the history first if it is only a file.

    Returns the history and the run's id in it.
    """
    check_tag(tag)
    stored = find_baseline(run_name, config)
    entry = stored.entry or _add_file(stored)
    stored.history.tag(tag, entry, force=force)
    return stored.history, entry.id


def remove_tag(history: History, tag: str) -> str:
    """Remove a tag, and return the id of the run that had it."""
    entry = history.find_by_tag(tag)
    if entry is None:
        raise UsageError(f"there is no tag `{tag}`", hint="`agentgate history --tagged` lists them.")
    history.untag(tag)
    return entry.id


def prune_history(
    history: History, *, keep: int | None, older_than_days: int | None, dry_run: bool
) -> list[str]:
    """Remove the runs that are neither among the latest `keep` nor new enough, and return their ids."""
    cutoff = math.inf
    if older_than_days is not None:
        cutoff = time.time() - older_than_days * _SECONDS_PER_DAY
    return history.prune(keep=keep or 0, before=cutoff, dry=dry_run)


def _add_file(stored: StoredRun) -> HistoryEntry:
    # This import is slow, and listing the history does not need it.
    from agentgate.api.local_store import summarize_run

    history = stored.history
    StateFolder(history.path.parent).prepare()
    summary = summarize_run(stored.run, stored.name)
    entry = history.find_by_id(history.save(NewHistoryEntry(summary, stored.pack())))
    assert entry is not None
    return entry
