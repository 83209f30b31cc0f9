"""`run` and `baseline`."""

from dataclasses import replace
from pathlib import Path

from agentgate.cli.console import Console, ReportFiles, check_targets, console
from agentgate.errors import UsageError
from agentgate.load.selection import select
from agentgate.model.agents import web_address
from agentgate.model.case import Options, Project
from agentgate.model.run import Run, Selection
from agentgate.pipeline import gating
from agentgate.pipeline.git import git, ignored_inputs, source_of
from agentgate.pipeline.request import BaseOffer, Request
from agentgate.store.runs import State, as_baseline, encode, read_run, write_file


def run(
    *,
    config: Path,
    model: str | None,
    execution_mode: str,
    baseline: Path | None,
    no_baseline: bool,
    out: Path | None,
    markdown: Path | None,
    junit: Path | None,
    as_json: bool,
    suites: tuple[str, ...],
    cases: tuple[str, ...],
    tags: tuple[str, ...],
    concurrency: int | None,
    runs: int | None,
    base: str | None,
    base_url: str | None,
    setup: str,
) -> None:
    with console(as_json=as_json) as shell:
        if baseline and no_baseline:
            raise UsageError("`--baseline` and `--no-baseline` contradict each other")
        project = shell.load(config, Options(model=model, mock=execution_mode == "mock"))
        state = State(project.file)
        if baseline is None and not no_baseline and state.baseline.exists():
            baseline = state.baseline
        check_targets([out, markdown, junit], [baseline, *_inputs(project)])
        against = read_baseline(baseline)
        request = replace(
            request_for(shell, project, concurrency),
            selection=Selection(suites, cases, tags),
            fixed_runs=runs,
            base=_base_offer(shell, project, base, base_url, setup),
        )
        decision = gating.judge(request, against)
        data = encode(decision.run)
        if problem := state.keep_latest(data):
            shell.say(f"warning: {problem}", err=True)
        if out:
            write_file(out, data)
        shell.finish(decision, ReportFiles(markdown, junit), project)


def baseline(
    *,
    config: Path,
    model: str | None,
    execution_mode: str,
    out: Path | None,
    previous: Path | None,
    accept: tuple[str, ...],
    markdown: Path | None,
    junit: Path | None,
    as_json: bool,
    concurrency: int | None,
) -> None:
    with console(as_json=as_json) as shell:
        project = shell.load(config, Options(model=model, mock=execution_mode == "mock"))
        state = State(project.file)
        check_targets([out or state.baseline, markdown, junit], _inputs(project))
        select(project.cases, Selection(cases=accept))
        decision, measured = gating.measure(
            request_for(shell, project, concurrency), read_baseline(previous), accept
        )
        if measured:
            if out is None:
                state.prepare()
            write_file(out or state.baseline, encode(measured))
        shell.say(f"Stored in {out or state.baseline}\n\n" if measured else "No baseline was stored.\n\n")
        shell.finish(decision, ReportFiles(markdown, junit), project)


def read_baseline(path: Path | None) -> Run | None:
    return as_baseline(read_run(path), str(path)) if path else None


def request_for(shell: Console, project: Project, concurrency: int | None = None) -> Request:
    return Request(
        project=project,
        environment=shell.environment,
        mask=shell.mask,
        source=source_of(project.root, shell.environment),
        concurrency=concurrency,
        progress=shell.progress,
    )


def _inputs(project: Project) -> list[Path | None]:
    return [project.file, *map(Path, {case.place.file for case in project.cases})]


def _base_offer(
    shell: Console, project: Project, base: str | None, url: str | None, setup: str
) -> BaseOffer | None:
    if base and url:
        raise UsageError("give `--base` or `--base-url`, not both")
    if setup and not base:
        raise UsageError("`--setup` prepares the checkout of `--base`, which is not given")
    if url:
        try:
            return BaseOffer(url=web_address(url))
        except ValueError as error:
            raise UsageError(f"`--base-url`: {error}") from None
    if base is None:
        return None
    commit = git(
        project.root, shell.environment, "rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}"
    )
    if commit is None:
        raise UsageError(f"git does not know the commit `{base}`", hint="Fetch it first.")
    ignored = ignored_inputs(project.root, shell.environment)
    problem = f"a checkout of it would lack the ignored file `{ignored[0]}`" if ignored else ""
    return BaseOffer(commit=commit, setup=setup, problem=problem)
