"""Saving runs beside the config: as the latest run, in the history, in the audit log and to `--out`.

Only a failure to write `--out` or a baseline is an error. Everything else is a warning, because a
read-only checkout or a damaged history must not cost the verdict.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from agentgate import limits
from agentgate.api.stored_runs import StoredRun
from agentgate.errors import AgentgateError
from agentgate.gate.analysis.samples import is_baseline_run
from agentgate.gate.analysis.trend import build_trend_point
from agentgate.phrase import escape_controls
from agentgate.record import record
from agentgate.records.run import Run
from agentgate.records.verdict import Decision
from agentgate.report.view_builder import build_headline
from agentgate.store.atomic_file import write_file
from agentgate.store.database import HistoryError
from agentgate.store.history import SPARE_FILE, History
from agentgate.store.history_entries import BaselineLink, HistorySummary, NewHistoryEntry
from agentgate.store.runs import PackedRun, pack_run, stream_readable_run
from agentgate.store.state import StateFolder

_LARGE_HISTORY_BYTES = 1024 * limits.MB


@record
class RunStore:
    """Saves runs to one project's `.agentgate/` folder."""

    warn: Callable[[object], None]
    state: StateFolder
    compared_with: StoredRun | None = None
    """The stored baseline that the runs were compared with, which the history links them to."""
    use_history: bool = True

    def save_run(self, decision: Decision, out: Path | None) -> bool:
        """Save the run of a change. Returns whether it is now in a file that `--resume` reads."""
        data = pack_run(decision.run)
        is_latest = self._save_as_latest(data)
        self._add_to_history(history_record(decision, data, self.compared_with))
        self._add_to_audit_log(decision)
        return _write_out(out, decision.run, data) or is_latest

    def save_to_history(self, decision: Decision) -> None:
        """Save a run that must not become the latest, such as one model's run in a `carousel`."""
        self._add_to_history(history_record(decision, pack_run(decision.run), self.compared_with))
        self._add_to_audit_log(decision)

    def save_shard(self, run: Run, out: Path | None) -> bool:
        """Save a shard. Returns whether it is now in a file that `--resume` reads."""
        data = pack_run(run)
        is_latest = self._save_as_latest(data)
        self._add_to_history(NewHistoryEntry(summarize_run(run), data))
        return _write_out(out, run, data) or is_latest

    def save_baseline(
        self, decision: Decision, new_baseline: Run | None, out: Path, accept: Sequence[str] = ()
    ) -> None:
        """Save a measurement to the history, and write the baseline that it gave, if any, to `out`."""
        entry = history_record(decision, pack_run(decision.run), self.compared_with)
        entry = replace(entry, summary=replace(entry.summary, accept=tuple(accept)))
        if new_baseline:
            entry = replace(entry, body=pack_run(new_baseline), measured=entry.body)
        self._add_to_history(entry)
        self._add_to_audit_log(decision)
        if new_baseline and out == self.state.baseline:
            self.state.prepare()
            write_file(out, entry.body)
        elif new_baseline:
            _write_out(out, new_baseline, entry.body)

    def _save_as_latest(self, data: PackedRun) -> bool:
        problem = self.state.save_latest(data)
        if problem:
            self.warn(problem)
        return not problem

    def _add_to_audit_log(self, decision: Decision) -> None:
        if not decision.run.policy.contracts:
            return
        from agentgate.audit import log

        if warning := log.log_decision(decision, self.state):
            self.warn(warning)

    def _add_to_history(self, entry: NewHistoryEntry) -> None:
        """If the history cannot be written, the run waits in a spare database beside it."""
        if not self.use_history:
            return
        history = History(self.state.folder)
        spare = History(self.state.folder, SPARE_FILE)
        try:
            self.state.prepare()
            self._import_waiting_runs(history, spare)
            history.save(entry)
        except AgentgateError as error:
            try:
                spare.save(entry)
            except HistoryError:
                self.warn(f"the run is not in the history. {error}")
            else:
                self.warn(f"{error}\nThe run waits in {spare.path}, and joins the history with a later one.")
        if history.size() > _LARGE_HISTORY_BYTES:
            self.warn(f"the history takes {history.size() // limits.MB:,} MB; see `agentgate history prune`.")

    def _import_waiting_runs(self, history: History, spare: History) -> None:
        try:
            history.move_runs_from(spare)
        except HistoryError as error:
            # A spare that is itself unusable must not keep new runs out of the history.
            if error.place is None or error.place.file != str(spare.path):
                raise
            self.warn(error)


def summarize_run(run: Run, origin: str = "") -> HistorySummary:
    """Return the history's summary of a run that has no verdict here, such as an imported one."""
    is_baseline = is_baseline_run(run)
    if run.trend and run.trend[-1].run == run.id:
        point = run.trend[-1]
    else:
        point = build_trend_point(run, every_trial=is_baseline)
    summary = HistorySummary(
        role="baseline" if is_baseline else "run",
        kind=run.kind,
        # With its flags, because another `--model` is another agent.
        config=" ".join([Path(run.config).name, *run.flags]),
        origin=escape_controls(origin),
        carousel=run.carousel,
        whole=not (run.selection or run.shard) and all(case.completed_trials() for case in run.cases),
        point=point,
    )
    return replace(summary, role="shard") if run.shard else summary


def history_record(
    decision: Decision, data: PackedRun, compared_with: StoredRun | None, origin: str = ""
) -> NewHistoryEntry:
    """Return what the history stores for a run with a verdict.

    `compared_with` is where the decision's baseline was read from. A baseline that was read from nowhere,
    because it was measured on demand, is stored with the run.
    """
    run = decision.run
    baseline = decision.baseline
    summary = replace(
        summarize_run(run, origin), verdict=decision.verdict, headline=str(build_headline(decision))
    )
    if decision.is_baseline:
        summary = replace(summary, role="baseline")
        if baseline is None:
            summary = replace(summary, point=build_trend_point(run, every_trial=True))
    if baseline is None:
        return NewHistoryEntry(summary, data)
    if compared_with:
        link = BaselineLink(
            compared_with.digest,
            lambda: NewHistoryEntry(summarize_run(baseline, compared_with.name), pack_run(baseline)),
        )
    else:
        on_demand = NewHistoryEntry(summarize_run(baseline, origin or "the base commit"), pack_run(baseline))
        link = BaselineLink(on_demand.body.digest, lambda: on_demand)
    return NewHistoryEntry(summary, data, against=link)


def _write_out(out: Path | None, run: Run, packed: PackedRun) -> bool:
    """Returns whether the run can be read back from `out`, which may be a device such as /dev/stdout."""
    if out is None:
        return False
    write_file(out, stream_readable_run(run, packed))
    return out.is_file()
