"""Telling GitHub the verdict. Each way is tried whatever became of the others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from agentgate.action.files import keep_file
from agentgate.action.inputs import Inputs, Job
from agentgate.action.log import Log
from agentgate.action.mode import Mode, Target
from agentgate.errors import AgentgateError
from agentgate.github.api import GitHubApi
from agentgate.github.comment import build_comment_marker, upsert_comment, upsert_issue
from agentgate.github.errors import GitHubError
from agentgate.github.status import (
    CheckConclusion,
    StatusState,
    find_run_behind_status,
    post_check_run,
    post_status,
)
from agentgate.github.workflow import Annotation, AnnotationLevel
from agentgate.phrase import escape_controls
from agentgate.record import record
from agentgate.records.verdict import Decision, Verdict
from agentgate.report import terminal
from agentgate.report.view import ReportView
from agentgate.report.view_builder import find_failed_cases

_STATES: dict[Verdict, StatusState] = {
    Verdict.PASS: "success",
    Verdict.FAIL: "failure",
    Verdict.REVIEW: "failure",
}
_MOST_ANNOTATIONS = 50


@record
class Report:
    view: ReportView
    markdown: str
    annotations: Sequence[Annotation]
    exit_code: int
    comment: bool = True
    issue_open: bool | None = None
    """Whether the default branch is worse than it was, where this run could tell."""


def annotations_of(decision: Decision) -> list[Annotation]:
    """One on the line of each case that is behind the verdict."""
    found: list[Annotation] = []
    for reason in decision.reasons:
        level: AnnotationLevel = (
            "error" if reason.verdict is Verdict.FAIL and not decision.report_only else "warning"
        )
        shown = find_failed_cases(decision, reason)[:_MOST_ANNOTATIONS]
        for culprit in shown:
            record = culprit.case.record
            title = escape_controls(f"{record.id}: {reason.contract or reason.cause.replace('_', ' ')}")
            message = escape_controls(terminal.format_phrase(culprit.message))
            found.append(Annotation(level, message, record.place.file, record.place.line, title))
        if not shown:
            lines = (
                terminal.format_phrase(line)
                for line in (reason.headline, *reason.details, reason.advice)
                if line
            )
            found.append(
                Annotation(level, escape_controls("\n".join(lines)), title=f"agentgate: {reason.verdict}")
            )
    return found[:_MOST_ANNOTATIONS]


def to_the_runner(report: Report, log: Log) -> None:
    """The ways that need no token."""
    log.text(terminal.render(report.view))
    for annotation in report.annotations[:10]:
        log.annotate(annotation)
    log.output("verdict", report.view.verdict)
    log.summary(report.markdown)


@record
class Publisher:
    job: Job
    inputs: Inputs
    target: Target
    api: GitHubApi
    log: Log

    def begin(self) -> None:
        """From here on an earlier attempt's green no longer counts, even if this one is killed."""
        with suppress(GitHubError):
            if not self._is_superseded():
                self._status("pending", "Running the agent")

    def publish(self, report: Report) -> None:
        view, target = report.view, self.target
        state = "success" if report.exit_code == 0 else _STATES.get(view.verdict, "error")
        title = f"{view.verdict}{' (report only)' if view.report_only else ''}: {view.headline.render(str)}"
        if self._is_superseded():
            self.log.text("A newer run has reported on this commit, so its status and comment stay.")
            self._report_file(report.markdown)
            return
        if state == "success" and self.job.is_a_forks:
            # Where a fork's token may write. Its results count only once the follow-up job has an approval.
            state, title = "failure", "review: a fork's results need approval"
        # The status first: it is what the merge waits for, and a cancelled job has only seconds left.
        with self._or_warn():
            self._status(state, self.log.mask(title))
        if report.comment:
            with self._or_warn():
                self._comment(report.markdown)
        with self._or_warn():
            self._report_file(report.markdown)
        if self.inputs.drift_issue and report.issue_open is not None:
            with self._or_warn():
                self._issue(report.markdown, is_open=report.issue_open)
        if self.inputs.check_run and target.mode is not Mode.OTHER_BRANCH:
            blocked: CheckConclusion = "action_required" if view.verdict is Verdict.REVIEW else "failure"
            with self._or_warn():
                post_check_run(
                    self.api,
                    target.commit,
                    # Not the status's name: GitHub would require both, and only a status can be overwritten.
                    name=f"{self._context} (report)",
                    conclusion="success" if state == "success" else blocked,
                    title=self.log.mask(title),
                    summary=report.markdown,
                    annotations=report.annotations,
                    details_url=self.job.url,
                )

    @property
    def _context(self) -> str:
        # A branch that stores baselines can be a pull request's head too, whose verdict must stand.
        baseline = " (baseline)" if self.target.mode is Mode.BASELINE else ""
        return f"agentgate/{self.job.name or 'verdict'}{baseline}"

    def _is_superseded(self) -> bool:
        """Two runs can judge one commit, as after a pull request is reopened. In doubt, publish."""
        if self.target.mode is Mode.PULL_REQUEST:
            with suppress(GitHubError):
                return find_run_behind_status(self.api, self.target.commit, self._context) > self.job.run_id
        return False

    def _issue(self, markdown: str, *, is_open: bool) -> None:
        branch, name = self.target.branch, self.job.name
        title = f"agentgate{f' {name}' if name else ''}: the agent has got worse on {branch}"
        marker = build_comment_marker(f"{name}/{branch}")
        upsert_issue(self.api, marker=marker, title=title, body=markdown, is_open=is_open)

    def _status(self, state: StatusState, description: str) -> None:
        if self.target.mode is not Mode.OTHER_BRANCH:
            context, url = self._context, self.job.url
            post_status(
                self.api,
                self.target.commit,
                state=state,
                context=context,
                description=description,
                target_url=url,
            )

    def _comment(self, markdown: str) -> None:
        number = self.target.pull_request
        if number is None or not self.inputs.comment:
            return
        marker = build_comment_marker(self.job.name)
        posted = upsert_comment(self.api, number, marker=marker, body=markdown, head_sha=self.target.commit)
        if posted.url:
            self.log.output("comment-url", posted.url)
        elif posted.action == "stale":
            self.log.text("The pull request has a newer commit, so its comment is left to that commit's run.")

    def _report_file(self, markdown: str) -> None:
        if self.inputs.config.exists():
            file = self.inputs.config_file
            keep_file(self.log, "report-file", file, f"report{self.job.suffix}.md", markdown.encode())

    @contextmanager
    def _or_warn(self) -> Iterator[None]:
        try:
            yield
        except AgentgateError as error:
            self.log.warning(str(error))
