"""`merge`."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from agentgate.cli.console import ReportFiles, check_targets, console
from agentgate.cli.run import base_offer, inputs_of, keep, read_baseline, request_for, with_base
from agentgate.engine.pricing import Pricing
from agentgate.errors import UsageError
from agentgate.gate import decide
from agentgate.gate.shards import join
from agentgate.model.case import Options
from agentgate.model.run import Run
from agentgate.model.verdict import Decision
from agentgate.pipeline import gating
from agentgate.store.runs import State, encode, read_run, write_file


def merge(
    *,
    runs: tuple[Path, ...],
    out: Path,
    config: Path | None,
    baseline: Path | None,
    no_calls: bool,
    base: str | None,
    setup: str,
    markdown: Path | None,
    junit: Path | None,
    as_json: bool,
    concurrency: int | None,
) -> None:
    with console(as_json=as_json) as shell:
        shards = [read_run(path) for path in runs]
        joined, files = join(shards), ReportFiles(markdown, junit)
        measures = any(run.shard and run.shard.for_baseline for run in shards)
        config = config or Path(joined.config)
        state = State(config / "agentgate.yaml" if config.is_dir() else config, joined.kind)
        if baseline is None and not measures and state.baseline.exists():
            baseline = state.baseline
        taken = [*runs, None if measures else baseline]
        check_targets([out, markdown, junit], taken)
        against = read_baseline(baseline)
        if no_calls:
            if measures:
                raise UsageError("a baseline cannot be merged with `--no-calls`", hint="Leave it out.")
            write_file(out, encode(joined))
            shell.finish(_as_it_stands(joined, against), files, None)
        project = shell.load(config, replace(_options(joined), replay=_replay(joined)))
        check_targets([out, markdown, junit], inputs_of(project))
        request = replace(
            request_for(shell, project, concurrency),
            selection=joined.selection,
            fixed_runs=joined.fixed_runs,
            earlier=joined,
        )
        if measures:
            decision, measured = gating.measure(request, against)
            if measured:
                write_file(out, encode(measured))
        else:
            request = with_base(request, base_offer(shell, project, base, None, setup), config)
            decision = gating.judge(request, against)
            keep(shell, decision.run, state, out)
        shell.finish(decision, files, project)


def _as_it_stands(run: Run, baseline: Run | None) -> Decision:
    if baseline:
        Pricing(run.policy.prices).reprice(baseline)
    return decide.compare(run, baseline)


def _replay(run: Run) -> Literal["replayed", "replayed-tools"] | None:
    return run.kind if run.kind in ("replayed", "replayed-tools") else None


def _options(run: Run) -> Options:
    flags = dict(zip(run.flags[::2], run.flags[1::2], strict=False))
    return Options(model=flags.get("--model"), mock=flags.get("--execution-mode") == "mock")
