"""`agentgate ab`: runs the cases with two prompts, and gates the second against the first."""

from dataclasses import replace
from pathlib import Path

import click

from agentgate.api.local_run import build_request
from agentgate.api.result import RunResult
from agentgate.api.targets import check_output_paths, list_project_files
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.config.project import LoadOptions
from agentgate.datasets.selection import select_cases
from agentgate.optimize.ab import compare_prompts
from agentgate.optimize.prompt_file import PromptFile, select_prompt
from agentgate.optimize.workspace import open_workspace
from agentgate.records.run import CaseSelection
from agentgate.signals import run_interruptibly


@click.command()
@flags.config
@click.option("--a", type=flags.FILE, help="The prompt to compare with. [default: the present one]")
@click.option("--b", type=flags.FILE, required=True, help="The prompt to judge.")
@flags.prompt
@flags.model
@flags.reports
@flags.filters
@flags.concurrency
def ab(
    *,
    config: Path,
    a: Path | None,
    b: Path,
    prompt: Path | None,
    model: str | None,
    markdown: Path | None,
    junit: Path | None,
    as_json: bool,
    suite: tuple[str, ...],
    case: tuple[str, ...],
    tag: tuple[str, ...],
    concurrency: int | None,
) -> None:
    """Judge prompt B against prompt A, as the gate would judge that change."""
    with open_console(as_json=as_json) as console:
        project = console.context.load_project(config, LoadOptions(model=model))
        current_prompt, project = select_prompt(project, prompt)
        check_output_paths([markdown, junit], [current_prompt.path, a, b, *list_project_files(project)])
        selection = CaseSelection(suite, case, tag)
        project = replace(project, cases=list(select_cases(project.cases, selection)))
        prompt_a = PromptFile.read(a) if a else current_prompt
        prompt_b = PromptFile.read(b)
        request = build_request(console.context, project, concurrency, selection)
        with open_workspace(request, current_prompt) as workspace:
            decision = run_interruptibly(compare_prompts(request, workspace, prompt_a, prompt_b))
        decision = replace(decision, command=_build_rerun_command(a, b, prompt))
        result = RunResult(decision.run, decision, console.redact, project=project)
        result.write_reports(markdown, junit)
        console.exit_with_result(result)


def _build_rerun_command(a: Path | None, b: Path, prompt: Path | None) -> tuple[str, ...]:
    """Return the arguments that the report shows for running a failed case again."""
    arguments = ["ab"]
    for flag, file in (("--a", a), ("--b", b), ("--prompt", prompt)):
        if file:
            arguments += [flag, str(file)]
    return tuple(arguments)
