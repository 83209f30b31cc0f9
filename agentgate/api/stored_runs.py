"""Finding a stored run by name (a file, a history id, a tag or the latest), and deciding on it again."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agentgate.api.run_names import find_history_entry, locate_history
from agentgate.errors import UsageError
from agentgate.gate.analysis.samples import is_baseline_run
from agentgate.record import record
from agentgate.records.run import Run
from agentgate.records.verdict import Decision
from agentgate.store.database import HistoryError
from agentgate.store.history import LATEST, History
from agentgate.store.history_entries import HistoryEntry
from agentgate.store.runs import PackedRun, RunFile, pack_run, read_run_file, require_usable_baseline
from agentgate.store.state import StateFolder


@record
class StoredRun:
    """A run that was read from a file or from the history, with where it came from."""

    run: Run
    name: str
    """What to call it in a message."""
    digest: str
    history: History
    entry: HistoryEntry | None
    """None for a run that the history does not hold."""
    path: Path | None = None
    """The file that was read, which a command must not write over."""

    @property
    def is_baseline(self) -> bool:
        if self.entry:
            return self.entry.summary.role == "baseline"
        return is_baseline_run(self.run)

    @property
    def has_verdict(self) -> bool:
        return self.entry is not None and self.entry.summary.verdict is not None

    def pack(self) -> PackedRun:
        """Encode the run under the digest that it was read with. Do so before it is priced again."""
        packed = pack_run(self.run)
        return replace(packed, index=replace(packed.index, digest=self.digest))

    def baseline(self) -> "StoredRun | None":
        """Return the baseline that it was compared with. Where that is not known, the local one stands in."""
        if self.entry and self.entry.against:
            return find_run(f"id:{self.entry.against}", self.history.path.parent)
        if self.has_verdict or self.is_baseline:
            return None
        return self.local_baseline()

    def local_baseline(self) -> "StoredRun | None":
        """Return the baseline that is stored beside the history, if there is one."""
        path = StateFolder(self.history.path.parent, self.run.kind).baseline
        if not path.exists():
            return None
        return require_baseline(load_from_file(path, self.history))

    def decide(self, against: "StoredRun | None" = None) -> Decision:
        """Return the decision that it had at the time, or its decision as a change `against` a baseline."""
        if against or not self.is_baseline:
            return self.decide_as_change(against or self.baseline())
        return self._decide_as_baseline()

    def decide_as_change(self, against: "StoredRun | None") -> Decision:
        return decide_at_current_prices(self.run, against.run if against else None)

    def _decide_as_baseline(self) -> Decision:
        from agentgate.gate.baseline_gate import BaselineGate

        run = self.run
        accept: tuple[str, ...] = ()
        if self.entry:
            accept = self.entry.summary.accept
            if self.entry.measured:
                run = self.history.load(self.entry, measured=True)
        stored_previous = self.baseline()
        previous = stored_previous.run if stored_previous else None
        _reprice(run, previous)
        gate = BaselineGate(run, previous, accept)
        findings = gate.assess()
        if is_baseline_run(run):
            # It was stored, so it had enough trials. Its replies may differ because the code did.
            findings.wanted.clear()
        return gate.decide(findings)


def decide_at_current_prices(run: Run, baseline: Run | None) -> Decision:
    """Decide on a run as it stands, with both sides priced from the same table."""
    from agentgate.gate.change_gate import compare_runs

    _reprice(run, baseline)
    return compare_runs(run, baseline)


def find_run(name: str | None, config: Path | None = None) -> StoredRun:
    """Find a run in a file or in the history beside `config`. A name that fits two runs is refused."""
    history = locate_history(config)
    if name is None or (name == LATEST and not Path(name).is_file()):
        return _find_latest(history)
    if entry := find_history_entry(name, history):
        return load_from_history(entry, history)
    return load_from_file(Path(name), history)


def find_baseline(name: str | None, config: Path | None = None) -> StoredRun:
    return require_baseline(find_run(name, config))


def require_baseline(stored: StoredRun) -> StoredRun:
    """Return the run, or raise `UsageError` if it cannot serve as a baseline."""
    require_usable_baseline(stored.run, stored.name)
    return stored


def load_from_history(entry: HistoryEntry, history: History) -> StoredRun:
    return StoredRun(history.load(entry), entry.id, entry.body, history, entry)


def load_from_file(path: Path, history: History) -> StoredRun:
    return replace(_link_to_history(read_run_file(path), str(path), history), path=path)


def load_copy(run: Run, history: History) -> StoredRun:
    """Return a copy of a run that is in memory, as if it had been written to a file and read again."""
    packed = pack_run(run)
    return _link_to_history(RunFile(packed.unpack(run.id), packed.digest), run.id, history)


def _link_to_history(file: RunFile, name: str, history: History) -> StoredRun:
    entry = None
    with suppress(HistoryError):
        entry = history.find_by_digest(file.digest)
    return StoredRun(file.run, name, file.digest, history, entry)


def _find_latest(history: History) -> StoredRun:
    """`latest.json` is newer than the history if the action wrote it, or if the history refused the run."""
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


def _reprice(run: Run, baseline: Run | None) -> None:
    from agentgate.runner.pricing import Pricing

    pricing = Pricing(run.policy.prices)
    pricing.reprice(run)
    if baseline:
        pricing.reprice(baseline)
