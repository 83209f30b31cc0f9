"""Turns a decision or an error into the report that a job publishes, and writes it to the job's log."""

import traceback
from collections.abc import Sequence
from functools import partial

from agentgate.action.job_log import JobLog
from agentgate.errors import AgentgateError
from agentgate.github.workflow import Annotation, AnnotationLevel
from agentgate.memory import explain_lack_of_memory
from agentgate.phrase import escape_controls
from agentgate.record import record
from agentgate.records.verdict import Decision, Reason, Verdict
from agentgate.report import terminal
from agentgate.report.markdown import MarkdownRenderer
from agentgate.report.view import ReportLimits, ReportView
from agentgate.report.view_builder import ReportContext, build_error_view, build_view, find_failed_cases
from agentgate.runner.setup_steps import SetupStepFailed

# GitHub takes 50 annotations in one request for a check run, and shows 10 of each level from a step's log.
_MAX_ANNOTATIONS = 50
_MAX_LOGGED_ANNOTATIONS = 10


@record
class JobResult:
    """What a job that ran the agent has to report."""

    decision: Decision
    page_url: str
    """Where the HTML report was uploaded. It is empty if it was not."""
    branch_is_worse: bool | None = None
    """Whether the branch has got worse, which keeps the drift issue open. None if no baseline was stored."""


@record
class JobReport:
    """A verdict in every form that the action publishes."""

    view: ReportView
    markdown: str
    annotations: Sequence[Annotation]
    exit_code: int
    posts_comment: bool = True
    branch_is_worse: bool | None = None
    """As in `JobResult`."""


def build_report(
    decision: Decision, report_context: ReportContext, template: MarkdownRenderer, log: JobLog
) -> JobReport:
    """Render a decision, and set the output `page-url` if the report links to a page."""
    if report_context.page:
        log.set_output("page-url", report_context.page)
    build_limited_view = partial(build_view, decision, report_context)
    markdown = log.redactor(template.render(build_limited_view))
    return JobReport(
        build_limited_view(ReportLimits()), markdown, _build_annotations(decision), decision.exit_code
    )


def build_error_report(
    raised: BaseException, commit: str, report_context: ReportContext, log: JobLog
) -> JobReport:
    """Render whatever kept the job from reaching a verdict, including a cancellation or a bug."""
    output = ""
    raised = explain_lack_of_memory(raised) or raised
    if isinstance(raised, AgentgateError):
        error = raised
        if isinstance(raised, SetupStepFailed):
            output = raised.log
    elif isinstance(raised, KeyboardInterrupt):
        error = AgentgateError("the job was cancelled", hint="Run it again.")
    else:
        output = "".join(traceback.format_exception(raised))
        error = AgentgateError(
            f"a bug in agentgate: {raised!r}", hint="Please report it with the lines above."
        )
    error.message = log.redactor(error.message)
    error.hint = log.redactor(error.hint)
    view = build_error_view(error, log.redactor(output), commit, report_context)
    message = f"{error.message}\n{error.hint}".strip()
    if error.place:
        annotation = Annotation("error", message, error.place.file, error.place.line)
    else:
        annotation = Annotation("error", message)
    return JobReport(view, MarkdownRenderer().render(lambda _: view), [annotation], error.exit_code)


def write_report_to_job(report: JobReport, log: JobLog) -> None:
    """Publish the report in the ways that need no token: the log, annotations, an output and the summary."""
    log.text(terminal.render(report.view))
    for annotation in report.annotations[:_MAX_LOGGED_ANNOTATIONS]:
        log.annotate(annotation)
    log.set_output("verdict", report.view.verdict)
    log.add_summary(report.markdown)


def _build_annotations(decision: Decision) -> list[Annotation]:
    annotations = []
    for reason in decision.reasons:
        annotations += _annotate_reason(decision, reason)
    return annotations[:_MAX_ANNOTATIONS]


def _annotate_reason(decision: Decision, reason: Reason) -> list[Annotation]:
    """Return an annotation on the line of each case behind the reason, or else one for the reason itself."""
    level: AnnotationLevel = "warning"
    if reason.verdict is Verdict.FAIL and not decision.report_only:
        level = "error"
    rule = reason.contract or reason.cause.replace("_", " ")
    annotations = []
    for failed in find_failed_cases(decision, reason)[:_MAX_ANNOTATIONS]:
        case = failed.case.record
        title = escape_controls(f"{case.id}: {rule}")
        message = escape_controls(terminal.format_phrase(failed.message))
        annotations.append(Annotation(level, message, case.place.file, case.place.line, title))
    if annotations:
        return annotations
    lines = (
        terminal.format_phrase(phrase)
        for phrase in (reason.headline, *reason.details, reason.advice)
        if phrase
    )
    return [Annotation(level, escape_controls("\n".join(lines)), title=f"agentgate: {reason.verdict}")]
