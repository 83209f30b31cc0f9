"""Who has approved a pull request's head commit. Always read live: an event's payload can be days old."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from urllib.parse import quote

from agentgate.github import payloads
from agentgate.github.api import GitHubApi, RequestPurpose
from agentgate.github.errors import RequestRefused
from agentgate.record import keyword_record, record

_COMMAND = re.compile(r"/agentgate[ \t]+(approve|accept)[ \t]+([0-9a-fA-F]{7,40})[ \t]*")
_OPINIONS = ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")
_INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
_MOST_PEOPLE = 30
_READ = RequestPurpose("read the pull request's approvals", "pull-requests: read")
_ACCESS = RequestPurpose("learn whether an approver has write access", "")


@record
class ApprovalCommand:
    accepts: bool
    commit: str


@record
class Approval:
    by: str
    accepts: bool


@keyword_record
class ApprovalQuery:
    pull: payloads.PullRequestInfo
    self_approval: bool
    first_seen: Callable[[], datetime | None]
    """When GitHub first ran the gate on the head commit."""
    last_run: Callable[[], datetime | None]
    """When the run that is being decided began."""


@record
class _Claim:
    user: payloads.GitHubUser
    accepts: bool
    made: datetime | None
    association: str


def parse_approval_command(body: str) -> ApprovalCommand | None:
    """Only a comment's whole first line counts, so nothing that it quotes can."""
    found = _COMMAND.fullmatch(body.partition("\n")[0].removesuffix("\r"))
    return ApprovalCommand(found[1] == "accept", found[2].lower()) if found else None


def find_approval(api: GitHubApi, question: ApprovalQuery) -> Approval | None:
    """The strongest approval that counts."""
    pull = question.pull
    author = pull.user.login.lower() if pull.user else ""
    may_approve_own = question.self_approval or author == api.repository.partition("/")[0].lower()
    claims = [
        claim
        for claim in (*_by_comment(api, question), *_by_review(api, question))
        if claim.user.type == "User"
        and (may_approve_own or claim.user.login.lower() != author)
        # A later run of the same commit may show other drops, and a fork's may show anything.
        and (not (claim.accepts or pull.is_fork) or _since(claim.made, question.last_run()))
    ]
    # Anyone can comment, and each name costs a request. The association is only a hint for the order.
    claims.sort(key=lambda claim: (claim.association not in _INSIDERS, not claim.accepts))
    people = list(dict.fromkeys(claim.user.login for claim in claims))[:_MOST_PEOPLE]
    accepting = {claim.user.login for claim in claims if claim.accepts}
    people.sort(key=lambda login: login not in accepting)
    return next((Approval(login, login in accepting) for login in people if _can_write(api, login)), None)


def _by_comment(api: GitHubApi, question: ApprovalQuery) -> Iterator[_Claim]:
    head = question.pull.head.sha
    for comment in api.iterate_items(
        f"/issues/{question.pull.number}/comments", list[payloads.IssueComment], _READ
    ):
        command = parse_approval_command(comment.body or "")
        if not (command and comment.user and head.startswith(command.commit)):
            continue
        # Others can edit a person's comment, and an app can post in their name.
        if comment.updated_at != comment.created_at or comment.performed_via_github_app:
            continue
        # Seven digits are few enough to make a later commit that starts with the same ones.
        if command.commit == head or _since(comment.created_at, question.first_seen()):
            yield _Claim(comment.user, command.accepts, comment.created_at, comment.author_association)


def _by_review(api: GitHubApi, question: ApprovalQuery) -> Iterable[_Claim]:
    pull = question.pull
    if pull.is_fork:
        # Dismissing it would start only a job that cannot write, so the status would stay green.
        return []
    reviews = api.iterate_items(f"/pulls/{pull.number}/reviews", list[payloads.PullRequestReview], _READ)
    last = {review.user.login: review for review in reviews if review.user and review.state in _OPINIONS}
    return [
        _Claim(review.user, False, review.submitted_at, review.author_association)
        for review in last.values()
        if review.user and review.state == "APPROVED" and review.commit_id == pull.head.sha
        # "Update branch" can move an older review to the new head.
        if _since(review.submitted_at, question.first_seen())
    ]


def _since(made: datetime | None, start: datetime | None) -> bool:
    return made is not None and start is not None and made >= start


def _can_write(api: GitHubApi, login: str) -> bool:
    try:
        access = api.get(
            f"/collaborators/{quote(login, safe='')}/permission", payloads.CollaboratorPermission, _ACCESS
        )
    except RequestRefused as error:
        if error.status not in (403, 404):
            raise
        return False
    return access.permission in ("admin", "write")
