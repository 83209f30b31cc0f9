"""`carousel`: runs a `prompt` agent's cases on several models at the same time, and ranks the models."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from agentgate.api.context import RunContext
from agentgate.api.evaluation import evaluate_together
from agentgate.api.local_run import build_request
from agentgate.api.local_store import RunStore
from agentgate.api.targets import check_output_paths, list_project_files
from agentgate.config.project import LoadOptions
from agentgate.gate.analysis.ranking import ModelRanking, rank_models
from agentgate.github.text import to_safe_name
from agentgate.record import record
from agentgate.records.run import CaseSelection
from agentgate.runner.request import RunRequest
from agentgate.store.atomic_file import write_file
from agentgate.store.runs import stream_readable_run
from agentgate.store.state import StateFolder


@record
class PreparedCarousel:
    """A carousel whose config and output files have been checked. Both mappings are keyed by model."""

    requests: Mapping[str, RunRequest]
    out_files: Mapping[str, Path]
    store: RunStore

    async def execute(self) -> ModelRanking:
        """Run every model, save the runs to the history under one carousel id, and rank them."""
        results = await evaluate_together(list(self.requests.values()), carousel=secrets.token_hex(8))
        decisions = dict(zip(self.requests, results, strict=True))
        for model, decision in decisions.items():
            self.store.save_to_history(decision)
            if model in self.out_files:
                write_file(self.out_files[model], stream_readable_run(decision.run))
        return rank_models(decisions)


def prepare_carousel(
    config: Path,
    models: Sequence[str],
    *,
    runs: int,
    selection: CaseSelection,
    concurrency: int | None,
    out: Path | None,
    context: RunContext,
) -> PreparedCarousel:
    """Load the project once for each model. `out` is a folder for their runs. Raises `UsageError`."""
    projects = {model: context.load_project(config, LoadOptions(model=model)) for model in models}
    first_project = projects[models[0]]
    out_files = {model: out / f"{to_safe_name(model)}.json" for model in models if out}
    check_output_paths(out_files.values(), list_project_files(first_project))
    progress = _CombinedProgress(context.on_progress)
    requests = {
        model: replace(
            build_request(context, project, concurrency, selection),
            fixed_runs=runs,
            on_progress=partial(progress.update, model),
        )
        for model, project in projects.items()
    }
    store = RunStore(context.warn, StateFolder(first_project.file), use_history=first_project.config.history)
    return PreparedCarousel(requests, out_files, store)


class _CombinedProgress:
    """Adds up the progress of all the models, so that it can be shown as one bar."""

    def __init__(self, report: Callable[[int, int], None]) -> None:
        self._report = report
        self._finished: dict[str, int] = {}
        self._requested: dict[str, int] = {}

    def update(self, model: str, finished: int, requested: int) -> None:
        self._finished[model] = finished
        self._requested[model] = requested
        self._report(sum(self._finished.values()), sum(self._requested.values()))
