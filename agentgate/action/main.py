"""The action from start to exit: whatever happens, publish first, then exit with the verdict."""

import atexit
import gc
import os
import signal
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from agentgate.action import followup, nightly
from agentgate.action.clearance import Clearance, how_to_clear
from agentgate.action.evaluate import Evaluation
from agentgate.action.evidence import Evidence
from agentgate.action.inputs import Inputs, Job, for_the_agent, read_inputs, read_job, signing_in, tokens_in
from agentgate.action.log import Log
from agentgate.action.mode import Mode, Target, target_of
from agentgate.action.publish import Publisher, Report, annotations_of, to_the_runner
from agentgate.action.shelf import Shelf
from agentgate.action.signing import hide
from agentgate.api.base_policy import load_without_secrets
from agentgate.api.context import load_comment_template
from agentgate.config.project import LoadOptions
from agentgate.datasets.project import find_config, load_project
from agentgate.errors import AgentgateError, MissingSecret
from agentgate.gate.shards import describe_shard_progress
from agentgate.github.api import GitHubApi
from agentgate.github.baseline import parse_workflow_path
from agentgate.github.repository import get_default_branch
from agentgate.github.workflow import Annotation, WorkflowCommands
from agentgate.open_files import raise_open_file_limit
from agentgate.records.verdict import Decision, Verdict
from agentgate.redact import Redactor, find_secrets
from agentgate.report.figures import count_agent_calls
from agentgate.report.markdown import MarkdownRenderer
from agentgate.report.view import ReportLimits
from agentgate.report.view_builder import ReportContext, build_error_view, build_view
from agentgate.runner.setup_steps import SetupStepFailed


def main() -> int:
    environment = dict(os.environ)
    # As in the CLI: a run makes many long-lived objects and few cycles.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
    raise_open_file_limit()
    signing = signing_in(environment)
    hide(signing)
    files = (environment.get(name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"))
    output, summary = (Path(file) if file else None for file in files)
    workflow = WorkflowCommands(sys.stdout, output=output, summary=summary)
    log = Log(workflow, Redactor([*find_secrets(environment), *tokens_in(environment), *signing.secrets]))
    try:
        # From here on a cancelled job is reported. PID 1 of a container would otherwise ignore SIGTERM.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        job = read_job(environment)
        os.chdir(job.workspace)
        with GitHubApi(job.repository, job.token, api_url=job.api_url) as api:
            return _gate(job, api, log, environment)
    except (Exception, KeyboardInterrupt) as error:
        report = _error_report(error, log, "", ReportContext())
        # The runner's own files may be what failed, and Python's exit code would mean a worse agent.
        with suppress(AgentgateError, OSError):
            to_the_runner(report, log)
        return report.exit_code


def _gate(job: Job, api: GitHubApi, log: Log, environment: Mapping[str, str]) -> int:
    inputs = read_inputs(environment)
    if job.event in followup.EVENTS:
        return _follow_up(job, inputs, api, log)
    target = target_of(job, inputs.baseline_branches, partial(get_default_branch, api))
    subject = "This PR" if target.mode is Mode.PULL_REQUEST else "This commit"
    setting = ReportContext(job.name, subject, job.url)
    publisher = Publisher(job, inputs, target, api, log)
    if inputs.shard and not inputs.mistake:
        return _shard(_evaluation(publisher, environment))
    try:
        publisher.begin()
        if inputs.mistake:
            raise inputs.mistake
        work = replace(_evaluation(publisher, environment), key=inputs.signing.opened())
        report = _evaluate(work, setting)
    except (Exception, KeyboardInterrupt) as error:
        report = _error_report(error, log, target.commit, setting)
    # A cancelled job gets a second signal, which must not cut the publishing short.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    publisher.publish(report)
    to_the_runner(report, log)
    return report.exit_code


def _evaluation(to: Publisher, runners: Mapping[str, str]) -> Evaluation:
    environment, lacking = for_the_agent(runners), ""
    file = find_config(Path(os.path.relpath(to.inputs.config)))
    options = LoadOptions(model=to.inputs.model or None, replay=to.inputs.replay)
    try:
        project = load_project(file, environment, options)
    except MissingSecret as missing:
        if not to.job.gets_no_secrets:
            raise
        project, lacking = load_without_secrets(file, environment, options), missing.message
    to.log.mask = to.log.mask.with_secrets(project.secrets)
    return Evaluation(to.job, to.inputs, to.target, to.api, to.log, project, environment, lacking)


def _evaluate(work: Evaluation, setting: ReportContext) -> Report:
    markdown = load_comment_template(work.project)
    result = work.measure() if work.target.mode is Mode.BASELINE else work.judge()
    decision, setting = result.decision, replace(setting, page=result.page)
    issue_open = nightly.is_worse(decision, result.baseline) if result.baseline else None
    if work.target.mode is Mode.PULL_REQUEST:
        setting = replace(setting, how_to_clear=how_to_clear(decision, is_fork=work.job.is_a_forks))
    work.log.output("agent-calls", str(count_agent_calls(decision.run)))
    report = _report(decision, setting, markdown, work.log)
    return replace(report, comment=work.project.config.report.comment, issue_open=issue_open)


def _shard(work: Evaluation) -> int:
    """A shard publishes nothing, so the status waits for the merge."""
    run = work.shard()
    text, whole = (
        describe_shard_progress(run) if run else ("This job gets no secrets, so the shard did not run.", True)
    )
    work.log.text(text)
    work.log.output("verdict", Verdict.INCOMPLETE)
    work.log.output("agent-calls", str(count_agent_calls(run) if run else 0))
    return 0 if whole else Verdict.INCOMPLETE.exit_code


def _follow_up(job: Job, inputs: Inputs, api: GitHubApi, log: Log) -> int:
    """Exits with 0 whatever the verdict, which the status carries."""
    if inputs.mistake:
        raise inputs.mistake
    clearance = Clearance(Shelf(job, inputs, api, log), inputs.gate_workflow or followup.USUAL_WORKFLOW)
    # Unless a review started the gate's own workflow: this job's check then replaces the gate's.
    own = Path(parse_workflow_path(job.workflow_ref)).name == Path(clearance.workflow).name
    gates_too = own and job.event == "pull_request_review"
    code = Verdict.INCOMPLETE.exit_code
    for update in followup.updates(clearance, always=gates_too):
        pull, gates = update.pull, replace(job, run_id=update.run_id)
        setting = ReportContext(job.name, "This PR", gates.url)
        if isinstance(update.outcome, Decision):
            evidence = Evidence(clearance.shelf)
            files = evidence.of_a_change(update.outcome, update.outcome.baseline, pull.number)
            page = evidence.upload(files, f"evidence.{pull.number}")
            setting = replace(
                setting, page=page, how_to_clear=how_to_clear(update.outcome, is_fork=pull.is_fork)
            )
            report = _report(update.outcome, setting, MarkdownRenderer(), log)
        else:
            report = _error_report(update.outcome, log, pull.head.sha, setting)
        target = Target(Mode.PULL_REQUEST, pull.head.sha, pull.head.ref, pull.base.ref, "", pull.number)
        Publisher(gates, inputs, target, api, log).publish(report)
        to_the_runner(replace(report, annotations=()), log)
        code = report.exit_code
    return code if gates_too else 0


def _report(decision: Decision, setting: ReportContext, markdown: MarkdownRenderer, log: Log) -> Report:
    if setting.page:
        log.output("page-url", setting.page)
    view_in = partial(build_view, decision, setting)
    text = log.mask(markdown.render(view_in))
    return Report(view_in(ReportLimits()), text, annotations_of(decision), decision.exit_code)


def _error_report(raised: BaseException, log: Log, commit: str, setting: ReportContext) -> Report:
    printed = raised.log if isinstance(raised, SetupStepFailed) else ""
    if isinstance(raised, AgentgateError):
        error = raised
    elif isinstance(raised, KeyboardInterrupt):
        error = AgentgateError("the job was cancelled", hint="Run it again.")
    else:
        printed = "".join(traceback.format_exception(raised))
        error = AgentgateError(
            f"a bug in agentgate: {raised!r}", hint="Please report it with the lines above."
        )
    error.message, error.hint = log.mask(error.message), log.mask(error.hint)
    view = build_error_view(error, log.mask(printed), commit, setting)
    file, line = (error.place.file, error.place.line) if error.place else (None, None)
    note = Annotation("error", f"{error.message}\n{error.hint}".strip(), file, line)
    return Report(view, MarkdownRenderer().render(lambda _: view), [note], error.exit_code)
