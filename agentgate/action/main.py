"""The GitHub Action's entry point. It sets up the process and runs the job that the event asks for.

Whatever happens, a verdict or an error is published first, and then the process exits with its code.
"""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from agentgate.action.approvals import describe_how_to_approve
from agentgate.action.baseline_job import update_baseline
from agentgate.action.change_job import evaluate_change
from agentgate.action.follow_up import FOLLOW_UP_EVENTS, run_follow_up_job
from agentgate.action.inputs import find_github_tokens, read_inputs, read_signing_inputs
from agentgate.action.job import JobContext, read_job
from agentgate.action.job_log import JobLog
from agentgate.action.project_job import ProjectJob, load_project_job
from agentgate.action.publish import Publisher
from agentgate.action.report import JobReport, build_error_report, build_report, write_report_to_job
from agentgate.action.shard_job import run_shard_job
from agentgate.action.signing import hide_from_child_processes
from agentgate.action.target import JobMode, JobTarget, resolve_target
from agentgate.api.context import load_comment_template
from agentgate.errors import AgentgateError
from agentgate.github.api import GitHubApi
from agentgate.github.repository import get_default_branch
from agentgate.github.workflow import WorkflowCommands
from agentgate.logs import get_logger, redact_logs
from agentgate.net.fast_import import skip_default_aiohttp_roots
from agentgate.open_files import raise_open_file_limit
from agentgate.redact import Redactor
from agentgate.report.figures import count_agent_calls
from agentgate.report.view_builder import ReportContext
from agentgate.secret_values import find_secrets
from agentgate.supervisor import supervise_if_memory_is_limited

logger = get_logger(__name__)

_CANCEL_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def main() -> int:
    """Run the action, and return its exit code."""
    environment = dict(os.environ)
    # As in the CLI, the collector is held back: a run makes many long-lived objects and few cycles.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
    raise_open_file_limit()
    skip_default_aiohttp_roots()
    hide_from_child_processes(read_signing_inputs(environment))
    # The parent process is left with the same wiped environment and protected memory.
    supervise_if_memory_is_limited()
    log = _open_job_log(environment)
    try:
        # From here on a cancelled job is reported. PID 1 of a container would otherwise ignore SIGTERM.
        for number in _CANCEL_SIGNALS:
            signal.signal(number, signal.default_int_handler)
        job = read_job(environment)
        os.chdir(job.workspace)
        github = GitHubApi(job.repository, job.token, api_url=job.api_url, environment=environment)
        with redact_logs(log.redactor), github:
            return _run_job(JobContext(job, read_inputs(environment), github, log), environment)
    except (Exception, KeyboardInterrupt) as error:
        report = build_error_report(error, "", ReportContext(), log)
        # The runner's own files may be what failed. Python's exit code for that, 1, would mean a regression.
        with suppress(AgentgateError, OSError):
            write_report_to_job(report, log)
        return report.exit_code


def _open_job_log(environment: Mapping[str, str]) -> JobLog:
    commands = WorkflowCommands(
        sys.stdout,
        output=_read_path(environment, "GITHUB_OUTPUT"),
        summary=_read_path(environment, "GITHUB_STEP_SUMMARY"),
    )
    signing = read_signing_inputs(environment)
    secrets = [*find_secrets(environment), *find_github_tokens(environment), *signing.secrets]
    log = JobLog(commands, Redactor(secrets))
    # GitHub sets this when a job is run with debug logging enabled.
    if environment.get("RUNNER_DEBUG") == "1":
        log.forward_log_records()
    return log


def _read_path(environment: Mapping[str, str], variable: str) -> Path | None:
    value = environment.get(variable)
    return Path(value) if value else None


def _run_job(context: JobContext, environment: Mapping[str, str]) -> int:
    inputs = context.inputs
    if context.job.event in FOLLOW_UP_EVENTS:
        return run_follow_up_job(context)
    target = resolve_target(
        context.job, inputs.baseline_branches, partial(get_default_branch, context.github)
    )
    logger.debug("The event %s runs on %s in the mode %s", context.job.event, target.commit, target.mode.name)
    if inputs.shard and not inputs.error:
        return run_shard_job(load_project_job(context, target, environment), inputs.shard)
    return _run_and_publish(context, target, environment)


def _run_and_publish(context: JobContext, target: JobTarget, environment: Mapping[str, str]) -> int:
    subject = "This PR" if target.mode is JobMode.PULL_REQUEST else "This commit"
    report_context = ReportContext(context.job.name, subject, context.job.url)
    publisher = Publisher(context, target)
    try:
        publisher.mark_pending()
        if context.inputs.error:
            raise context.inputs.error
        project_job = load_project_job(context, target, environment)
        project_job = replace(project_job, signing_key=context.inputs.signing.load_key())
        report = _run_and_report(project_job, report_context)
    except (Exception, KeyboardInterrupt) as error:
        report = build_error_report(error, target.commit, report_context, context.log)
    # A cancelled job gets a second signal, which must not interrupt the publishing.
    for number in _CANCEL_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    publisher.publish(report)
    write_report_to_job(report, context.log)
    return report.exit_code


def _run_and_report(project_job: ProjectJob, report_context: ReportContext) -> JobReport:
    context = project_job.context
    # The template is loaded first, so that a mistake in it is found before any call is paid for.
    template = load_comment_template(project_job.project)
    if project_job.target.mode is JobMode.BASELINE:
        result = update_baseline(project_job)
    else:
        result = evaluate_change(project_job)
    report_context = replace(report_context, page=result.page_url)
    if project_job.target.mode is JobMode.PULL_REQUEST:
        instructions = describe_how_to_approve(result.decision, is_fork=context.job.is_from_fork)
        report_context = replace(report_context, how_to_clear=instructions)
    context.log.set_output("agent-calls", str(count_agent_calls(result.decision.run)))
    return replace(
        build_report(result.decision, report_context, template, context.log),
        posts_comment=project_job.project.config.report.comment,
        branch_is_worse=result.branch_is_worse,
    )
