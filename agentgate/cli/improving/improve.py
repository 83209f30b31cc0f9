"""`pipeline improve`."""

import math
import secrets
import sys
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NoReturn

from pydantic_core import to_json

from agentgate.agents.prompt import PromptSettings
from agentgate.api.targets import check_output_paths
from agentgate.canonical import Json
from agentgate.capture.redaction import redact_value
from agentgate.cli.console import Console, open_console
from agentgate.cli.run import request_for
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.selection import select_cases
from agentgate.errors import AgentgateError, UsageError
from agentgate.generate.drafter import WriterModel
from agentgate.optimize import reports as telling
from agentgate.optimize.budget import OptimizationBudget
from agentgate.optimize.improver import ImprovementOutcome, ImprovementResult, PromptImprover
from agentgate.optimize.measurement import PromptEvaluator
from agentgate.optimize.plan import ImprovementPlan, plan_improvement
from agentgate.optimize.prompt_file import PromptFile, select_prompt
from agentgate.optimize.proposals import OptimizerModel
from agentgate.optimize.search import SearchGoal, SearchRound
from agentgate.optimize.workspace import open_workspace
from agentgate.record import record
from agentgate.records.llm_settings import Sampling
from agentgate.records.run import CaseSelection
from agentgate.signals import run_interruptibly
from agentgate.store.atomic_file import write_file
from agentgate.store.state import StateFolder


@record
class Flags:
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
    dry_run: bool
    suites: tuple[str, ...]
    cases: tuple[str, ...]
    tags: tuple[str, ...]
    concurrency: int | None
    as_json: bool


def improve(flags: Flags) -> None:
    with open_console(as_json=flags.as_json) as shell:
        if math.isnan(flags.target_score + (flags.budget or 0)):
            raise UsageError("`--target-score` and `--budget` take numbers")
        file, project = select_prompt(
            shell.load_project(flags.config, LoadOptions(model=flags.model)), flags.prompt
        )
        file.check_not_program()
        purse, state = OptimizationBudget(flags.budget, flags.max_calls), StateFolder(project.file)
        plan = _plan(flags, project, file, purse)
        optimizer = flags.optimizer or _default_optimizer(project)
        shell.echo(telling.format_plan(plan, file))
        for warning in plan.list_warnings():
            shell.warn(warning)
        if flags.dry_run:
            if flags.as_json:
                shell.print_json(telling.serialize_plan(plan, file))
            return
        sampling = Sampling(max_tokens=flags.max_tokens)
        propose = OptimizerModel(
            WriterModel(optimizer, project.config, shell.environment, shell.redact, sampling), purse
        )
        folder = state.folder / "improve" / f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}"
        check_output_paths([folder], [])
        if not flags.no_write:
            file.check_writable()
        request = request_for(shell, project, flags.concurrency)
        with open_workspace(request, file) as stage:
            measure = PromptEvaluator(request, stage, purse).measure
            improver = PromptImprover(file.text, plan, measure, propose, purse, partial(_show_round, shell))
            result = run_interruptibly(improver.run())
        if isinstance(result.error, UsageError) and not purse.agent_calls:
            raise result.error
        state.prepare()
        # The prompt may be readable by its owner alone, and so must its copies be.
        folder.mkdir(0o700, parents=True)
        _finish(
            shell, result, plan, purse, file, folder, _keep(result, file, folder, write=not flags.no_write)
        )


def _plan(flags: Flags, project: Project, file: PromptFile, purse: OptimizationBudget) -> ImprovementPlan:
    chosen = select_cases(project.cases, CaseSelection(flags.suites, flags.cases, flags.tags))
    plan = plan_improvement(chosen, SearchGoal(flags.target_score, flags.max_rounds, flags.runs), purse)
    found = StateFolder(project.file).folder.glob("improve/*/report.json")
    reports = sorted(found, key=lambda path: path.stat().st_mtime_ns)
    return replace(plan, earlier_tests=telling.count_earlier_tests(reports, plan, file))


def _default_optimizer(project: Project) -> str:
    agents = (agent.model for agent in project.config.agents if isinstance(agent, PromptSettings))
    if model := next(iter((*project.config.judge.model, *agents)), None):
        return model
    raise UsageError("no model is chosen to propose edits", hint="Give `--optimizer PROVIDER:MODEL`.")


def _show_round(shell: Console, done: SearchRound) -> None:
    shell.echo(telling.format_round(done))


def _keep(result: ImprovementResult, file: PromptFile, folder: Path, *, write: bool) -> dict[str, Json]:
    """Both versions are safe before the user's file is touched."""
    if result.text == file.text:
        return {"written": False, "original": None, "edited": None}
    improved = result.outcome is ImprovementOutcome.IMPROVED
    original = folder / f"original{file.path.suffix}"
    edited = folder / f"{'improved' if improved else 'unconfirmed'}{file.path.suffix}"
    write_file(original, file.data)
    write_file(edited, file.encode(result.text))
    try:
        if improved and write:
            file.rewrite(result.text)
    except AgentgateError as error:
        result.error = error
    return {
        "written": improved and write and not result.error,
        "original": str(original),
        "edited": str(edited),
    }


def _finish(
    shell: Console,
    result: ImprovementResult,
    plan: ImprovementPlan,
    purse: OptimizationBudget,
    file: PromptFile,
    folder: Path,
    kept: Json,
) -> NoReturn:
    diff = telling.format_diff(file, result.text)
    data = (
        telling.serialize_plan(plan, file)
        | telling.serialize_result(result, plan, purse)
        | kept
        | {"diff": diff}
    )
    data = redact_value(data, shell.redact)
    write_file(folder / "report.json", to_json({"format": telling.FORMAT, **data}, indent=1))
    if shell.as_json:
        shell.print_json(data)
    shell.echo("\n".join(["", *([diff, ""] if diff else []), *telling.format_result(result, plan, purse)]))
    if kept["written"]:
        shell.echo(f"The original is kept as {kept['original']}. Measure anew with `agentgate baseline`.")
    elif kept["edited"]:
        shell.echo(f"{file.name} was not written. The edited prompt is {kept['edited']}.")
    if result.error:
        shell.echo(f"error: {result.error}", err=True)
    else:
        headline = f"{result.outcome.replace('_', ' ').upper()}: {result.reason}"
        shell.echo(headline, colour="yellow" if result.exit_code else "green")
    sys.exit(result.exit_code)
