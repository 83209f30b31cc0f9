"""Keeping a run: as the latest, in the history, and where `--out` says. None of it may cost the verdict."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from agentgate import limits
from agentgate.api.stored_runs import StoredRun
from agentgate.cli.console import Console
from agentgate.errors import AgentgateError
from agentgate.gate.analysis.samples import is_baseline_run
from agentgate.gate.analysis.trend import build_trend_point
from agentgate.phrase import escape_controls
from agentgate.record import record
from agentgate.records.run import Run
from agentgate.records.verdict import Decision
from agentgate.report.view_builder import build_headline
from agentgate.store.atomic_file import CompressedFile, write_file
from agentgate.store.database import HistoryError
from agentgate.store.history import SPARE_FILE, History
from agentgate.store.history_entries import BaselineLink, HistorySummary, NewHistoryEntry
from agentgate.store.runs import compress_run
from agentgate.store.state import StateFolder

_LARGE = 1024 * limits.MB


@record
class RunStore:
    shell: Console
    state: StateFolder
    against: StoredRun | None = None
    saves: bool = True

    def run(self, decision: Decision, out: Path | None) -> bool:
        """Whether it is now in a file that `--resume` reads."""
        data = compress_run(decision.run)
        stored = self._as_latest(data)
        self._save(judged(decision, data, self.against))
        self._audit(decision)
        if out:
            write_file(out, data)
        return stored or bool(out and out.is_file())

    def aside(self, decision: Decision) -> None:
        """Keep a run of a carousel, which does not become the latest."""
        self._save(judged(decision, compress_run(decision.run), self.against))
        self._audit(decision)

    def shard(self, run: Run, out: Path | None) -> bool:
        data = compress_run(run)
        stored = self._as_latest(data)
        self._save(NewHistoryEntry(summary_of(run), data))
        if out:
            write_file(out, data)
        return stored or bool(out and out.is_file())

    def baseline(self, decision: Decision, made: Run | None, out: Path, accept: Sequence[str] = ()) -> None:
        record = judged(decision, compress_run(decision.run), self.against)
        record = replace(record, summary=replace(record.summary, accept=tuple(accept)))
        if made:
            record = replace(record, body=compress_run(made), measured=record.body)
        self._save(record)
        self._audit(decision)
        if made:
            if out == self.state.baseline:
                self.state.prepare()
            write_file(out, record.body)

    def _as_latest(self, data: CompressedFile) -> bool:
        if problem := self.state.save_latest(data):
            self.shell.warn(problem)
        return not problem

    def _audit(self, decision: Decision) -> None:
        if decision.run.policy.contracts:
            from agentgate.audit import log

            if warning := log.log_decision(decision, self.state):
                self.shell.warn(warning)

    def _save(self, record: NewHistoryEntry) -> None:
        if not self.saves:
            return
        history, spare = History(self.state.folder), History(self.state.folder, SPARE_FILE)
        try:
            self.state.prepare()
            self._catch_up(history, spare)
            history.save(record)
        except AgentgateError as error:
            try:
                spare.save(record)
            except HistoryError:
                self.shell.warn(f"the run is not in the history. {error}")
            else:
                self.shell.warn(
                    f"{error}\nThe run waits in {spare.path}, and joins the history with a later one."
                )
        if history.size() > _LARGE:
            self.shell.warn(
                f"the history takes {history.size() // limits.MB:,} MB; see `agentgate history prune`."
            )

    def _catch_up(self, history: History, spare: History) -> None:
        """A spare that is itself unusable must not keep new runs out of the history."""
        try:
            history.move_runs_from(spare)
        except HistoryError as error:
            if error.place is None or error.place.file != str(spare.path):
                raise
            self.shell.warn(error)


def summary_of(run: Run, origin: str = "") -> HistorySummary:
    """Of a run that was not judged here."""
    measured = is_baseline_run(run)
    own = run.trend[-1] if run.trend and run.trend[-1].run == run.id else None
    return HistorySummary(
        role="shard" if run.shard else "baseline" if measured else "run",
        kind=run.kind,
        config=_config_of(run),
        origin=escape_controls(origin),
        carousel=run.carousel,
        whole=not (run.selection or run.shard) and all(case.completed_trials() for case in run.cases),
        point=own or build_trend_point(run, every_trial=measured),
    )


def judged(
    decision: Decision, data: CompressedFile, against: StoredRun | None, origin: str = ""
) -> NewHistoryEntry:
    """`against` is where the baseline was read from. One that came from nowhere is stored with the run."""
    run, baseline = decision.run, decision.baseline
    summary = replace(
        summary_of(run, origin), verdict=decision.verdict, headline=str(build_headline(decision))
    )
    if decision.is_baseline:
        summary = replace(summary, role="baseline")
        if baseline is None:
            summary = replace(summary, point=build_trend_point(run, every_trial=True))
    if baseline is None:
        return NewHistoryEntry(summary, data)
    if against:
        source = BaselineLink(
            against.digest,
            lambda: NewHistoryEntry(summary_of(baseline, against.name), compress_run(baseline)),
        )
    else:
        whole = NewHistoryEntry(summary_of(baseline, origin or "the base commit"), compress_run(baseline))
        source = BaselineLink(whole.body.digest, lambda: whole)
    return NewHistoryEntry(summary, data, against=source)


def _config_of(run: Run) -> str:
    """With its flags, because another `--model` is another agent."""
    return " ".join([Path(run.config).name, *run.flags])
