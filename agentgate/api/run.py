"""`run` and `baseline`: from their arguments to a `LocalRun` that is ready to start."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

from agentgate import limits
from agentgate.api.arguments import (
    ExecutionMode,
    PathArgument,
    Patterns,
    RunArgument,
    check_count,
    resolve_baseline,
    resolve_run,
    to_path,
    to_patterns,
)
from agentgate.api.context import RunContext
from agentgate.api.evaluation import EvaluationPlan
from agentgate.api.local_run import LocalRun, build_request, check_lock, with_base
from agentgate.api.local_store import RunStore
from agentgate.api.resume import is_finished
from agentgate.api.reuse import list_taped_keys
from agentgate.api.stored_runs import StoredRun
from agentgate.api.targets import check_output_paths, list_project_files
from agentgate.canonical import Json
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.project import find_config
from agentgate.datasets.selection import select_cases
from agentgate.errors import MissingSecret, UsageError
from agentgate.gate.shards import parse_shard
from agentgate.records.run import CaseSelection, Run, Shard
from agentgate.store.journal import Journal, read_journal
from agentgate.store.runs import read_run
from agentgate.store.state import StateFolder

MAX_FIXED_RUNS = 1000


def prepare_run(
    config: PathArgument = ".",
    *,
    baseline: RunArgument | None = None,
    no_baseline: bool = False,
    live: bool = False,
    previous: RunArgument | None = None,
    locked: bool = False,
    suite: Patterns = (),
    case: Patterns = (),
    tag: Patterns = (),
    runs: int | None = None,
    base: str | None = None,
    base_url: str | None = None,
    setup: str = "",
    model: str | None = None,
    execution_mode: ExecutionMode = "live",
    replay: bool = False,
    replay_tools: bool = False,
    concurrency: int | None = None,
    shard: str | None = None,
    resume: bool = False,
    out: PathArgument | None = None,
    markdown: PathArgument | None = None,
    junit: PathArgument | None = None,
    context: RunContext | None = None,
) -> LocalRun:
    """Run the cases and compare the agent with its baseline, as `agentgate run` does.

    The keywords mirror that command's flags. `baseline` may be a result, a path, an id or a tag, and
    defaults to the one stored beside the config. Raises `UsageError` before any call is made.
    """
    context = context or RunContext()
    with context.redacting():
        check_count("runs", runs, MAX_FIXED_RUNS)
        check_count("concurrency", concurrency, limits.MAX_CONCURRENCY)
        if baseline and no_baseline:
            raise UsageError("`--baseline` and `--no-baseline` contradict each other")
        if previous and (live or runs):
            raise UsageError("`--previous` reuses trials, which `--live` and `--runs` forbid")
        options = build_load_options(model, execution_mode, replay, replay_tools)
        try:
            project = context.load_project(Path(config), options)
        except MissingSecret:
            if live or runs or no_baseline:
                raise
            project = _load_with_dummy_keys(context, Path(config), options, baseline)
        state = StateFolder(project.file, project.kind)
        against = None if no_baseline else resolve_baseline(baseline, state)

        earlier = resolve_run(previous, state.folder) if previous else None

        outputs = [to_path(out), to_path(markdown), to_path(junit)]
        check_output_paths(outputs, [against.path if against else None, *list_project_files(project)])
        check_lock(locked, can_compare=bool(against or base) and not shard)
        if project.config.gate.locked and base_url and not against:
            message = "`gate.locked` needs cases to hold these to, and a running copy has none"
            raise UsageError(message, hint="Store a baseline, or use `--base` in place of `--base-url`.")

        selection = CaseSelection(to_patterns(suite), to_patterns(case), to_patterns(tag))
        journal = _open_journal(
            project, state, "run", selection.suites, selection.cases, selection.tags, runs, shard
        )
        stored = against.run if against else None
        plan = EvaluationPlan(
            baseline=stored,
            plays_tapes=not live,
            earlier_push=(lambda: earlier.run) if earlier else None,
            locked=locked,
            shard=_label_shard(shard, None if baseline is None else against),
            resume_from=_find_run_to_resume(context, journal, to_path(out), state.latest, stored)
            if resume
            else None,
        )
        request = replace(
            build_request(context, project, concurrency, selection),
            fixed_runs=runs,
            journal=journal,
            own_files=tuple(filter(None, [*outputs, against.path if against else None])),
        )
        return LocalRun(
            context=context,
            request=with_base(context, request, base, base_url, setup),
            plan=plan,
            store=RunStore(context.warn, state, against, project.config.history),
            config=Path(config),
            out=to_path(out),
            markdown=to_path(markdown),
            junit=to_path(junit),
        )


def prepare_baseline(
    config: PathArgument = ".",
    *,
    baseline: RunArgument | None = None,
    live: bool = False,
    accept: Patterns = (),
    model: str | None = None,
    execution_mode: ExecutionMode = "live",
    replay: bool = False,
    replay_tools: bool = False,
    concurrency: int | None = None,
    shard: str | None = None,
    resume: bool = False,
    out: PathArgument | None = None,
    markdown: PathArgument | None = None,
    junit: PathArgument | None = None,
    context: RunContext | None = None,
) -> LocalRun:
    """Measure the agent deeply enough to gate against, as `agentgate baseline` does.

    The keywords mirror that command's flags. With `baseline`, that one is brought up to date instead of
    starting anew. Raises `UsageError` before any call is made.
    """
    context = context or RunContext()
    with context.redacting():
        check_count("concurrency", concurrency, limits.MAX_CONCURRENCY)
        project = context.load_project(
            Path(config), build_load_options(model, execution_mode, replay, replay_tools)
        )
        state = StateFolder(project.file, project.kind)
        check_output_paths(
            [to_path(out) or state.baseline, to_path(markdown), to_path(junit)], list_project_files(project)
        )
        accepted = check_accept(project, accept)
        previous = None if baseline is None else resolve_baseline(baseline, state)

        journal = _open_journal(project, state, "baseline", shard, previous.digest if previous else None)
        plan = EvaluationPlan(
            measures_baseline=True,
            baseline=previous.run if previous else None,
            plays_tapes=not live,
            accept=accepted,
            resume_from=_find_run_to_resume(context, journal) if resume else None,
            shard=_label_shard(shard, previous),
        )
        return LocalRun(
            context=context,
            request=replace(
                build_request(context, project, concurrency),
                journal=journal,
                own_files=tuple(Path(path) for path in (out, markdown, junit) if path),
            ),
            plan=plan,
            store=RunStore(context.warn, state, previous, project.config.history),
            config=Path(config),
            out=to_path(out),
            markdown=to_path(markdown),
            junit=to_path(junit),
        )


def build_load_options(
    model: str | None, execution_mode: str, replay: bool, replay_tools: bool
) -> LoadOptions:
    if execution_mode not in get_args(ExecutionMode):
        raise UsageError(f"`execution_mode` must be `live` or `mock`, not {execution_mode!r}")
    if replay and replay_tools:
        raise UsageError("give `--replay` or `--replay-tools`, not both")
    options = LoadOptions(model=model, mock=execution_mode == "mock")
    if replay:
        return replace(options, replay="replayed")
    if replay_tools:
        return replace(options, replay="replayed-tools")
    return options


def check_accept(project: Project, accept: Patterns) -> tuple[str, ...]:
    """Return the patterns of `--accept`. Raises `UsageError` if one matches no case."""
    patterns = to_patterns(accept)
    select_cases(project.cases, CaseSelection(cases=patterns))
    return patterns


def _load_with_dummy_keys(
    context: RunContext, config: Path, options: LoadOptions, baseline: RunArgument | None
) -> Project:
    """Load a config that names a key which the baseline's tapes make needless. Raises `UsageError`."""
    from agentgate.api.base_policy import load_without_secrets
    from agentgate.capture.tape_keys import build_dummy_keys

    described = load_without_secrets(find_config(config), context.environment, options)
    against = resolve_baseline(baseline, StateFolder(described.file, described.kind))
    taped_keys = list_taped_keys(against.run if against and described.config.reuse.enabled else None)
    return context.load_project(config, options, build_dummy_keys(taped_keys, context.environment))


def _label_shard(shard: str | None, named_baseline: StoredRun | None) -> Shard | None:
    if not shard:
        return None
    return replace(parse_shard(shard), baseline=named_baseline.run.id if named_baseline else "")


def _open_journal(project: Project, state: StateFolder, *purpose: Json) -> Journal:
    """Only a later command with the same config, flags and `purpose` resumes from this journal."""
    return Journal(state, [project.file.name, project.options.flags, *purpose])


def _find_run_to_resume(
    context: RunContext,
    journal: Journal,
    out: Path | None = None,
    latest: Path | None = None,
    baseline: Run | None = None,
) -> Run | None:
    """Return what this same command left unfinished, unless `out` is newer; otherwise the latest run."""
    unfinished = journal.find_abandoned()
    if unfinished:
        out_is_newer = out and out.is_file() and _modified_at(out) >= _modified_at(unfinished)
        if not out_is_newer:
            return read_journal(unfinished)

    file = next((path for path in (out, latest) if path and path.is_file()), None)
    earlier = read_run(file) if file else None
    if earlier and is_finished(earlier, baseline):
        # Anything that it depended on may have changed since, including what cannot be seen from here.
        context.notify(f"The run of {earlier.started} had finished, so every case is run again.")
        return None
    if earlier and not earlier.stop and not unfinished and journal.has_unfinished_run():
        # An older run must not stand in for one that is still going, or that could write nothing.
        earlier = None
    if earlier is None:
        context.notify("There is nothing to go on from, so every case is run.")
    return earlier


def _modified_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0  # Another command has just removed the journal.
