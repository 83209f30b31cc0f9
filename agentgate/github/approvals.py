"""Finds out who has approved a pull request's head commit, by a review or by an `/agentgate` comment.

Approvals are always read from the API, because an event's payload can be days old.
"""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from urllib.parse import quote

from agentgate.github.api import GitHubApi, RequestPurpose
from agentgate.github.errors import RequestRefused
from agentgate.github.payloads import (
    CollaboratorPermission,
    GitHubUser,
    IssueComment,
    PullRequestInfo,
    PullRequestReview,
)
from agentgate.logs import get_logger
from agentgate.record import keyword_record, record

logger = get_logger(__name__)

_COMMAND = re.compile(r"/agentgate[ \t]+(approve|accept)[ \t]+([0-9a-fA-F]{7,40})[ \t]*")
# A review in one of these states replaces its author's earlier one. A review that only comments does not.
_DECISIVE_REVIEW_STATES = ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")
_MEMBER_ASSOCIATIONS = ("OWNER", "MEMBER", "COLLABORATOR")
_MAX_PERMISSION_LOOKUPS = 30
_READ_APPROVALS = RequestPurpose("read the pull request's approvals", "pull-requests: read")
_READ_PERMISSION = RequestPurpose("learn whether an approver has write access", "")


@record
class ApprovalCommand:
    """A comment that says `/agentgate approve <commit>` or `/agentgate accept <commit>`."""

    accepts: bool
    commit: str


@record
class Approval:
    """An approval by someone with write access. `accepts` is the stronger kind, which also accepts drops."""

    by: str
    accepts: bool


@keyword_record
class ApprovalQuery:
    """The pull request to look at. The times are functions, because each costs a request."""

    pull: PullRequestInfo
    self_approval: bool
    """Whether the author may approve their own pull request. The repository's owner always may."""
    first_seen: Callable[[], datetime | None]
    """Returns when GitHub first ran the gate on the head commit."""
    last_run: Callable[[], datetime | None]
    """Returns when the run that is being decided began."""


@record
class _UnverifiedApproval:
    """A comment or review that approves the head commit, by someone whose access is not yet known."""

    user: GitHubUser
    accepts: bool
    made_at: datetime | None
    association: str


def parse_approval_command(body: str) -> ApprovalCommand | None:
    """Return the command in a comment. It must be the whole first line, so that quoted text never counts."""
    first_line = body.partition("\n")[0].removesuffix("\r")
    match = _COMMAND.fullmatch(first_line)
    if not match:
        return None
    return ApprovalCommand(match[1] == "accept", match[2].lower())


def find_approval(api: GitHubApi, query: ApprovalQuery) -> Approval | None:
    """Return the strongest approval that counts, or None."""
    found = [*_find_in_comments(api, query), *_find_in_reviews(api, query)]
    eligible = [approval for approval in found if _is_eligible(approval, api.repository, query)]
    # Anyone can comment, and each name costs a request. The association is only a hint for the order.
    eligible.sort(
        key=lambda approval: (approval.association not in _MEMBER_ASSOCIATIONS, not approval.accepts)
    )
    logins = list(dict.fromkeys(approval.user.login for approval in eligible))[:_MAX_PERMISSION_LOOKUPS]
    accepting_logins = {approval.user.login for approval in eligible if approval.accepts}
    logins.sort(key=lambda login: login not in accepting_logins)
    for login in logins:
        if _has_write_access(api, login):
            return Approval(login, login in accepting_logins)
        logger.debug("Ignored the approval of %s, who has no write access", login)
    return None


def _is_eligible(approval: _UnverifiedApproval, repository: str, query: ApprovalQuery) -> bool:
    """Whether the approval counts, provided that whoever gave it has write access."""
    if approval.user.type != "User":
        return False
    pull = query.pull
    author = pull.user.login.lower() if pull.user else ""
    owner = repository.partition("/")[0].lower()
    if approval.user.login.lower() == author and not query.self_approval and author != owner:
        return False
    if approval.accepts or pull.is_fork:
        # A later run of the same commit may show other drops, and a fork's may show anything.
        return _is_at_or_after(approval.made_at, query.last_run())
    return True


def _find_in_comments(api: GitHubApi, query: ApprovalQuery) -> Iterator[_UnverifiedApproval]:
    head_sha = query.pull.head.sha
    path = f"/issues/{query.pull.number}/comments"
    for comment in api.iterate_items(path, list[IssueComment], _READ_APPROVALS):
        command = parse_approval_command(comment.body or "")
        if not (command and comment.user and head_sha.startswith(command.commit)):
            continue
        # Others can edit a person's comment, and an app can post in their name.
        if comment.updated_at != comment.created_at or comment.performed_via_github_app:
            continue
        # Someone could make a later commit that starts with the same seven digits, so an abbreviated hash
        # counts only if the commit existed when the comment was written.
        if command.commit == head_sha or _is_at_or_after(comment.created_at, query.first_seen()):
            yield _UnverifiedApproval(
                comment.user, command.accepts, comment.created_at, comment.author_association
            )


def _find_in_reviews(api: GitHubApi, query: ApprovalQuery) -> Iterator[_UnverifiedApproval]:
    pull = query.pull
    if pull.is_fork:
        # Dismissing a review there starts only a job that cannot write, so the status would stay green.
        return
    latest_by_login = {}
    path = f"/pulls/{pull.number}/reviews"
    for review in api.iterate_items(path, list[PullRequestReview], _READ_APPROVALS):
        if review.user and review.state in _DECISIVE_REVIEW_STATES:
            latest_by_login[review.user.login] = review
    for review in latest_by_login.values():
        if not (review.user and review.state == "APPROVED" and review.commit_id == pull.head.sha):
            continue
        # "Update branch" can move an older review to the new head.
        if _is_at_or_after(review.submitted_at, query.first_seen()):
            yield _UnverifiedApproval(review.user, False, review.submitted_at, review.author_association)


def _is_at_or_after(moment: datetime | None, start: datetime | None) -> bool:
    """An unknown time never counts."""
    return moment is not None and start is not None and moment >= start


def _has_write_access(api: GitHubApi, login: str) -> bool:
    path = f"/collaborators/{quote(login, safe='')}/permission"
    try:
        access = api.get(path, CollaboratorPermission, _READ_PERMISSION)
    except RequestRefused as error:
        if error.status not in (403, 404):
            raise
        return False
    return access.permission in ("admin", "write")
