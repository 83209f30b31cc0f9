"""`run` and `baseline`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from agentgate.agents.http import validate_url
from agentgate.api.legacy import judge, measure, run_shard
from agentgate.api.local_store import RunStore
from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import StoredRun, find_baseline, load_from_file, require_baseline
from agentgate.api.targets import check_output_paths, list_project_files
from agentgate.canonical import Json
from agentgate.cli.console import Console, ReportFiles, open_console
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.selection import select_cases
from agentgate.errors import UsageError
from agentgate.gate.rules.locked_dataset import apply_locked_flag
from agentgate.gate.shards import describe_shard_progress, parse_shard
from agentgate.records.run import CaseSelection, Run
from agentgate.records.verdict import Decision, Verdict
from agentgate.report.figures import count_agent_calls
from agentgate.runner.git import current_source, ignored_input_files, run_git
from agentgate.runner.request import BaseSource, RunRequest
from agentgate.store.journal import Journal, read_journal
from agentgate.store.runs import read_run
from agentgate.store.state import StateFolder


def run(
    *,
    config: Path,
    model: str | None,
    execution_mode: str,
    replay: bool,
    replay_tools: bool,
    baseline: str | None,
    no_baseline: bool,
    locked: bool,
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
    shard: str | None,
    resume: bool,
) -> None:
    with open_console(as_json=as_json) as shell:
        if baseline and no_baseline:
            raise UsageError("`--baseline` and `--no-baseline` contradict each other")
        project = shell.load_project(config, options_for(model, execution_mode, replay, replay_tools))
        state = StateFolder(project.file, project.kind)
        against = None if no_baseline else baseline_for(baseline, state)
        check_output_paths(
            [out, markdown, junit], [against.path if against else None, *list_project_files(project)]
        )
        check_lock(locked, comparable=bool(against or base) and not shard)
        if project.config.gate.locked and base_url and not against:
            message = "`gate.locked` needs cases to hold these to, and a running copy has none"
            raise UsageError(message, hint="Store a baseline, or use `--base` in place of `--base-url`.")
        keeper = RunStore(shell.warn, state, against, project.config.history)
        journal = _journal(project, state, "run", suites, cases, tags, runs, shard)
        request = replace(
            request_for(shell, project, concurrency, CaseSelection(suites, cases, tags)),
            fixed_runs=runs,
            shard=parse_shard(shard) if shard else None,
            journal=journal,
            earlier=_to_go_on_from(shell, journal, out, state.latest) if resume else None,
        )
        request = with_base(request, base_offer(shell, project, base, base_url, setup), config)
        if shard:
            _finish_shard(shell, run_shard(request), keeper, out, journal)
        decision = judge(request, against.run if against else None)
        decision = apply_locked_flag(decision) if locked else decision
        stored = keeper.save_run(decision, out)
        journal.end(keep=_can_go_on(decision) or not stored, stored=stored)
        shell.exit_with_report(decision, ReportFiles(markdown, junit), project)


def baseline(
    *,
    config: Path,
    model: str | None,
    execution_mode: str,
    replay: bool,
    replay_tools: bool,
    out: Path | None,
    previous: str | None,
    accept: tuple[str, ...],
    markdown: Path | None,
    junit: Path | None,
    as_json: bool,
    concurrency: int | None,
    shard: str | None,
    resume: bool,
) -> None:
    with open_console(as_json=as_json) as shell:
        project = shell.load_project(config, options_for(model, execution_mode, replay, replay_tools))
        state = StateFolder(project.file, project.kind)
        check_output_paths([out or state.baseline, markdown, junit], list_project_files(project))
        select_cases(project.cases, CaseSelection(cases=accept))
        against = find_baseline(previous, state.folder) if previous is not None else None
        request, before = request_for(shell, project, concurrency), against.run if against else None
        keeper = RunStore(shell.warn, state, against, project.config.history)
        journal = _journal(project, state, "baseline", shard, against.digest if against else None)
        request = replace(
            request, journal=journal, earlier=_to_go_on_from(shell, journal) if resume else None
        )
        if shard:
            request = replace(request, shard=replace(parse_shard(shard), for_baseline=True))
            _finish_shard(shell, run_shard(request, first_baseline=before is None), keeper, out, journal)
        decision, measured = measure(request, before, accept)
        keeper.save_baseline(decision, measured, out or state.baseline, accept)
        journal.end(keep=_can_go_on(decision))
        shell.echo(f"Stored in {out or state.baseline}\n\n" if measured else "No baseline was stored.\n\n")
        shell.exit_with_report(decision, ReportFiles(markdown, junit), project)


def check_lock(locked: bool, *, comparable: bool) -> None:
    if locked and not comparable:
        hint = "Store one with `agentgate baseline`. With shards, give `--locked` to `merge`."
        raise UsageError("`--locked` needs a whole run and a baseline to hold its cases to", hint=hint)


def _journal(project: Project, state: StateFolder, *purpose: Json) -> Journal:
    return Journal(state, [project.file.name, project.options.flags, *purpose])


def _to_go_on_from(
    shell: Console, journal: Journal, out: Path | None = None, latest: Path | None = None
) -> Run | None:
    """What this same command left unfinished, unless `out` is newer; else the latest run."""
    left = journal.find_abandoned()
    if left and not (out and out.is_file() and _written(out) >= _written(left)):
        return read_journal(left)
    file = next((path for path in (out, latest) if path and path.is_file()), None)
    earlier = read_run(file) if file else None
    if earlier and not earlier.stop:
        if not left and journal.has_unfinished_run():
            earlier = None  # It must not stand in for a run that is still going, or that could write nothing.
        else:
            shell.echo(f"The run of {earlier.started} had finished. Its trials are used again.", err=True)
    if earlier is None:
        shell.echo("There is nothing to go on from, so every case is run.", err=True)
    return earlier


def _written(path: Path) -> float:
    """Another command may have just cleared a journal away."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def _can_go_on(decision: Decision) -> bool:
    return decision.run.stop is not None or decision.verdict in (Verdict.ERROR, Verdict.INCOMPLETE)


def with_base(request: RunRequest, offer: BaseSource | None, config: Path) -> RunRequest:
    if offer is None or not offer.commit:
        return replace(request, base=offer)
    from agentgate.api.legacy import under_the_base

    return under_the_base(replace(request, base=offer), offer, config)


def _finish_shard(shell: Console, run: Run, keeper: RunStore, out: Path | None, journal: Journal) -> NoReturn:
    stored = keeper.save_shard(run, out)
    text, whole = describe_shard_progress(run)
    # `baseline --resume` reads the journal alone.
    journal.end(keep=not (whole and stored), stored=stored and not (run.shard and run.shard.for_baseline))
    code = 0 if whole else Verdict.INCOMPLETE.exit_code
    shell.echo(text)
    if shell.as_json:
        facts = {"shard": str(run.shard), "exit_code": code, "agent_calls": count_agent_calls(run)}
        shell.print_json({"version": 1, "verdict": Verdict.INCOMPLETE, **facts})
    sys.exit(code)


def options_for(model: str | None, execution_mode: str, replay: bool, replay_tools: bool) -> LoadOptions:
    if replay and replay_tools:
        raise UsageError("give `--replay` or `--replay-tools`, not both")
    options = LoadOptions(model=model, mock=execution_mode == "mock")
    return replace(options, replay="replayed" if replay else "replayed-tools" if replay_tools else None)


def baseline_for(name: str | None, state: StateFolder) -> StoredRun | None:
    """The one that is named, else the local one if there is any."""
    if name is not None:
        return find_baseline(name, state.folder)
    return (
        require_baseline(load_from_file(state.baseline, locate_history(state.folder)))
        if state.baseline.exists()
        else None
    )


def request_for(
    shell: Console, project: Project, concurrency: int | None = None, selection: CaseSelection | None = None
) -> RunRequest:
    return RunRequest(
        project=project,
        environment=shell.environment,
        redactor=shell.redact,
        source=current_source(project.root, shell.environment),
        concurrency=concurrency,
        selection=selection or CaseSelection(),
        on_progress=shell.show_progress,
    )


def base_offer(
    shell: Console, project: Project, base: str | None, url: str | None, setup: str
) -> BaseSource | None:
    if base and url:
        raise UsageError("give `--base` or `--base-url`, not both")
    if setup and not base:
        raise UsageError("`--setup` prepares the checkout of `--base`, which is not given")
    if url:
        try:
            return BaseSource(url=validate_url(url))
        except ValueError as error:
            raise UsageError(f"`--base-url`: {error}") from None
    if base is None:
        return None
    commit = run_git(
        project.root, shell.environment, "rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}"
    )
    if commit is None:
        raise UsageError(f"git does not know the commit `{base}`", hint="Fetch it first.")
    ignored = ignored_input_files(project.root, shell.environment)
    problem = f"a checkout of it would lack the ignored file `{ignored[0]}`" if ignored else ""
    return BaseSource(commit=commit, setup=setup, unusable_because=problem)
