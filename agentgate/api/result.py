"""The result of `run`, `baseline`, `merge` and `compare`: the verdict, and every report of it."""

from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from agentgate.api.context import load_comment_template
from agentgate.canonical import Json
from agentgate.errors import UsageError
from agentgate.record import keyword_record
from agentgate.records.run import Run
from agentgate.records.verdict import CaseChange, CaseStatus, Decision, Verdict
from agentgate.redact import Redactor
from agentgate.report.figures import count_agent_calls
from agentgate.report.json_report import FORMAT_VERSION, decision_to_json, list_failure_messages
from agentgate.report.view_builder import ReportContext, build_headline, build_view
from agentgate.store.atomic_file import write_file
from agentgate.store.runs import stream_readable_run

if TYPE_CHECKING:
    from agentgate.config.project import Project


@keyword_record
class CaseReport:
    """How one case did."""

    suite: str
    id: str
    passes: int
    trials: int
    status: CaseStatus
    change: CaseChange
    """How it differs from the baseline."""
    messages: tuple[str, ...]
    """Each different thing that went wrong in its trials."""


class RunResult:
    """A run with its verdict. A shard has no verdict of its own, so it is `incomplete` until it is merged."""

    def __init__(
        self,
        run: Run,
        decision: Decision | None,
        redactor: Redactor,
        *,
        project: "Project | None" = None,
        new_baseline: Run | None = None,
        baseline_file: Path | None = None,
    ) -> None:
        self.run = run
        self.decision = decision
        """None for a shard."""
        self.new_baseline = new_baseline
        """The baseline that was measured, if the run was fit to be one."""
        self.baseline_file = baseline_file
        """Where that baseline was stored."""
        self._redactor = redactor
        self._project = project

    def __repr__(self) -> str:
        return f"<RunResult {self.verdict}: {self.headline}>"

    @property
    def id(self) -> str:
        """The run's id, by which the history knows it."""
        return self.run.id

    @property
    def verdict(self) -> Verdict:
        """Equal to one of "pass", "fail", "error", "incomplete" and "review"."""
        return self.decision.verdict if self.decision else Verdict.INCOMPLETE

    @property
    def exit_code(self) -> int:
        """What the command line exits with. For a shard it is 0 if every one of its cases ran."""
        if self.decision:
            return self.decision.exit_code
        _, is_complete = self._shard_progress()
        return 0 if is_complete else Verdict.INCOMPLETE.exit_code

    @property
    def headline(self) -> str:
        """The result in one line."""
        if self.decision:
            return self._redactor(str(build_headline(self.decision)))
        text, _ = self._shard_progress()
        return self._redactor(text)

    @property
    def measures_baseline(self) -> bool:
        """Whether this is an attempt at a baseline, successful or not."""
        return self.decision is not None and self.decision.is_baseline

    @cached_property
    def cases(self) -> list[CaseReport]:
        """The run's cases in order, then those that the change removed. Empty for a shard."""
        if self.decision is None:
            return []
        return [
            CaseReport(
                suite=case.record.suite,
                id=case.record.id,
                passes=case.seen.passes,
                trials=case.seen.trials,
                status=case.status,
                change=case.change,
                messages=tuple(list_failure_messages(case)),
            )
            for case in self.decision.cases
        ]

    def to_dict(self) -> dict[str, Json]:
        """Return what `--json` prints."""
        if self.decision:
            return decision_to_json(self.decision)
        return {
            "version": FORMAT_VERSION,
            "verdict": self.verdict,
            "shard": str(self.run.shard),
            "exit_code": self.exit_code,
            "agent_calls": count_agent_calls(self.run),
        }

    def markdown(self) -> str:
        """Return the pull request comment, in the project's template if it has one."""
        from agentgate.report.markdown import MarkdownRenderer

        template = load_comment_template(self._project) if self._project else MarkdownRenderer()
        return self._redactor(template.render(partial(build_view, self._require_decision(), ReportContext())))

    def junit(self) -> str:
        """Return the report as JUnit XML."""
        from agentgate.report import junit

        return junit.render(self._require_decision()).decode()

    def save(self, path: str | PathLike[str]) -> None:
        """Write the file that `--out` would: the run, or the baseline if one was measured."""
        write_file(Path(path), stream_readable_run(self.stored_form()))

    def stored_form(self) -> Run:
        """Return the run as it is stored. Raises `UsageError` for an attempt that gave no baseline."""
        if not self.measures_baseline:
            return self.run
        if self.new_baseline is None:
            hint = "Fix that, and measure the baseline again."
            raise UsageError(f"no baseline was measured: {self.headline}", hint=hint)
        return self.new_baseline

    def write_reports(self, markdown: Path | None, junit: Path | None) -> None:
        """Write the files of `--markdown` and `--junit`. A shard has neither."""
        if self.decision and markdown:
            write_file(markdown, self.markdown().encode())
        if self.decision and junit:
            write_file(junit, self.junit().encode())

    def _require_decision(self) -> Decision:
        if self.decision is None:
            raise UsageError("a shard has no report", hint="Merge the shards first.")
        return self.decision

    def _shard_progress(self) -> tuple[str, bool]:
        from agentgate.gate.shards import describe_shard_progress

        return describe_shard_progress(self.run)
