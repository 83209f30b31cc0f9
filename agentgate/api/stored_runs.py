"""The one way from a name on the command line to a stored run: a file, a history id, a tag, or the latest."""

from contextlib import suppress
from pathlib import Path

from agentgate.api.run_names import find_history_entry, locate_history
from agentgate.canonical import sha256
from agentgate.errors import UsageError
from agentgate.gate.analysis.samples import is_baseline_run
from agentgate.record import record
from agentgate.records.run import Run
from agentgate.records.verdict import Decision
from agentgate.store.database import HistoryError
from agentgate.store.history import LATEST, History
from agentgate.store.history_entries import HistoryEntry
from agentgate.store.runs import decode_run, read_run_bytes, require_usable_baseline
from agentgate.store.state import StateFolder


@record
class StoredRun:
    run: Run
    name: str
    """What to call it in a message."""
    digest: str
    history: History
    entry: HistoryEntry | None
    """None for a file that the history does not hold."""
    path: Path | None = None
    """The file that was read, which a command must not write over."""

    @property
    def is_baseline(self) -> bool:
        return self.entry.summary.role == "baseline" if self.entry else is_baseline_run(self.run)

    @property
    def was_judged(self) -> bool:
        return self.entry is not None and self.entry.summary.verdict is not None

    def baseline(self) -> "StoredRun | None":
        """The one that it was judged against. Where that is not known, the local one stands in."""
        if self.entry and self.entry.against:
            return find_run(f"id:{self.entry.against}", self.history.path.parent)
        return None if self.was_judged or self.is_baseline else self.local_baseline()

    def local_baseline(self) -> "StoredRun | None":
        path = StateFolder(self.history.path.parent, self.run.kind).baseline
        return require_baseline(load_from_file(path, self.history)) if path.exists() else None

    def decision(self, against: "StoredRun | None" = None) -> Decision:
        """Judged again as it was at the time, or as a change `against` another baseline."""
        if against or not self.is_baseline:
            return self.as_a_change(against or self.baseline())
        from agentgate.gate.baseline_gate import BaselineGate

        run = self.history.load(self.entry, measured=True) if self.entry and self.entry.measured else self.run
        gate = BaselineGate(
            run, _priced(run, self.baseline()), self.entry.summary.accept if self.entry else ()
        )
        findings = gate.assess()
        if is_baseline_run(run):
            # It was stored, so it was deep enough. Its replies may differ because the code did.
            findings.wanted.clear()
        return gate.decide(findings)

    def as_a_change(self, against: "StoredRun | None") -> Decision:
        from agentgate.gate.change_gate import compare_runs

        return compare_runs(self.run, _priced(self.run, against))


def _priced(run: Run, against: StoredRun | None) -> Run | None:
    """The baseline, with both sides priced from one table."""
    from agentgate.runner.pricing import Pricing

    pricing = Pricing(run.policy.prices)
    pricing.reprice(run)
    if against is None:
        return None
    pricing.reprice(against.run)
    return against.run


def find_run(name: str | None, config: Path | None = None) -> StoredRun:
    """`config` is the file or folder beside which the history is. A name that fits two things is refused."""
    history = locate_history(config)
    if name is None or (name == LATEST and not Path(name).is_file()):
        return _latest(history)
    entry = find_history_entry(name, history)
    return load_from_history(entry, history) if entry else load_from_file(Path(name), history)


def find_baseline(name: str | None, config: Path | None = None) -> StoredRun:
    return require_baseline(find_run(name, config))


def require_baseline(stored: StoredRun) -> StoredRun:
    """Refuse a run that cannot be a baseline."""
    require_usable_baseline(stored.run, stored.name)
    return stored


def load_from_history(entry: HistoryEntry, history: History) -> StoredRun:
    return StoredRun(history.load(entry), entry.id, entry.body, history, entry)


def load_from_file(path: Path, history: History) -> StoredRun:
    data = read_run_bytes(path)
    digest, entry = sha256(data), None
    with suppress(HistoryError):
        entry = history.find_by_digest(digest)
    return StoredRun(decode_run(data, str(path)), str(path), digest, history, entry, path)


def _latest(history: History) -> StoredRun:
    """The file is newer where the action wrote it, or where the history could not take the run."""
    file = StateFolder(history.path.parent).latest
    try:
        entry = history.latest()
    except HistoryError:
        if not file.exists():
            raise
        entry = None
    if file.exists() and (entry is None or file.stat().st_mtime > entry.saved):
        return load_from_file(file, history)
    if entry is None:
        hint = "Make one with `agentgate run`, or name a file that `--out` wrote."
        raise UsageError(f"there is no run in `{history.path.parent}` yet", hint=hint)
    return load_from_history(entry, history)
