"""`merge`: joining shards into one run or one baseline, which the gate then decides on as a whole."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from agentgate import limits
from agentgate.api.arguments import (
    PathArgument,
    Patterns,
    RunArgument,
    check_count,
    resolve_baseline,
    to_path,
)
from agentgate.api.base_policy import load_without_secrets
from agentgate.api.context import RunContext
from agentgate.api.evaluation import EvaluationPlan, combine_shards
from agentgate.api.local_run import LocalRun, Prepared, build_request, check_lock, with_base
from agentgate.api.local_store import RunStore
from agentgate.api.result import RunResult
from agentgate.api.run import check_accept
from agentgate.api.run_names import locate_history
from agentgate.api.stored_runs import decide_at_current_prices
from agentgate.api.targets import check_output_paths, list_project_files
from agentgate.config.project import LoadOptions
from agentgate.datasets.project import find_config
from agentgate.errors import UsageError
from agentgate.gate.rules.locked_dataset import apply_locked_flag
from agentgate.record import keyword_record
from agentgate.records.run import Run
from agentgate.store.history import History
from agentgate.store.runs import pack_run, read_run
from agentgate.store.state import StateFolder


def prepare_merge(
    shards: Iterable[RunResult | PathArgument],
    *,
    config: PathArgument | None = None,
    baseline: RunArgument | None = None,
    accept: Patterns = (),
    locked: bool = False,
    no_calls: bool = False,
    base: str | None = None,
    setup: str = "",
    concurrency: int | None = None,
    out: PathArgument | None = None,
    markdown: PathArgument | None = None,
    junit: PathArgument | None = None,
    context: RunContext | None = None,
) -> Prepared:
    """Join shards, run the further trials that the gate asks for and decide, as `agentgate merge` does.

    Each shard is a result or a path, and the keywords mirror that command's flags. Raises `UsageError`
    before any call is made.
    """
    context = context or RunContext()
    with context.redacting():
        check_count("concurrency", concurrency, limits.MAX_CONCURRENCY)
        sources = list(shards)
        merged = combine_shards([_read_shard(source) for source in sources])
        if accept and not merged.for_baseline:
            raise UsageError("`--accept` is for the shards of a baseline, and these are of a run")

        config_path = Path(config or merged.run.config)
        beside = locate_history(config_path).path.parent if config_path.exists() else config_path
        state = StateFolder(beside, merged.run.kind)
        # As with `baseline`, the local baseline is brought up to date only when it is named.
        against = None if merged.for_baseline and baseline is None else resolve_baseline(baseline, state)
        if baseline is None and (others := merged.named_baselines - {against.run.id if against else ""}):
            message = f"the shards were given the baseline {min(others)}, and the merge was not"
            raise UsageError(message, hint="Give the same `--baseline` to `merge`.")

        outputs = [to_path(out), to_path(markdown), to_path(junit)]
        inputs: list[Path | None] = [Path(source) for source in sources if not isinstance(source, RunResult)]
        if against and not merged.for_baseline:
            inputs.append(against.path)
        check_output_paths(outputs, inputs)
        check_lock(locked, can_compare=bool(against or (base and not no_calls)) and not merged.for_baseline)

        if no_calls:
            if merged.for_baseline:
                raise UsageError("a baseline cannot be merged with `--no-calls`", hint="Leave it out.")
            store = None
            if config_path.exists():
                store = RunStore(
                    context.warn, state, against, _uses_history(context, config_path, merged.run, state)
                )
            return _MergeWithoutCalls(
                context=context,
                run=merged.run,
                baseline=against.run if against else None,
                locked=locked,
                store=store,
                out=to_path(out),
                markdown=to_path(markdown),
                junit=to_path(junit),
            )

        project = context.load_project(config_path, _load_options_of_shards(merged.run))
        check_output_paths(outputs, list_project_files(project))
        request = build_request(context, project, concurrency, merged.run.selection)
        request = replace(request, fixed_runs=merged.run.fixed_runs)
        if not merged.for_baseline:
            request = with_base(context, request, base, None, setup)
        plan = EvaluationPlan(
            merged=merged,
            plays_tapes=True,
            measures_baseline=merged.for_baseline,
            baseline=against.run if against else None,
            accept=check_accept(project, accept),
            locked=locked,
        )
        return LocalRun(
            context=context,
            request=request,
            plan=plan,
            store=RunStore(context.warn, state, against, project.config.history),
            config=config_path,
            out=to_path(out),
            markdown=to_path(markdown),
            junit=to_path(junit),
        )


@keyword_record
class _MergeWithoutCalls:
    """`--no-calls`: decide on the shards' trials alone. It needs neither keys nor the config."""

    context: RunContext
    run: Run
    baseline: Run | None
    locked: bool
    store: RunStore | None
    out: Path | None
    markdown: Path | None
    junit: Path | None

    async def execute(self) -> RunResult:
        with self.context.redacting():
            decision = decide_at_current_prices(self.run, self.baseline)
            if self.locked:
                decision = apply_locked_flag(decision)
            result = RunResult(self.run, decision, self.context.redactor)
            if self.store:
                self.store.save_run(decision, self.out)
            elif self.out:
                result.save(self.out)
            result.write_reports(self.markdown, self.junit)
            return result


def _read_shard(source: RunResult | PathArgument) -> Run:
    if isinstance(source, RunResult):
        return pack_run(source.run).unpack(source.run.id)
    return read_run(Path(source))


def _uses_history(context: RunContext, config: Path, run: Run, state: StateFolder) -> bool:
    """Without a usable config to say, an existing history is added to and a new one is not begun."""
    options = replace(_load_options_of_shards(run), only_validating=True, replay=None)
    try:
        return load_without_secrets(find_config(config), context.environment, options).config.history
    except UsageError:
        return History(state.folder).path.exists()


def _load_options_of_shards(run: Run) -> LoadOptions:
    """Recover the flags that the shards were run with."""
    flags = dict(zip(run.flags[::2], run.flags[1::2], strict=False))
    options = LoadOptions(model=flags.get("--model"), mock=flags.get("--execution-mode") == "mock")
    if run.kind in ("replayed", "replayed-tools"):
        return replace(options, replay=run.kind)
    return options
