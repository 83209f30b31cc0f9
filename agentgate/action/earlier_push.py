"""Finds the run of a pull request's previous push, whose trials the next push may keep."""

from pathlib import Path

from agentgate.action.artifacts import RUN_ARTIFACT
from agentgate.action.project_job import ProjectJob
from agentgate.errors import UsageError
from agentgate.github import pulls
from agentgate.github.errors import BadArtifact, GitHubError
from agentgate.github.runs import list_branch_runs
from agentgate.records.run import Run

# Pushes in quick succession cancel each other's runs, so this many are looked at.
_MAX_EARLIER_RUNS = 3


def download_earlier_push(project_job: ProjectJob) -> Run | None:
    """Return the newest earlier run that finished, or else the newest there is.

    A fork's code could have forged its tapes, so a job that gets no secrets is given none.
    """
    context = project_job.context
    number = project_job.target.pull_request
    if not number or context.job.gets_no_secrets:
        return None
    unfinished = None
    try:
        pull = pulls.get_pull_request(context.github, number)
        workflow_runs = list_branch_runs(context.github, Path(project_job.approvals.workflow).name, pull)
        earlier = [it for it in workflow_runs if it.id < context.job.run_id][-_MAX_EARLIER_RUNS:]
        for workflow_run in reversed(earlier):
            uploaded = project_job.artifacts.download_run(RUN_ARTIFACT, workflow_run.id)
            if uploaded is None or uploaded.run.source.commit != workflow_run.head_sha:
                continue
            if not uploaded.run.stop:
                return uploaded.run
            unfinished = unfinished or uploaded.run
    except (GitHubError, BadArtifact, UsageError) as error:
        context.log.warning(f"The trials of earlier pushes are not reused. {error.message}")
    return unfinished
