"""What `generate` says when it is done: what it kept and dropped, what that cost, and what to do next."""

import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from agentgate.canonical import Json
from agentgate.capture.redaction import redact_value
from agentgate.cli.console import Console
from agentgate.config.placeholders import reads_expected
from agentgate.config.project import Project
from agentgate.errors import AgentgateError
from agentgate.generate.agent_profile import has_native_config
from agentgate.generate.case_file import CaseFileWriter, find_unused_path, render_cases
from agentgate.generate.drafter import DraftResult
from agentgate.generate.quotas import CaseQuota
from agentgate.phrase import format_amount, pluralize, truncate
from agentgate.records.case_kinds import classify_case
from agentgate.records.reply import Usage
from agentgate.records.verdict import Verdict
from agentgate.store.atomic_file import write_file
from agentgate.store.state import StateFolder

_SHOWN = 5


@dataclass(slots=True)
class Summary:
    shell: Console
    project: Project | None
    suite: str | None
    skipped: Counter[str]
    """Recorded examples that were left out, by the reason."""
    plan: str = ""
    """Set when nothing was to be written."""
    orders: list[CaseQuota] = field(default_factory=list)
    model: str | None = None
    drafted: DraftResult = field(default_factory=lambda: DraftResult(0))
    cases: list[dict[str, Json]] = field(default_factory=list)
    duplicates: int = 0
    file: Path | None = None
    rejects: Path | None = None
    unwritten: AgentgateError | None = None

    def store(self, file: CaseFileWriter) -> None:
        try:
            file.save(self.cases)
            self.file = file.path if file.saved else None
        except AgentgateError as error:
            self.unwritten = error
        if not self.drafted.rejected:
            return
        state = StateFolder(self.project.file if self.project else Path("agentgate.yaml"))
        path = find_unused_path(state.folder / "rejected" / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}.json")
        kept = {"format": "agentgate-rejected-drafts", "version": 1, "drafts": self._rejected()}
        try:
            state.prepare()
            write_file(path, json.dumps(kept, ensure_ascii=False, indent=2).encode())
            self.rejects = path
        except AgentgateError as error:
            self.shell.warn(error)

    def finish(self) -> int:
        """Print it, and give the exit code."""
        shell, error = self.shell, self.unwritten or self.drafted.error
        short = not self.cases or len(self.cases) < self.drafted.asked
        code = 0 if self.plan else error.exit_code if error else Verdict.INCOMPLETE.exit_code * short
        if shell.as_json:
            shell.print_json(self._data(code, error))
        else:
            if self.unwritten:
                shell.echo(render_cases(self.cases))
            shell.echo("\n".join(self._lines()))
        if error:
            shell.echo(f"error: {error}", err=True)
        elif self.drafted.interrupted:
            shell.echo("Interrupted.", err=True)
        return code

    def _rejected(self) -> Json:
        return redact_value([asdict(one) for one in self.drafted.rejected], self.shell.redact)

    def _data(self, code: int, error: AgentgateError | None) -> Json:
        usage = self.drafted.usage
        return {
            "version": 1,
            "exit_code": code,
            "file": str(self.file) if self.file else None,
            "model": self.model,
            "asked": [asdict(order) for order in self.orders],
            "cases": self.cases,
            "mended": self.drafted.repaired,
            "duplicates": self.duplicates,
            "rejected": self._rejected(),
            "skipped": {self.shell.redact(why): number for why, number in self.skipped.items()},
            "model_calls": usage.calls,
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cost_usd": usage.cost_usd if usage.calls else 0,
            "error": self.shell.redact(error.message) if error else None,
        }

    def _lines(self) -> Iterator[str]:
        drafted = self.drafted
        for why, number in self.skipped.most_common(_SHOWN):
            yield f"Left out {pluralize(number, 'example')}: {why}"
        if self.duplicates:
            pin = "" if self.model or not self.project else " `--again` allows inputs that your cases have."
            yield f"Dropped {pluralize(self.duplicates, 'duplicate')}.{pin}"
        if drafted.rejected:
            where = f", kept in {self.rejects}" if self.rejects else ""
            yield f"Rejected {pluralize(len(drafted.rejected), 'draft')}{where}:"
            for why, number in Counter(one.problem for one in drafted.rejected).most_common(_SHOWN):
                yield f"  {number:,} × {truncate(' '.join(self.shell.redact(why).split()), 200)}"
        if drafted.usage.calls:
            yield _cost(drafted.usage)
        if self.plan:
            yield self.plan
        elif self.file:
            kinds = Counter(kind for case in self.cases for kind in sorted(classify_case(case["tags"])))
            of = f" of {drafted.asked:,}" if len(self.cases) < drafted.asked else ""
            detail = ": " + ", ".join(f"{n:,} {kind}" for kind, n in kinds.items()) if self.model else ""
            noun = "case" if len(self.cases) == 1 and not of else "cases"
            yield f"Wrote {len(self.cases):,}{of} {noun} to {self.file}{detail}."
            yield from self._next_step(self.file)
        elif not self.unwritten:
            weak = " A stronger `--model` may do better." if drafted.rejected and not drafted.error else ""
            yield f"No case was written.{weak}"

    def _next_step(self, file: Path) -> Iterator[str]:
        project = self.project
        name = Path(os.path.relpath(file, project.file.parent if project else ".")).as_posix()
        if project and (known := self._already_read(project, file)):
            yield known
        elif project and not has_native_config(project):
            yield "Review them. They are in agentgate's format, so they need a suite in an agentgate.yaml."
        elif project and (suite := self._fitting_suite(project)):
            yield f"Review them, then add {json.dumps(name)} to the `cases` of the suite `{suite}`."
        else:
            config = project.file if project else "an agentgate.yaml, which `agentgate init` writes"
            yield f"Review them, then add this under `suites` in {config}:"
            yield f"  - {{name: {json.dumps(file.stem)}, cases: {json.dumps(name)}}}"
        if not (project and project.config.judge.model) and any(
            "judge" in check for case in self.cases for check in case["checks"]
        ):
            yield "Some checks need a `judge` in the config."

    def _already_read(self, project: Project, file: Path) -> str:
        """A suite's glob may take the new file in at once."""
        try:
            cases = self.shell.load_project(project.loaded_from, project.options).cases
        except AgentgateError as error:
            return f"A suite's glob matches the file, but its cases do not fit there; move it.\n{error}"
        ours = {name for name in {case.place.file for case in cases} if file.samefile(name)}
        suite = next((case.suite for case in cases if case.place.file in ours), None)
        return f"Review them now: the suite `{suite}` already reads this file." if suite else ""

    def _fitting_suite(self, project: Project) -> str:
        """One whose own checks or columns would not ask for what these cases lack."""
        suites = project.config.suites
        suite = next(one for one in suites if one.name == (self.suite or suites[0].name))
        return "" if suite.columns or any(map(reads_expected, suite.checks)) else suite.name


def _cost(usage: Usage) -> str:
    tokens = f", {usage.input_tokens:,} tokens in and {usage.output_tokens:,} out" if usage.billed else ""
    why = "the model has no price; add one under `prices`" if usage.billed else "no tokens were reported"
    cost = f"unknown, as {why}" if usage.cost_usd is None else format_amount("usd", usage.cost_usd)
    return f"{pluralize(usage.calls, 'model call')}{tokens}. Cost: {cost}."
