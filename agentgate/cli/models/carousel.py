"""`carousel`."""

import secrets
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from agentgate.api.legacy import judge_together
from agentgate.api.local_store import RunStore
from agentgate.api.targets import check_output_paths, list_project_files
from agentgate.cli.console import open_console
from agentgate.cli.models.settings import model_names
from agentgate.cli.run import request_for
from agentgate.config.project import LoadOptions
from agentgate.gate.analysis.ranking import rank_models
from agentgate.github.text import to_safe_name
from agentgate.records.run import CaseSelection
from agentgate.records.verdict import Verdict
from agentgate.report.ranking import format_ranking, ranking_to_json
from agentgate.store.atomic_file import write_file
from agentgate.store.runs import encode_run
from agentgate.store.state import StateFolder

_Progress = Callable[[int, int], None]


def carousel(
    *,
    config: Path,
    models: str,
    runs: int,
    out: Path | None,
    suites: tuple[str, ...],
    cases: tuple[str, ...],
    tags: tuple[str, ...],
    concurrency: int | None,
    as_json: bool,
) -> None:
    with open_console(as_json=as_json) as shell:
        names = model_names(models)
        projects = [shell.load_project(config, LoadOptions(model=name)) for name in names]
        files = {name: out / f"{to_safe_name(name)}.json" for name in names if out}
        check_output_paths(list(files.values()), list_project_files(projects[0]))
        requests = [
            replace(
                request_for(shell, project, concurrency, CaseSelection(suites, cases, tags)),
                fixed_runs=runs,
                on_progress=progress,
            )
            for project, progress in zip(projects, _summed(shell.show_progress, len(projects)), strict=True)
        ]
        decisions = dict(zip(names, judge_together(requests), strict=True))
        keeper = RunStore(shell.warn, StateFolder(projects[0].file), use_history=projects[0].config.history)
        together = secrets.token_hex(8)
        for name, decision in decisions.items():
            decision.run.carousel = together
            keeper.save_to_history(decision)
            if out:
                write_file(files[name], encode_run(decision.run))
        ranking = rank_models(decisions)
        if as_json:
            shell.print_json(ranking_to_json(ranking))
        shell.echo(format_ranking(ranking))
        sys.exit(Verdict.ERROR.exit_code if ranking.unranked else 0)


def _summed(show: _Progress, runs: int) -> list[_Progress]:
    """One bar for all the models."""
    counts = [(0, 0)] * runs

    def note(run: int, done: int, asked: int) -> None:
        counts[run] = done, asked
        show(*map(sum, zip(*counts, strict=True)))

    return [partial(note, run) for run in range(runs)]
