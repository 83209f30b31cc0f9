"""Finds the approvals that people gave on pull requests, and applies them to the gate's decisions.

An approval counts on the pull request itself, again in the merge queue, and on the branch after the merge.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path

from agentgate.action.artifacts import RUN_ARTIFACT, ArtifactStore
from agentgate.action.job import JobContext
from agentgate.errors import UsageError
from agentgate.gate.base_policy import find_base_policy, is_inherited
from agentgate.gate.change_gate import compare_runs
from agentgate.gate.waivers import (
    DROP_CAUSES,
    can_waive,
    find_largest_cost_rise,
    list_waivable_grounds,
    measure_suite_pass_rates,
)
from agentgate.github import pulls
from agentgate.github.approvals import ApprovalQuery, find_approval
from agentgate.github.errors import BadArtifact, GitHubError, RequestRefused
from agentgate.github.payloads import PullRequestInfo, WorkflowRun
from agentgate.github.runs import list_branch_runs, list_head_runs
from agentgate.logs import get_logger
from agentgate.phrase import Phrase, pluralize, say
from agentgate.record import record
from agentgate.records.run import ApprovalRecord
from agentgate.records.verdict import Decision

logger = get_logger(__name__)

_MAX_EARLIER_RUNS = 20
# The gate may raise any of these on a forged run, which has the right shape but impossible values.
_INVALID_RUN_ERRORS = (
    UsageError,
    LookupError,
    TypeError,
    AttributeError,
    ValueError,
    ArithmeticError,
    AssertionError,
)


def can_be_approved(decision: Decision) -> bool:
    """Return whether a person could clear at least one of the decision's reasons."""
    return any(can_waive(decision.run, reason, accepts=True) for reason in decision.reasons)


def apply_approvals(decision: Decision, approvals: Sequence[ApprovalRecord]) -> Decision:
    """Store the approvals in the run and decide again, so that `compare` on the stored run will agree."""
    if not approvals:
        return decision
    return compare_runs(replace(decision.run, waivers=tuple(approvals)), decision.baseline)


def describe_how_to_approve(decision: Decision, *, is_fork: bool) -> Phrase:
    """Return the report's instructions for clearing a verdict. They are empty if nobody can clear it all."""
    run = decision.run
    reasons = decision.reasons
    if not reasons or decision.report_only:
        return Phrase()
    if not all(can_waive(run, reason, accepts=True) for reason in reasons):
        return Phrase()
    approver = "someone with write access"
    if not all(can_waive(run, reason, accepts=False) for reason in reasons):
        if run.withheld:
            condition = "To merge it without a run"
        elif any(reason.cause in DROP_CAUSES for reason in reasons):
            condition = "If this drop is intended"
        else:
            condition = "If this is intended"
        return say(f"{condition}, {approver} comments {{}}.", f"/agentgate accept {run.source.commit}")
    preface = ""
    if any(is_inherited(run, reason.contract) for reason in reasons):
        preface = "The base's contracts apply until their removal is approved. "
    # A review of a fork's pull request starts only jobs that cannot write, so it would change nothing.
    review = "" if is_fork else "approves this commit in a review, or "
    return say(
        f"{preface}If this is intended, {approver} {review}comments {{}}.",
        f"/agentgate approve {run.source.commit}",
    )


@record
class PullRequestRun:
    """A run of a merged pull request, or the reason why it cannot be read."""

    number: int | None
    """None if even the list of pull requests could not be read."""
    decision: Decision | None
    """For the pull request's last run, this includes its approvals."""
    problem: str = ""
    """Why there is no decision."""
    pull: PullRequestInfo | None = None
    """It is set only for the pull request's last run."""


def collect_approvals(merged: Sequence[PullRequestRun]) -> list[ApprovalRecord]:
    return [approval for item in merged if item.decision for approval in item.decision.run.waivers]


@record
class ApprovalFinder:
    """Reads the uploaded runs of pull requests, and the approvals of them, from GitHub."""

    context: JobContext
    workflow: str
    """The file of the workflow that evaluates pull requests."""

    def list_runs(self, pull: PullRequestInfo) -> list[WorkflowRun]:
        """Return the workflow's runs on the pull request's head commit, oldest first."""
        return list_head_runs(self.context.github, Path(self.workflow).name, pull)

    def load_decision(self, pull: PullRequestInfo, workflow_run: WorkflowRun) -> Decision | None:
        """Decide again on the run that a workflow run uploaded, without any approval that it claims.

        Return None if it uploaded none. Raises `BadArtifact` if the run cannot be used.
        """
        try:
            return self._decide_on_uploaded_run(pull, workflow_run)
        except _INVALID_RUN_ERRORS:
            raise BadArtifact("The uploaded run makes no sense.") from None

    def find_approvals(
        self, pull: PullRequestInfo, decision: Decision, workflow_runs: Sequence[WorkflowRun] = ()
    ) -> list[ApprovalRecord]:
        """Return the approval, if any, that clears something in a decision on the pull request's head.

        `workflow_runs` is the result of `list_runs`, if the caller already has it.
        """
        if not can_be_approved(decision) or pull.head.sha != decision.run.source.commit:
            return []

        @cache
        def get_runs() -> Sequence[WorkflowRun]:
            return workflow_runs or self.list_runs(pull)

        def get_start_time(index: int) -> datetime | None:
            runs = get_runs()
            return runs[index].created_at if runs else None

        policy = find_base_policy(decision.run, decision.baseline)
        query = ApprovalQuery(
            pull=pull,
            # A fork's job wrote the stored policy too, so it cannot grant itself this right.
            self_approval=bool(policy and policy.self_approval and not pull.is_fork),
            first_seen=lambda: get_start_time(0),
            last_run=lambda: get_start_time(-1),
        )
        approval = find_approval(self.context.github, query)
        if not approval:
            return []
        grounds = list_waivable_grounds(decision, accepts=approval.accepts)
        logger.debug(
            "%s approved pull request %d, clearing %d grounds", approval.by, pull.number, len(grounds)
        )
        if not grounds:
            return []
        approval_record = ApprovalRecord(
            by=approval.by,
            pull_request=pull.number,
            commit=pull.head.sha,
            accepts=approval.accepts,
            grounds=grounds,
            levels=measure_suite_pass_rates(decision.run),
            cost_rise=find_largest_cost_rise(decision),
        )
        return [approval_record]

    def load_merged(self, since: str, commit: str, branch: str, queue_ref: str = "") -> list[PullRequestRun]:
        """Return the last run of each pull request that is in `commit` but not in `since`."""
        merged = pulls.find_merged_pull_requests(self.context.github, since, commit, branch, queue_ref)
        return [self._load_last_run(pull) for pull in merged]

    def load_merged_if_permitted(
        self, since: str, commit: str, branch: str, queue_ref: str = ""
    ) -> list[PullRequestRun]:
        """Like `load_merged`, but if GitHub refuses the request, warn that no approval counts.

        An outage is still raised. Taken for "nobody approved", it would fail a change that somebody did.
        """
        try:
            return self.load_merged(since, commit, branch, queue_ref)
        except RequestRefused as error:
            self.context.log.warning(f"No approval counts. {error}")
            return [PullRequestRun(None, None, error.message)]

    def with_earlier_runs(self, merged: Sequence[PullRequestRun]) -> Iterator[PullRequestRun]:
        """Yield each pull request's earlier runs, which show what was blocked, and then its last run.

        The runs are downloaded one at a time, as they are needed.
        """
        for last_run in merged:
            if last_run.pull:
                yield from self._load_earlier_runs(last_run.pull)
            yield last_run

    def _decide_on_uploaded_run(self, pull: PullRequestInfo, workflow_run: WorkflowRun) -> Decision | None:
        uploaded = ArtifactStore(self.context).download_run(
            RUN_ARTIFACT, workflow_run.id, from_fork=pull.is_fork
        )
        if uploaded is None:
            return None
        run = replace(uploaded.run, waivers=(), from_fork=pull.is_fork)
        if run.source.commit != workflow_run.head_sha or run.selection or run.shard or not run.cases:
            raise BadArtifact(f"The uploaded run is not a whole run of {workflow_run.head_sha[:7]}.")
        if pull.is_fork:
            # The report shows notes as agentgate's own words, so a fork must not be able to write them.
            run = replace(run, notes=())
        return compare_runs(run, uploaded.baseline)

    def _load_last_run(self, pull: PullRequestInfo) -> PullRequestRun:
        workflow_runs = self.list_runs(pull)
        try:
            decision = self.load_decision(pull, workflow_runs[-1]) if workflow_runs else None
        except BadArtifact as error:
            self.context.log.warning(f"No approval of pull request {pull.number} counts. {error.message}")
            return PullRequestRun(pull.number, None, error.message, pull)
        if decision is None:
            return PullRequestRun(pull.number, None, "No run of its last commit is stored.", pull)
        approvals = self.find_approvals(pull, decision, workflow_runs)
        return PullRequestRun(pull.number, apply_approvals(decision, approvals), pull=pull)

    def _load_earlier_runs(self, pull: PullRequestInfo) -> Iterator[PullRequestRun]:
        """These are only for the audit log, so an error is yielded as a `problem` instead of being raised."""
        try:
            runs = list_branch_runs(self.context.github, Path(self.workflow).name, pull)
            last_id = max((run.id for run in runs if run.head_sha == pull.head.sha), default=math.inf)
            earlier = [run for run in runs if run.id < last_id]
            if skipped := earlier[:-_MAX_EARLIER_RUNS]:
                problem = f"Its first {pluralize(len(skipped), 'run')} were not read."
                yield PullRequestRun(pull.number, None, problem)
            for run in earlier[-_MAX_EARLIER_RUNS:]:
                yield self._load_earlier_run(pull, run)
        except GitHubError as error:
            yield PullRequestRun(pull.number, None, f"Its earlier runs could not be read. {error.message}")

    def _load_earlier_run(self, pull: PullRequestInfo, workflow_run: WorkflowRun) -> PullRequestRun:
        try:
            decision = self.load_decision(pull, workflow_run)
        except BadArtifact as error:
            return PullRequestRun(pull.number, None, error.message)
        if decision is None:
            return PullRequestRun(pull.number, None, f"No run of {workflow_run.head_sha[:7]} is stored.")
        return PullRequestRun(pull.number, decision)
