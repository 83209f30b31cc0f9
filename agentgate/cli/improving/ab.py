"""`ab`."""

from dataclasses import replace
from pathlib import Path

from agentgate.api.targets import check_output_paths, list_project_files
from agentgate.cli.console import ReportFiles, open_console
from agentgate.cli.run import request_for
from agentgate.config.project import LoadOptions
from agentgate.datasets.selection import select_cases
from agentgate.optimize.ab import compare_prompts
from agentgate.optimize.prompt_file import PromptFile, select_prompt
from agentgate.optimize.workspace import open_workspace
from agentgate.records.run import CaseSelection
from agentgate.signals import run_interruptibly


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
    suites: tuple[str, ...],
    cases: tuple[str, ...],
    tags: tuple[str, ...],
    concurrency: int | None,
) -> None:
    with open_console(as_json=as_json) as shell:
        slot, project = select_prompt(shell.load_project(config, LoadOptions(model=model)), prompt)
        check_output_paths([markdown, junit], [slot.path, a, b, *list_project_files(project)])
        chosen = CaseSelection(suites, cases, tags)
        project = replace(project, cases=list(select_cases(project.cases, chosen)))
        prompts = PromptFile.read(a) if a else slot, PromptFile.read(b)
        request = request_for(shell, project, concurrency, chosen)
        with open_workspace(request, slot) as workspace:
            decision = run_interruptibly(compare_prompts(request, workspace, *prompts))
        named = {"--a": a, "--b": b, "--prompt": prompt}
        command = ("ab", *(word for flag, file in named.items() if file for word in (flag, str(file))))
        shell.exit_with_report(replace(decision, command=command), ReportFiles(markdown, junit), project)
