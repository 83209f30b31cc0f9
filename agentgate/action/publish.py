"""Publishes a report through GitHub's API: as a commit status, a comment, a drift issue and a check run.

Each of them is tried even if another has failed.
"""

from contextlib import suppress

from agentgate.action.job import JobContext
from agentgate.action.report import JobReport
from agentgate.action.target import JobMode, JobTarget
from agentgate.action.workspace import save_output_file
from agentgate.github.comment import build_comment_marker, upsert_comment, upsert_issue
from agentgate.github.errors import GitHubError
from agentgate.github.status import (
    CheckConclusion,
    StatusState,
    find_run_behind_status,
    post_check_run,
    post_status,
)
from agentgate.logs import get_logger
from agentgate.record import record
from agentgate.records.verdict import Verdict

logger = get_logger(__name__)

_STATUS_STATES: dict[Verdict, StatusState] = {
    Verdict.PASS: "success",
    Verdict.FAIL: "failure",
    Verdict.REVIEW: "failure",
}


@record
class Publisher:
    """Publishes the verdict on one commit."""

    context: JobContext
    target: JobTarget

    def mark_pending(self) -> None:
        """Replace an earlier attempt's status, so that its pass does not stand if this job is killed."""
        with suppress(GitHubError):
            if not self._is_superseded():
                self._post_status("pending", "Running the agent")

    def publish(self, report: JobReport) -> None:
        log = self.context.log
        inputs = self.context.inputs
        if self._is_superseded():
            log.text("A newer run has reported on this commit, so its status and comment stay.")
            self._save_report_file(report.markdown)
            return
        state, description = self._describe_status(report)
        # The status goes first, because the merge waits for it and a cancelled job has only seconds left.
        with log.warn_on_error():
            self._post_status(state, description)
        if report.posts_comment and inputs.comment and self.target.pull_request is not None:
            with log.warn_on_error():
                self._post_comment(self.target.pull_request, report.markdown)
        with log.warn_on_error():
            self._save_report_file(report.markdown)
        if inputs.drift_issue and report.branch_is_worse is not None:
            with log.warn_on_error():
                self._update_drift_issue(report.markdown, is_open=report.branch_is_worse)
        if inputs.check_run and self.target.mode is not JobMode.OTHER_BRANCH:
            with log.warn_on_error():
                self._post_check_run(report, state, description)

    @property
    def _status_name(self) -> str:
        name = f"agentgate/{self.context.job.name or 'verdict'}"
        # A branch that stores baselines can also be the head of a pull request, whose verdict must stand.
        if self.target.mode is JobMode.BASELINE:
            return f"{name} (baseline)"
        return name

    def _is_superseded(self) -> bool:
        """Return whether a newer workflow run has set this commit's status, and False if that is unknown.

        Two runs can evaluate the same commit, such as after a pull request is reopened.
        """
        if self.target.mode is JobMode.PULL_REQUEST:
            with suppress(GitHubError):
                run_id = find_run_behind_status(self.context.github, self.target.commit, self._status_name)
                return run_id > self.context.job.run_id
        return False

    def _describe_status(self, report: JobReport) -> tuple[StatusState, str]:
        view = report.view
        state = "success" if report.exit_code == 0 else _STATUS_STATES.get(view.verdict, "error")
        if state == "success" and self.context.job.is_from_fork:
            # Some repositories let a fork's token write. A fork's results still count only once the
            # follow-up job has found an approval.
            return "failure", "review: a fork's results need approval"
        label = f"{view.verdict} (report only)" if view.report_only else view.verdict
        return state, self.context.log.redactor(f"{label}: {view.headline.render(str)}")

    def _post_status(self, state: StatusState, description: str) -> None:
        if self.target.mode is JobMode.OTHER_BRANCH:
            return
        logger.debug("ReportContext the status %s of %s to %s", self._status_name, self.target.commit, state)
        post_status(
            self.context.github,
            self.target.commit,
            state=state,
            context=self._status_name,
            description=description,
            target_url=self.context.job.url,
        )

    def _post_comment(self, pull_request: int, markdown: str) -> None:
        log = self.context.log
        marker = build_comment_marker(self.context.job.name)
        update = upsert_comment(
            self.context.github, pull_request, marker=marker, body=markdown, head_sha=self.target.commit
        )
        if update.url:
            log.set_output("comment-url", update.url)
        elif update.action == "stale":
            log.text("The pull request has a newer commit, so its comment is left to that commit's run.")

    def _save_report_file(self, markdown: str) -> None:
        # The follow-up job checks nothing out, and must leave its workspace empty.
        if self.context.inputs.config.exists():
            name = f"report{self.context.job.name_suffix}.md"
            save_output_file(self.context, "report-file", name, markdown.encode())

    def _update_drift_issue(self, markdown: str, *, is_open: bool) -> None:
        name = self.context.job.name
        branch = self.target.branch
        label = f"agentgate {name}" if name else "agentgate"
        upsert_issue(
            self.context.github,
            marker=build_comment_marker(f"{name}/{branch}"),
            title=f"{label}: the agent has got worse on {branch}",
            body=markdown,
            is_open=is_open,
        )

    def _post_check_run(self, report: JobReport, state: StatusState, title: str) -> None:
        conclusion: CheckConclusion
        if state == "success":
            conclusion = "success"
        elif report.view.verdict is Verdict.REVIEW:
            conclusion = "action_required"
        else:
            conclusion = "failure"
        post_check_run(
            self.context.github,
            self.target.commit,
            # Under the status's own name GitHub would require both, and only a status can be overwritten.
            name=f"{self._status_name} (report)",
            conclusion=conclusion,
            title=title,
            summary=report.markdown,
            annotations=report.annotations,
            details_url=self.context.job.url,
        )
