"""`pipeline improve` from start to end: plans the search, sets up the improver, and saves what it found.

The search itself, and the test on held-out cases, are in `improver`.
"""

import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from pydantic_core import to_json

from agentgate.api.context import RunContext
from agentgate.api.local_run import build_request
from agentgate.api.targets import check_output_paths
from agentgate.canonical import Json
from agentgate.capture.redaction import redact_value
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.selection import select_cases
from agentgate.errors import AgentgateError, UsageError
from agentgate.generate.drafter import WriterModel
from agentgate.optimize import reports
from agentgate.optimize.budget import OptimizationBudget
from agentgate.optimize.improver import ImprovementOutcome, ImprovementResult, PromptImprover
from agentgate.optimize.measurement import PromptEvaluator
from agentgate.optimize.plan import ImprovementPlan, plan_improvement
from agentgate.optimize.prompt_file import select_prompt
from agentgate.optimize.proposals import OptimizerModel
from agentgate.optimize.search import SearchGoal, SearchRound
from agentgate.optimize.workspace import open_workspace
from agentgate.record import keyword_record
from agentgate.records.llm_settings import Sampling
from agentgate.records.run import CaseSelection
from agentgate.store.atomic_file import write_file
from agentgate.store.state import StateFolder


@keyword_record
class ImprovementOptions:
    """The flags of `agentgate pipeline improve`, whose help explains each."""

    config: Path
    prompt: Path | None
    model: str | None
    optimizer: str | None
    max_tokens: int | None
    target_score: float
    max_rounds: int
    budget: float | None
    max_calls: int | None
    runs: int
    no_write: bool
    suite: tuple[str, ...]
    case: tuple[str, ...]
    tag: tuple[str, ...]
    concurrency: int | None


@dataclass(slots=True)
class SavedImprovement:
    """What was written after the search. There are no copies of the prompt if it found no edit."""

    diff: str
    prompt_written: bool = False
    """Whether the user's own prompt file now has the edit."""
    original_copy: str | None = None
    edited_copy: str | None = None
    report: Json = field(default_factory=dict)
    """The redacted content of `report.json`, which `--json` also prints."""


class Improvement:
    """One attempt to improve a prompt. Creating it loads the project and plans, but calls nothing."""

    def __init__(self, options: ImprovementOptions, context: RunContext) -> None:
        if math.isnan(options.target_score + (options.budget or 0)):
            raise UsageError("`--target-score` and `--budget` take numbers")
        self._options = options
        self._context = context
        project = context.load_project(options.config, LoadOptions(model=options.model))
        self.prompt, self._project = select_prompt(project, options.prompt)
        self.prompt.check_not_program()
        self.budget = OptimizationBudget(options.budget, options.max_calls)
        self._state = StateFolder(self._project.file)
        self.plan = self._make_plan()
        self._optimizer_model = options.optimizer or _choose_default_optimizer(self._project)
        folder_name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
        self._folder = self._state.folder / "improve" / folder_name

    @contextmanager
    def open_improver(self, on_round: Callable[[SearchRound], None]) -> Iterator[PromptImprover]:
        """Check that the results can be written, and yield an improver that works on a copy of the prompt."""
        context = self._context
        sampling = Sampling(max_tokens=self._options.max_tokens)
        writer = WriterModel(
            self._optimizer_model, self._project.config, context.environment, context.redactor, sampling
        )
        optimizer = OptimizerModel(writer, self.budget)
        check_output_paths([self._folder], [])
        if not self._options.no_write:
            self.prompt.check_writable()
        request = build_request(context, self._project, self._options.concurrency)
        with open_workspace(request, self.prompt) as workspace:
            measure = PromptEvaluator(request, workspace, self.budget).measure
            yield PromptImprover(self.prompt.text, self.plan, measure, optimizer, self.budget, on_round)

    def save(self, result: ImprovementResult) -> SavedImprovement:
        """Write the report and the prompts. A usage error that came before any call is raised instead."""
        if isinstance(result.error, UsageError) and not self.budget.agent_calls:
            raise result.error
        self._state.prepare()
        # The prompt may be readable by its owner alone, so its copies must be too.
        self._folder.mkdir(0o700, parents=True)
        saved = SavedImprovement(reports.format_diff(self.prompt, result.text))
        if result.text != self.prompt.text:
            self._write_prompts(result, saved)
        report = {
            **reports.serialize_plan(self.plan, self.prompt),
            **reports.serialize_result(result, self.plan, self.budget),
            "written": saved.prompt_written,
            "original": saved.original_copy,
            "edited": saved.edited_copy,
            "diff": saved.diff,
        }
        saved.report = redact_value(report, self._context.redactor)
        write_file(
            self._folder / "report.json", to_json({"format": reports.FORMAT, **saved.report}, indent=1)
        )
        return saved

    def _make_plan(self) -> ImprovementPlan:
        options = self._options
        cases = select_cases(self._project.cases, CaseSelection(options.suite, options.case, options.tag))
        goal = SearchGoal(options.target_score, options.max_rounds, options.runs)
        plan = plan_improvement(cases, goal, self.budget)
        earlier_reports = sorted(
            self._state.folder.glob("improve/*/report.json"), key=lambda path: path.stat().st_mtime_ns
        )
        return replace(plan, earlier_tests=reports.count_earlier_tests(earlier_reports, plan, self.prompt))

    def _write_prompts(self, result: ImprovementResult, saved: SavedImprovement) -> None:
        """Copy both versions of the prompt, and only then change the user's file."""
        improved = result.outcome is ImprovementOutcome.IMPROVED
        suffix = self.prompt.path.suffix
        edited_name = "improved" if improved else "unconfirmed"
        original_copy = self._folder / f"original{suffix}"
        edited_copy = self._folder / f"{edited_name}{suffix}"
        write_file(original_copy, self.prompt.data)
        write_file(edited_copy, self.prompt.encode(result.text))
        saved.original_copy = str(original_copy)
        saved.edited_copy = str(edited_copy)
        if improved and not self._options.no_write:
            try:
                self.prompt.rewrite(result.text)
            except AgentgateError as error:
                result.error = error
            saved.prompt_written = not result.error


def _choose_default_optimizer(project: Project) -> str:
    agent_models = [agent.main_model for agent in project.config.agents if agent.main_model]
    if model := next(iter((*project.config.judge.model, *agent_models)), None):
        return model
    raise UsageError("no model is chosen to propose edits", hint="Give `--optimizer PROVIDER:MODEL`.")
