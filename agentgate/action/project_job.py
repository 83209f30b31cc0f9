"""The steps that every job which runs the agent shares: loading, finding the baseline, `setup`, and running.

`change_job`, `baseline_job` and `shard_job` put these steps together. The trials and the decision are left
to `agentgate.api`.
"""

import base64
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from agentgate.action.approvals import ApprovalFinder
from agentgate.action.artifacts import RUN_ARTIFACT, ArtifactStore, UploadedRun, shard_artifact_kind
from agentgate.action.base_commit import find_base_commit, find_checkout, is_config_tracked
from agentgate.action.baselines import BaselineLookup, find_stored_baseline
from agentgate.action.evidence import EvidenceBuilder
from agentgate.action.inputs import build_agent_environment
from agentgate.action.job import JobContext
from agentgate.action.target import JobTarget
from agentgate.agents.process import ProcessContext
from agentgate.agents.servers.settings import validate_url
from agentgate.api.base_policy import apply_base_policy, drops_a_hard_contract, load_without_secrets
from agentgate.api.evaluation import (
    Evaluation,
    EvaluationPlan,
    MergedShards,
    RunOutOfMemory,
    combine_shards,
    evaluate,
)
from agentgate.api.run import check_accept
from agentgate.config.project import LoadOptions, Project
from agentgate.datasets.project import find_config, load_project
from agentgate.errors import MissingSecret, UsageError
from agentgate.github.baseline import parse_workflow_path
from agentgate.github.errors import BadArtifact, SearchExhausted
from agentgate.logs import get_logger, hold_logs
from agentgate.record import record
from agentgate.records.run import BasePolicy, SourceRevision
from agentgate.runner.checker_files import has_checkers
from agentgate.runner.git import GitFailed, current_source, files_outside_git
from agentgate.runner.request import BaseSource, RunRequest
from agentgate.runner.setup_steps import bash_command, run_setup_step
from agentgate.signals import run_interruptibly

if TYPE_CHECKING:
    from agentgate.audit.minisign import SecretKey

logger = get_logger(__name__)


@record
class ProjectJob:
    """A workflow job together with the project that it has loaded."""

    context: JobContext
    target: JobTarget
    project: Project
    environment: Mapping[str, str]
    """The environment that `setup` and the agent get."""
    missing_secret: str = ""
    """In a job that gets no secrets: why the config could not be loaded as it is."""
    signing_key: "SecretKey | None" = None

    @property
    def artifacts(self) -> ArtifactStore:
        return ArtifactStore(self.context)

    @property
    def evidence(self) -> EvidenceBuilder:
        return EvidenceBuilder(self.context, self.project, self.signing_key)

    @property
    def approvals(self) -> ApprovalFinder:
        workflow = self.context.inputs.gate_workflow or parse_workflow_path(self.context.job.workflow_ref)
        return ApprovalFinder(self.context, workflow)

    @property
    def plays_tapes(self) -> bool:
        """A scheduled run is there to see whether the model has drifted, which no tape can show."""
        return not self.context.inputs.live and self.context.job.event != "schedule"

    def prepare_baseline(self) -> tuple[RunRequest, BaselineLookup]:
        """Return the request for measuring a baseline, and the previous baseline of this branch."""
        # Both calls are made only for the errors that they raise.
        self._find_base_commit(self._find_checkout())
        check_accept(self.project, self.context.inputs.accept)
        try:
            previous = self._find_baseline(self.context.job.sha)
        except (BadArtifact, SearchExhausted) as error:
            # Only a new baseline can replace an unusable one, so here that must not stop the run.
            self.context.log.warning(f"{error.message} A new baseline is measured from the start.")
            previous = BaselineLookup(None)
        return self._build_request(), previous

    def prepare_change(self, *, always_read_base: bool = False) -> tuple[RunRequest, BaselineLookup]:
        """Return the request for evaluating a change, and the stored baseline to compare it with.

        The request carries the base commit's policy, unless the baseline can supply that.
        """
        checkout = self._find_checkout()
        base_commit = self._find_base_commit(checkout)
        baseline = self._find_baseline(base_commit or self.target.commit)
        base_commit = base_commit or baseline.commit
        request = replace(
            self._build_request(),
            base=self._build_base_source(checkout, base_commit),
            stored_baseline=baseline.run,
        )
        if not base_commit:
            return request, baseline
        # A baseline of the base commit itself has its policy and cases. It does not have its contracts in a
        # form that can be run, which is needed only if the change drops one. An old one also lacks the
        # digests of the files that checkers load.
        if (
            baseline.run
            and baseline.commit == base_commit
            and not always_read_base
            and (baseline.run.checker_files or not has_checkers(self.project))
            and not drops_a_hard_contract(baseline.run.policy, self.project)
        ):
            return request, baseline
        return self._add_base_policy(request, base_commit, baseline), baseline

    def download_earlier_attempt(self, kind: str) -> UploadedRun | None:
        """In a re-run of the job, return the run that its previous attempt uploaded."""
        job = self.context.job
        if job.attempt == 1 or not job.supports_uploads:
            return None
        try:
            uploaded = self.artifacts.download_run(kind, job.run_id)
        except BadArtifact as error:
            self.context.log.warning(f"{error.message} This attempt starts afresh.")
            return None
        if uploaded and uploaded.run.withheld:
            # That attempt lacked a secret, and ran nothing.
            return None
        return uploaded

    def download_shards(self) -> MergedShards | None:
        """With the input `merge-shards`, return the shards of this workflow run, joined into one."""
        if not self.context.inputs.merge_shards:
            return None
        return combine_shards(self.artifacts.download_shards())

    def run(
        self, request: RunRequest, plan: EvaluationPlan, earlier_attempt: UploadedRun | None = None
    ) -> Evaluation:
        """Run the input `setup`, and then the trials.

        The trials of an earlier attempt are kept, so that re-running a job is not a second chance to pass.
        """
        if self.context.inputs.setup:
            self._run_setup()
        if earlier_attempt:
            plan = replace(plan, resume_from=earlier_attempt.run, restart_if_changed=True)
        try:
            evaluation = run_interruptibly(evaluate(request, plan))
        except RunOutOfMemory as error:
            self._upload_unfinished(error, plan)
            raise
        if evaluation.restarted_because:
            self.context.log.warning(f"This attempt starts afresh, as {evaluation.restarted_because}.")
        return evaluation

    def _upload_unfinished(self, error: RunOutOfMemory, plan: EvaluationPlan) -> None:
        """Keep the trials for a re-run. Without its baseline, an approval might later pass the run."""
        with self.context.log.warn_on_error():
            if plan.shard:
                self.artifacts.upload_run(shard_artifact_kind(plan.shard), error.run)
            elif error.baseline and not plan.measures_baseline:
                self.artifacts.upload_run(RUN_ARTIFACT, error.run, error.baseline)

    def _run_setup(self) -> None:
        command = bash_command(self.context.inputs.setup)
        process_context = ProcessContext(self.context.job.workspace, self.environment)
        output = run_interruptibly(run_setup_step("`setup`", command, process_context))
        self.context.log.group("setup", output)

    def _build_request(self) -> RunRequest:
        return RunRequest(
            project=self.project,
            environment=self.environment,
            redactor=self.context.log.redactor,
            source=SourceRevision(self.target.commit, self.target.branch),
            in_container=not self.context.job.on_host,
        )

    def _find_checkout(self) -> Path:
        return find_checkout(self.context.job, self.project.file, self.environment)

    def _find_base_commit(self, checkout: Path) -> str:
        checked_out = current_source(checkout, self.environment).commit
        return find_base_commit(self.context, self.target, checked_out)

    def _find_baseline(self, commit: str) -> BaselineLookup:
        return find_stored_baseline(self.context, self.target, commit, self.environment)

    def _add_base_policy(self, request: RunRequest, commit: str, baseline: BaselineLookup) -> RunRequest:
        """Read the policy from the base commit's config, so that a change cannot set its own rules."""
        if not is_config_tracked(self.context.job, self.target, self.project.file, self.environment):
            return replace(request, base_policy=BasePolicy(commit, problem="git does not track the config"))
        logger.debug("Reading the config of the base commit %s", commit)
        source = self._build_git_source(commit)
        request = run_interruptibly(apply_base_policy(request, source, self.context.inputs.config))
        if request.base_policy is not None:
            return request
        if baseline.ever_stored:
            problem = "it has none at this path, though a baseline was stored once"
            return replace(request, base_policy=BasePolicy(commit, problem=problem))
        return replace(request, adds_gate=True)

    def _build_base_source(self, checkout: Path, commit: str) -> BaseSource | None:
        """Return how the base version can be run beside the change, or None if it is not to be run."""
        inputs = self.context.inputs
        if inputs.base_url:
            try:
                return BaseSource(commit=commit, url=validate_url(inputs.base_url))
            except ValueError as error:
                raise UsageError(f"the input `base-url`: {error}") from None
        if not inputs.run_base or not commit:
            return None
        source = replace(self._build_git_source(commit), setup=inputs.setup)
        # This is checked before `setup` runs. The base gets the files that `setup` writes by running it too.
        baseline_file = Path(inputs.baseline_file).resolve()
        try:
            outside_git = files_outside_git(checkout, self.environment)
        except GitFailed as error:
            return replace(source, unusable_because=error.message)
        for file in outside_git:
            if (checkout / file).resolve() != baseline_file:
                problem = f"an earlier step wrote `{file}`, which a checkout of the base would lack"
                return replace(source, unusable_because=problem)
        return source

    def _build_git_source(self, commit: str) -> BaseSource:
        """Return a commit together with the credentials that git needs to fetch it."""
        job = self.context.job
        login = base64.b64encode(f"x-access-token:{job.token}".encode()).decode()
        git_settings = {f"http.{job.server_url}/.extraheader": f"Authorization: Basic {login}"}
        return BaseSource(commit=commit, git_settings=git_settings)


def load_project_job(
    context: JobContext, target: JobTarget, job_environment: Mapping[str, str]
) -> ProjectJob:
    """Load the project that the inputs name, and add its secrets to those that the job's log redacts."""
    inputs = context.inputs
    environment = build_agent_environment(job_environment)
    with hold_logs(lambda: context.log.redactor):
        file = find_config(Path(os.path.relpath(inputs.config)))
        options = LoadOptions(model=inputs.model or None, replay=inputs.replay)
        missing_secret = ""
        try:
            project = load_project(file, environment, options)
        except MissingSecret as error:
            if not context.job.gets_no_secrets:
                raise
            project = load_without_secrets(file, environment, options)
            missing_secret = error.message
        context.log.redactor = context.log.redactor.with_secrets(project.secrets)
    logger.debug("Loaded %d cases from %s", len(project.cases), file)
    return ProjectJob(context, target, project, environment, missing_secret)
