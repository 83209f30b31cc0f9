"""`merge`."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from agentgate.api.legacy import judge, measure
from agentgate.api.local_store import RunStore
from agentgate.api.run_names import locate_history
from agentgate.api.targets import check_output_paths, list_project_files
from agentgate.cli.console import Console, ReportFiles, open_console
from agentgate.cli.run import base_offer, baseline_for, check_lock, request_for, with_base
from agentgate.config.project import LoadOptions
from agentgate.datasets.project import find_config
from agentgate.errors import UsageError
from agentgate.gate import change_gate
from agentgate.gate.rules.locked_dataset import apply_locked_flag
from agentgate.gate.shards import merge_shards
from agentgate.records.run import Run
from agentgate.records.verdict import Decision
from agentgate.runner.pricing import Pricing
from agentgate.store.atomic_file import write_file
from agentgate.store.history import History
from agentgate.store.runs import encode_run, read_run
from agentgate.store.state import StateFolder


def merge(
    *,
    runs: tuple[Path, ...],
    out: Path,
    config: Path | None,
    baseline: str | None,
    locked: bool,
    no_calls: bool,
    base: str | None,
    setup: str,
    markdown: Path | None,
    junit: Path | None,
    as_json: bool,
    concurrency: int | None,
) -> None:
    with open_console(as_json=as_json) as shell:
        shards = [read_run(path) for path in runs]
        joined, files = merge_shards(shards), ReportFiles(markdown, junit)
        measures = any(run.shard and run.shard.for_baseline for run in shards)
        config = config or Path(joined.config)
        state = StateFolder(locate_history(config).path.parent if config.exists() else config, joined.kind)
        found = None if measures and baseline is None else baseline_for(baseline, state)
        check_output_paths([out, markdown, junit], [*runs, found.path if found and not measures else None])
        check_lock(locked, comparable=bool(found or (base and not no_calls)) and not measures)
        against = found.run if found else None
        if no_calls:
            if measures:
                raise UsageError("a baseline cannot be merged with `--no-calls`", hint="Leave it out.")
            decision = _as_it_stands(joined, against, locked=locked)
            if config.exists():
                RunStore(shell.warn, state, found, _saves(shell, config, joined, state)).save_run(
                    decision, out
                )
            else:
                write_file(out, encode_run(joined))
            shell.exit_with_report(decision, files, None)
        project = shell.load_project(config, replace(_options(joined), replay=_replay(joined)))
        check_output_paths([out, markdown, junit], list_project_files(project))
        request = request_for(shell, project, concurrency, joined.selection)
        request = replace(request, fixed_runs=joined.fixed_runs, earlier=joined)
        keeper = RunStore(shell.warn, state, found, project.config.history)
        if measures:
            decision, measured = measure(request, against)
            keeper.save_baseline(decision, measured, out)
        else:
            request = with_base(request, base_offer(shell, project, base, None, setup), config)
            decision = judge(request, against)
            decision = apply_locked_flag(decision) if locked else decision
            keeper.save_run(decision, out)
        shell.exit_with_report(decision, files, project)


def _saves(shell: Console, config: Path, run: Run, state: StateFolder) -> bool:
    """Joining needs neither keys nor a usable config. Without one, a history is added to but not begun."""
    from agentgate.api.base_policy import load_without_secrets

    try:
        options = replace(_options(run), only_validating=True)
        return load_without_secrets(find_config(config), shell.environment, options).config.history
    except UsageError:
        return History(state.folder).path.exists()


def _as_it_stands(run: Run, baseline: Run | None, *, locked: bool) -> Decision:
    if baseline:
        Pricing(run.policy.prices).reprice(baseline)
    decision = change_gate.compare_runs(run, baseline)
    return apply_locked_flag(decision) if locked else decision


def _replay(run: Run) -> Literal["replayed", "replayed-tools"] | None:
    return run.kind if run.kind in ("replayed", "replayed-tools") else None


def _options(run: Run) -> LoadOptions:
    flags = dict(zip(run.flags[::2], run.flags[1::2], strict=False))
    return LoadOptions(model=flags.get("--model"), mock=flags.get("--execution-mode") == "mock")
