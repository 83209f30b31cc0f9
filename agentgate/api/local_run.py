"""An evaluation on this machine: checked and ready to start, then run, stored and reported."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from agentgate.agents.servers.settings import validate_url
from agentgate.api.context import RunContext
from agentgate.api.evaluation import Evaluation, EvaluationPlan, evaluate
from agentgate.api.local_store import RunStore
from agentgate.api.result import RunResult
from agentgate.api.targets import list_project_files
from agentgate.config.project import Project
from agentgate.errors import UsageError
from agentgate.files.dotenv import list_dotenv_places
from agentgate.gate.shards import describe_shard_progress
from agentgate.record import keyword_record
from agentgate.records.run import FORMAT, CaseSelection
from agentgate.records.verdict import Verdict
from agentgate.runner.git import current_source, list_local_input_files, run_git
from agentgate.runner.request import BaseSource, RunRequest
from agentgate.runner.scheduling import list_uneven_latencies
from agentgate.store.latencies import read_latencies, write_latencies


class Prepared(Protocol):
    """Work whose arguments and files have been checked. Nothing has been called or written yet."""

    async def execute(self) -> RunResult: ...


@keyword_record
class LocalRun:
    """What `run`, `baseline` and `merge` prepare. They differ only in the plan."""

    context: RunContext
    request: RunRequest
    plan: EvaluationPlan
    store: RunStore
    config: Path
    """The config as the caller named it, which is where the base commit's config is looked for."""
    out: Path | None = None
    markdown: Path | None = None
    junit: Path | None = None

    async def execute(self) -> RunResult:
        """Run the trials, store the run and write the reports."""
        with self.context.redacting():
            request = replace(await self._with_base_policy(), latencies=read_latencies(self.store.state))
            evaluation = await evaluate(request, self.plan)
            write_latencies(self.store.state, list_uneven_latencies(evaluation.run.cases))
            if evaluation.restarted_because:
                self.context.notify(f"Every case was run again, as {evaluation.restarted_because}.")
            self._save(evaluation)
            result = RunResult(
                evaluation.run,
                evaluation.decision,
                self.context.redactor,
                project=self.request.project,
                new_baseline=evaluation.new_baseline,
                baseline_file=self._baseline_file if evaluation.new_baseline else None,
            )
            result.write_reports(self.markdown, self.junit)
            return result

    @property
    def _baseline_file(self) -> Path:
        return self.out or self.store.state.baseline

    async def _with_base_policy(self) -> RunRequest:
        base = self.request.base
        if base is None or not base.commit:
            return self.request
        from agentgate.api.base_policy import apply_base_policy

        request = replace(self.request, stored_baseline=self.plan.baseline)
        request = await apply_base_policy(request, base, self.config)
        if request.base_policy or self.plan.baseline:
            return request
        # The base has no config. One that git does not track is on no commit, so it adds no gate.
        config = request.project.file
        is_tracked = run_git(config.parent, request.environment, "ls-files", "--", config.name)
        return replace(request, adds_gate=bool(is_tracked))

    def _save(self, evaluation: Evaluation) -> None:
        """Store the run, and keep its journal only if `--resume` could still need it."""
        decision = evaluation.decision
        if decision is None:
            is_stored = self.store.save_shard(evaluation.run, self.out)
            _, is_complete = describe_shard_progress(evaluation.run)
            keep_journal = not (is_complete and is_stored)
        else:
            keep_journal = bool(decision.run.stop) or decision.verdict in (Verdict.ERROR, Verdict.INCOMPLETE)
            if self.plan.measures_baseline:
                self.store.save_baseline(
                    decision, evaluation.new_baseline, self._baseline_file, evaluation.accept
                )
                is_stored = False
            else:
                is_stored = self.store.save_run(decision, self.out)
                keep_journal = keep_journal or not is_stored
        if self.request.journal:
            # A baseline is resumed from its journal alone, so no other file can stand in for that.
            self.request.journal.end(keep=keep_journal, stored=is_stored and not self.plan.measures_baseline)


def build_request(
    context: RunContext,
    project: Project,
    concurrency: int | None = None,
    selection: CaseSelection | None = None,
) -> RunRequest:
    """Return a request to run the project as it is on disk."""
    return RunRequest(
        project=project,
        environment=context.environment,
        dotenv_variables=frozenset(context.dotenv_variables),
        withheld_variables=frozenset(context.withheld_variables),
        redactor=context.redactor,
        source=current_source(project.root, context.environment),
        concurrency=concurrency,
        selection=selection or CaseSelection(),
        on_progress=context.on_progress,
    )


def with_base(
    context: RunContext, request: RunRequest, base: str | None, base_url: str | None, setup: str
) -> RunRequest:
    """Return the request with the base version that `--base` or `--base-url` names. Raises `UsageError`."""
    if base and base_url:
        raise UsageError("give `--base` or `--base-url`, not both")
    if setup and not base:
        raise UsageError("`--setup` prepares the checkout of `--base`, which is not given")
    if base_url:
        try:
            return replace(request, base=BaseSource(url=validate_url(base_url)))
        except ValueError as error:
            raise UsageError(f"`--base-url`: {error}") from None
    if base is None:
        return request

    root = request.project.root
    commit = run_git(
        root, request.environment, "rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}"
    )
    if commit is None:
        raise UsageError(f"git does not know the commit `{base}`", hint="Fetch it first.")
    source = BaseSource(commit=commit, setup=setup)
    if missing := _find_local_input(request):
        source = replace(
            source, unusable_because=f"a checkout of it would lack `{missing}`, which is not in git"
        )
    elif context.use_dotenv and _edits_dotenv(request, commit):
        # The base inherits our environment, so it would be run with the change's values.
        source = replace(
            source, unusable_because="the change edits `.env`, whose variables the base would get"
        )
    return replace(request, base=source)


def _find_local_input(request: RunRequest) -> str | None:
    """Return a file outside git that the agent might read. Stored runs and the config's own files are not."""
    project = request.project
    top = Path(run_git(project.root, request.environment, "rev-parse", "--show-toplevel") or project.root)
    known = {file.resolve() for file in (*request.own_files, *list_project_files(project)) if file}
    for path in list_local_input_files(project.root, request.environment):
        if (top / path).resolve() not in known and not _is_stored_run(top / path):
            return path
    return None


def _is_stored_run(file: Path) -> bool:
    start = f'{{"format":"{FORMAT}"'.encode()
    with suppress(OSError), file.open("rb") as content:
        return content.read(len(start)) == start
    return False


def _edits_dotenv(request: RunRequest, commit: str) -> bool:
    """Return whether the change edits, adds or removes a `.env` that we may read, or what it links to."""
    places = list_dotenv_places(request.project.file.parent)
    top = places[-1].parent
    targets = (Path(os.path.realpath(place)) for place in places)
    files = [str(file) for file in (*places, *targets) if file.is_relative_to(top)]
    return run_git(top, request.environment, "diff", "--quiet", commit, "--", *files) is None


def check_lock(locked: bool, *, can_compare: bool) -> None:
    if locked and not can_compare:
        hint = "Store one with `agentgate baseline`. With shards, give `--locked` to `merge`."
        raise UsageError("`--locked` needs a whole run and a baseline to hold its cases to", hint=hint)
