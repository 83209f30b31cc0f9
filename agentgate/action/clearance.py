"""Turning people's approvals into waivers: on a pull request, in the merge queue, and after the merge."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from agentgate.action.shelf import Shelf
from agentgate.errors import UsageError
from agentgate.gate.base_policy import find_base_policy, is_inherited
from agentgate.gate.change_gate import compare_runs
from agentgate.gate.waivers import DROP_CAUSES, can_waive, list_waivable_grounds, measure_suite_pass_rates
from agentgate.github import payloads, pulls
from agentgate.github.approvals import ApprovalQuery, find_approval
from agentgate.github.errors import BadArtifact, GitHubError
from agentgate.github.runs import list_branch_runs, list_head_runs
from agentgate.phrase import Phrase, pluralize, say
from agentgate.record import record
from agentgate.records.run import ApprovalRecord
from agentgate.records.verdict import Decision

_MOST_EARLIER = 20
_SENSELESS = (UsageError, LookupError, TypeError, AttributeError, ValueError, ArithmeticError, AssertionError)


def needs_a_person(decision: Decision) -> bool:
    return any(can_waive(decision.run, reason, accepts=True) for reason in decision.reasons)


def with_waivers(decision: Decision, waivers: Sequence[ApprovalRecord]) -> Decision:
    """Decided again from the record, so that `compare` on the stored run says the same."""
    return (
        compare_runs(replace(decision.run, waivers=tuple(waivers)), decision.baseline)
        if waivers
        else decision
    )


def how_to_clear(decision: Decision, *, is_fork: bool) -> Phrase:
    """Nothing where a reason stands that nobody can waive."""
    run, reasons = decision.run, decision.reasons
    if not reasons or decision.report_only or not all(can_waive(run, r, accepts=True) for r in reasons):
        return Phrase()
    who, commit = "someone with write access", run.source.commit
    if not all(can_waive(run, reason, accepts=False) for reason in reasons):
        this = "this drop" if any(reason.cause in DROP_CAUSES for reason in reasons) else "this"
        what = "To merge it without a run" if run.withheld else f"If {this} is intended"
        return say(f"{what}, {who} comments {{}}.", f"/agentgate accept {commit}")
    dropped = any(is_inherited(run, reason.contract) for reason in reasons)
    lead = "The base's contracts apply until their removal is approved. " if dropped else ""
    # A review of a fork's pull request starts only jobs that cannot write.
    review = "" if is_fork else "approves this commit in a review, or "
    return say(f"{lead}If this is intended, {who} {review}comments {{}}.", f"/agentgate approve {commit}")


@record
class Merged:
    """A run of a pull request; the last one with what people approved of it."""

    number: int | None
    """None when not even the pull requests could be listed."""
    decision: Decision | None
    problem: str = ""
    pull: payloads.PullRequestInfo | None = None


def waivers_of(merged: Sequence[Merged]) -> list[ApprovalRecord]:
    return [waiver for pull in merged if pull.decision for waiver in pull.decision.run.waivers]


@record
class Clearance:
    shelf: Shelf
    workflow: str
    """The file of the workflow that judges pull requests."""

    def runs(self, pull: payloads.PullRequestInfo) -> list[payloads.WorkflowRun]:
        return list_head_runs(self.shelf.api, Path(self.workflow).name, pull)

    def stated(self, pull: payloads.PullRequestInfo, ran: payloads.WorkflowRun) -> Decision | None:
        """The verdict of one of the pull request's runs before any waiver; None if that is not stored."""
        try:
            return self._judged(pull, ran)
        except _SENSELESS:
            # It had the shape of a run, and values that no run has.
            raise BadArtifact("The uploaded run makes no sense.") from None

    def _judged(self, pull: payloads.PullRequestInfo, ran: payloads.WorkflowRun) -> Decision | None:
        stored = self.shelf.take("run", ran.id, from_fork=pull.is_fork)
        if stored is None:
            return None
        run = replace(stored.run, waivers=(), from_fork=pull.is_fork)
        if run.source.commit != ran.head_sha or run.selection or run.shard or not run.cases:
            raise BadArtifact(f"The uploaded run is not a whole run of {ran.head_sha[:7]}.")
        # Notes are shown as our own words.
        return compare_runs(replace(run, notes=()) if pull.is_fork else run, stored.baseline)

    def on(
        self, pull: payloads.PullRequestInfo, decision: Decision, runs: Sequence[payloads.WorkflowRun] = ()
    ) -> list[ApprovalRecord]:
        """What has been approved of this decision about the pull request's head."""
        if not needs_a_person(decision) or pull.head.sha != decision.run.source.commit:
            return []
        known = cache(lambda: runs or self.runs(pull))
        policy = find_base_policy(decision.run, decision.baseline)
        question = ApprovalQuery(
            pull=pull,
            # A fork wrote the stored policy too.
            self_approval=bool(policy and policy.self_approval and not pull.is_fork),
            first_seen=lambda: known()[0].created_at if known() else None,
            last_run=lambda: known()[-1].created_at if known() else None,
        )
        approval = find_approval(self.shelf.api, question)
        grounds = list_waivable_grounds(decision, accepts=approval.accepts) if approval else ()
        if not (approval and grounds):
            return []
        return [
            ApprovalRecord(
                approval.by,
                pull.number,
                pull.head.sha,
                approval.accepts,
                grounds,
                measure_suite_pass_rates(decision.run),
            )
        ]

    def merged(self, since: str, commit: str, branch: str, queue_ref: str = "") -> list[Merged]:
        """The pull requests that `commit` has and the baseline, made at `since`, lacks."""
        return list(
            map(
                self._as_merged,
                pulls.find_merged_pull_requests(self.shelf.api, since, commit, branch, queue_ref),
            )
        )

    def with_earlier_runs(self, merged: Sequence[Merged]) -> Iterator[Merged]:
        """Each after the runs that came before it, which hold what was blocked. One is read at a time."""
        for last in merged:
            if last.pull:
                yield from self._earlier(last.pull)
            yield last

    def _earlier(self, pull: payloads.PullRequestInfo) -> Iterator[Merged]:
        """No verdict hangs on these, so nothing is raised."""
        try:
            runs = list_branch_runs(self.shelf.api, Path(self.workflow).name, pull)
            last = max((run.id for run in runs if run.head_sha == pull.head.sha), default=math.inf)
            earlier = [run for run in runs if run.id < last]
            if too_old := earlier[:-_MOST_EARLIER]:
                yield Merged(pull.number, None, f"Its first {pluralize(len(too_old), 'run')} were not read.")
            for run in earlier[-_MOST_EARLIER:]:
                yield self._as_it_ran(pull, run)
        except GitHubError as error:
            yield Merged(pull.number, None, f"Its earlier runs could not be read. {error.message}")

    def _as_it_ran(self, pull: payloads.PullRequestInfo, run: payloads.WorkflowRun) -> Merged:
        try:
            decision = self.stated(pull, run)
        except BadArtifact as error:
            return Merged(pull.number, None, error.message)
        return Merged(pull.number, decision, "" if decision else f"No run of {run.head_sha[:7]} is stored.")

    def _as_merged(self, pull: payloads.PullRequestInfo) -> Merged:
        runs = self.runs(pull)
        try:
            decision = self.stated(pull, runs[-1]) if runs else None
        except BadArtifact as error:
            self.shelf.log.warning(f"No approval of pull request {pull.number} counts. {error.message}")
            return Merged(pull.number, None, error.message, pull)
        if decision is None:
            return Merged(pull.number, None, "No run of its last commit is stored.", pull)
        return Merged(pull.number, with_waivers(decision, self.on(pull, decision, runs)), pull=pull)
