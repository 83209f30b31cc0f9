"""The job that runs one shard of the cases and uploads it for the job with `merge-shards`.

A shard has no verdict, so it publishes no status and no comment.
"""

from dataclasses import replace
from functools import partial

from agentgate.action.artifacts import shard_artifact_kind
from agentgate.action.earlier_push import download_earlier_push
from agentgate.action.forks import explain_withheld_secret
from agentgate.action.project_job import ProjectJob
from agentgate.action.target import JobMode
from agentgate.api.evaluation import EvaluationPlan
from agentgate.gate.shards import describe_shard_progress
from agentgate.records.run import Run, Shard
from agentgate.records.verdict import Verdict
from agentgate.report.figures import count_agent_calls


def run_shard_job(project_job: ProjectJob, shard: Shard) -> int:
    """Run the shard and set the job's outputs. Return the exit code, which is 0 if all its cases ran."""
    run = _run_and_upload(project_job, shard)
    if run:
        progress, is_complete = describe_shard_progress(run)
        calls = count_agent_calls(run)
    else:
        # The merge job reports the missing secret, so this one must not fail.
        progress = "This job gets no secrets, so the shard did not run."
        is_complete = True
        calls = 0
    log = project_job.context.log
    log.text(progress)
    log.set_output("verdict", Verdict.INCOMPLETE)
    log.set_output("agent-calls", str(calls))
    return 0 if is_complete else Verdict.INCOMPLETE.exit_code


def _run_and_upload(project_job: ProjectJob, shard: Shard) -> Run | None:
    """Return None if the agent needs a secret that the job does not get."""
    if project_job.target.mode is JobMode.BASELINE:
        request, previous = project_job.prepare_baseline()
        accept = project_job.context.inputs.accept
        plan = EvaluationPlan(shard=shard, measures_baseline=True, baseline=previous.run, accept=accept)
    else:
        request, lookup = project_job.prepare_change()
        earlier_push = partial(download_earlier_push, project_job)
        plan = EvaluationPlan(shard=shard, baseline=lookup.run, earlier_push=earlier_push)
    plan = replace(plan, plays_tapes=project_job.plays_tapes)
    if explain_withheld_secret(project_job, request):
        return None
    kind = shard_artifact_kind(shard)
    run = project_job.run(request, plan, project_job.download_earlier_attempt(kind)).run
    project_job.artifacts.save_run_file(run)
    project_job.artifacts.upload_run(kind, run)
    return run
