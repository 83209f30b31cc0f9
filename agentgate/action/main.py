"""The action from start to exit: whatever happens, publish first, then exit with the verdict."""

import os
import signal
import sys
import traceback
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from agentgate.action.evaluate import Evaluation
from agentgate.action.inputs import Job, for_the_agent, read_inputs, read_job, tokens_in
from agentgate.action.log import Log
from agentgate.action.mode import Mode, target_of
from agentgate.action.publish import Publisher, Report, annotations_of, to_the_runner
from agentgate.errors import AgentgateError
from agentgate.github.api import Api
from agentgate.github.repository import default_branch
from agentgate.github.workflow import Annotation, Workflow
from agentgate.load.project import find_config, load_project
from agentgate.model.case import Options
from agentgate.pipeline.reporting import markdown_for
from agentgate.pipeline.shell import StepFailed
from agentgate.redact import Redactor, secrets_in
from agentgate.report.compose import Setting, compose, compose_error
from agentgate.report.figures import agent_calls
from agentgate.report.markdown import Markdown
from agentgate.report.view import Room

_REVIEW_STEP = (
    "A person must decide. If this is intended, someone who may bypass the check merges it,"
    " and the default branch's next run makes it the baseline."
)


def main() -> int:
    environment = dict(os.environ)
    # As PID 1 of its container the process would otherwise ignore the runner's SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    files = (environment.get(name) for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY"))
    output, summary = (Path(file) if file else None for file in files)
    workflow = Workflow(sys.stdout, output=output, summary=summary)
    log = Log(workflow, Redactor([*secrets_in(environment), *tokens_in(environment)]))
    try:
        job = read_job(environment)
        os.chdir(job.workspace)
        with Api(job.repository, job.token, api_url=job.api_url) as api:
            return _gate(job, api, log, environment)
    except (Exception, KeyboardInterrupt) as error:
        report = _error_report(error, log, "", Setting())
        to_the_runner(report, log)
        return report.exit_code


def _gate(job: Job, api: Api, log: Log, environment: Mapping[str, str]) -> int:
    inputs = read_inputs(environment)
    target = target_of(job, inputs.baseline_branches, partial(default_branch, api))
    subject = "This PR" if target.mode is Mode.PULL_REQUEST else "This commit"
    setting = Setting(job.name, subject, job.url, _REVIEW_STEP)
    publisher = Publisher(job, inputs, target, api, log)
    try:
        publisher.begin()
        if inputs.mistake:
            raise inputs.mistake
        report = _evaluate(publisher, setting, for_the_agent(environment))
    except (Exception, KeyboardInterrupt) as error:
        report = _error_report(error, log, target.commit, setting)
    # A cancelled job gets a second signal, which must not cut the publishing short.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    publisher.publish(report)
    to_the_runner(report, log)
    return report.exit_code


def _evaluate(to: Publisher, setting: Setting, environment: Mapping[str, str]) -> Report:
    log = to.log
    project = load_project(
        find_config(Path(os.path.relpath(to.inputs.config))),
        environment,
        Options(model=to.inputs.model or None),
    )
    log.mask = log.mask.plus(project.secrets)
    markdown = markdown_for(project)
    decision = Evaluation(to.job, to.inputs, to.target, to.api, log, project, environment).run()
    log.output("agent-calls", str(agent_calls(decision.run)))
    view_in = partial(compose, decision, setting)
    return Report(
        view_in(Room()),
        log.mask(markdown.render(view_in)),
        annotations_of(decision),
        decision.exit_code,
        project.config.report.comment,
    )


def _error_report(raised: BaseException, log: Log, commit: str, setting: Setting) -> Report:
    printed = raised.log if isinstance(raised, StepFailed) else ""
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
    view = compose_error(error, log.mask(printed), commit, setting)
    file, line = (error.place.file, error.place.line) if error.place else (None, None)
    note = Annotation("error", f"{error.message}\n{error.hint}".strip(), file, line)
    return Report(view, Markdown().render(lambda _: view), [note], error.exit_code)
