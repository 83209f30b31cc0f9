"""Renders the fake's state as GitHub's JSON, with every field that the OpenAPI description requires."""

import zlib
from datetime import UTC, datetime, timedelta
from typing import Any

from tests.fakes.github.state import (
    FORK_ID,
    Artifact,
    Comment,
    Commit,
    Issue,
    Pull,
    Review,
    Run,
    State,
    Status,
)

Json = dict[str, Any]

_USER_LINKS = "avatar events followers following gists html organizations received_events repos starred"
_REPOSITORY_LINKS = """archive assignees blobs branches collaborators comments commits compare contents
contributors deployments downloads events forks git_commits git_refs git_tags hooks issue_comment
issue_events issues keys labels languages merges milestones notifications pulls releases stargazers
statuses subscribers subscription tags teams trees clone git ssh svn html"""
_REPOSITORY_COUNTS = """forks forks_count open_issues open_issues_count size stargazers_count watchers
watchers_count network_count subscribers_count"""
_REPOSITORY_FLAGS = """private archived disabled has_issues has_projects has_wiki has_pages has_discussions
has_downloads"""


def format_timestamp(seconds: int = 0) -> str:
    return (datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _each(names: str, value: object) -> Json:
    return dict.fromkeys(names.split(), value)


def _entity(url: str, id: int, links: str = "") -> Json:
    named = {f"{name}_url": f"{url}/{name}" for name in links.split()}
    return {
        "id": id,
        "node_id": f"node{id}",
        "url": url,
        **named,
        **_each("created_at updated_at", format_timestamp()),
    }


def _url(state: State, path: str = "") -> str:
    return f"{state.api_url}/repos/{state.repository}{path}"


def user(state: State, login: str) -> Json:
    id = zlib.crc32(login.encode())
    return _entity(f"{state.api_url}/user/{id}", id, f"{_USER_LINKS} subscriptions") | {
        "login": login,
        "type": "Bot" if login.endswith("[bot]") else "User",
        "gravatar_id": "",
        "site_admin": False,
    }


def profile(state: State, login: str) -> Json:
    return user(state, login) | {
        **_each("followers following public_gists public_repos", 0),
        **_each("bio blog company email hireable location name", None),
        "user_view_type": "public",
    }


def repository(state: State, fork: bool = False) -> Json:
    owner, name = state.repository.split("/")
    owner = "outsider" if fork else owner
    url = f"{state.api_url}/repos/{owner}/{name}"
    return _entity(url, FORK_ID if fork else state.repository_id, _REPOSITORY_LINKS) | {
        **_each(_REPOSITORY_COUNTS, 0),
        **_each(_REPOSITORY_FLAGS, False),
        **_each("description homepage language license mirror_url", None),
        "name": name,
        "full_name": f"{owner}/{name}",
        "html_url": f"{state.server_url}/{owner}/{name}",
        "owner": user(state, owner),
        "fork": fork,
        "default_branch": state.default_branch,
        "pushed_at": format_timestamp(),
    }


def _pointer(state: State, sha: str) -> Json:
    return {"sha": sha, **_each("url html_url", _url(state, f"/git/commits/{sha}"))}


def git_commit(state: State, commit: Commit) -> Json:
    person = {
        "name": "contributor",
        "email": "contributor@example.com",
        "date": format_timestamp(commit.order),
    }
    unsigned = {"verified": False, "reason": "unsigned", **_each("signature payload verified_at", None)}
    return _pointer(state, commit.sha) | {
        **_each("author committer", person),
        "node_id": commit.sha,
        "message": "A change",
        "tree": _pointer(state, commit.sha),
        "parents": [_pointer(state, parent) for parent in commit.parents],
        "verification": unsigned,
    }


def listed_commit(state: State, commit: Commit) -> Json:
    inner = git_commit(state, commit)
    return _pointer(state, commit.sha) | {
        **_each("author committer", user(state, "contributor")),
        "node_id": commit.sha,
        "comments_url": inner["url"],
        "commit": inner | {"comment_count": 0},
        "parents": inner["parents"],
    }


def comparison(state: State, status: str, base: Commit, common: Commit, ahead: list[Commit]) -> Json:
    return {
        **_each("url html_url permalink_url diff_url patch_url", _url(state, "/compare")),
        **_each("ahead_by total_commits", len(ahead)),
        "status": status,
        "base_commit": listed_commit(state, base),
        "merge_base_commit": listed_commit(state, common),
        "commits": [listed_commit(state, commit) for commit in reversed(ahead[:250])],
    }


def pull(state: State, pull: Pull) -> Json:
    def side(ref: str, sha: str, fork: bool) -> Json:
        repo = repository(state, fork)
        label = f"{repo['owner']['login']}:{ref}"
        return {"label": label, "ref": ref, "sha": sha, "repo": repo, "user": repo["owner"]}

    url = _url(state, f"/pulls/{pull.number}")
    links = "comments commits statuses html issue review_comments review_comment"
    return _entity(url, pull.number, f"{links} diff patch") | {
        **_each("assignee body closed_at milestone auto_merge merged_by", None),
        **_each("additions changed_files comments commits deletions review_comments", 0),
        **_each("locked merged maintainer_can_modify draft", False),
        "number": pull.number,
        "state": "closed" if pull.merged_as else "open",
        "created_at": format_timestamp(pull.opened),
        "merged_at": format_timestamp() if pull.merged_as else None,
        "title": "A change",
        "labels": [],
        "mergeable": True,
        "mergeable_state": "clean",
        "merge_commit_sha": pull.merged_as or pull.merge_sha,
        "_links": _each(f"{links} self", {"href": url}),
        "user": user(state, pull.author),
        "author_association": "NONE" if pull.fork else "MEMBER",
        "head": side(pull.head_branch, pull.head_sha, pull.fork),
        "base": side(pull.base_branch, pull.base_sha, False),
    }


def comment(state: State, comment: Comment) -> Json:
    return _entity(_url(state, f"/issues/comments/{comment.id}"), comment.id, "issue") | {
        "html_url": f"{state.server_url}/{state.repository}/pull/{comment.number}#issuecomment-{comment.id}",
        "body": comment.body,
        "created_at": format_timestamp(comment.id),
        "updated_at": format_timestamp(comment.id + comment.edits),
        "author_association": "MEMBER" if comment.author in state.access else "NONE",
        "performed_via_github_app": _app(state) if comment.through_app else None,
        "user": user(state, comment.author) if comment.author else None,
    }


def _app(state: State) -> Json:
    names = {"name": "app", "description": None, "owner": user(state, "example")}
    return _entity(_url(state), 7, "external html") | names | {"permissions": {}, "events": []}


def review(state: State, review: Review) -> Json:
    url = _url(state, f"/pulls/{review.number}")
    return _entity(url, review.id, "html pull_request") | {
        "user": user(state, review.author),
        "body": "",
        "state": review.state,
        "commit_id": review.commit,
        "submitted_at": format_timestamp(review.id),
        "author_association": "MEMBER" if review.author in state.access else "NONE",
        "_links": _each("html pull_request", {"href": url}),
    }


def issue(state: State, issue: Issue) -> Json:
    return _entity(_url(state, f"/issues/{issue.id}"), issue.id, "html comments events labels repository") | {
        **_each("assignee closed_at milestone", None),
        **{name: getattr(issue, name) for name in ("title", "body", "state")},
        "number": issue.id,
        "user": user(state, issue.author),
        "labels": [],
        "locked": False,
        "comments": 0,
    }


def reference(state: State, ref: str, sha: str) -> Json:
    target = {"type": "commit", "sha": sha, "url": _url(state, f"/git/commits/{sha}")}
    return {"ref": ref, "node_id": ref, "url": _url(state, f"/git/{ref}"), "object": target}


def combined_status(state: State, sha: str, latest: list[Status]) -> Json:
    return {
        **_each("url commit_url", _url(state, f"/commits/{sha}")),
        "state": "pending",
        "sha": sha,
        "total_count": len(latest),
        "statuses": [status(state, one) for one in latest],
        "repository": repository(state),
    }


def status(state: State, status: Status) -> Json:
    fields = {name: getattr(status, name) for name in ("state", "context", "description", "target_url")}
    return _entity(_url(state, f"/statuses/{status.sha}"), status.id, "avatar") | fields | {"creator": None}


def check_run(state: State, check: Json) -> Json:
    url = _url(state, f"/check-runs/{check['id']}")
    output = dict(check.get("output", {}))
    output |= {"annotations_count": len(output.pop("annotations", [])), "annotations_url": url}
    return _entity(url, check["id"], "html") | {
        **_each("details_url conclusion started_at completed_at external_id check_suite app", None),
        "status": "queued",
        "pull_requests": [],
        **check,
        "output": _each("title summary text", None) | output,
    }


def run(state: State, run: Run) -> Json:
    links = "html jobs logs check_suite cancel rerun artifacts workflow"
    return _entity(_url(state, f"/actions/runs/{run.id}"), run.id, links) | {
        "event": run.event,
        "created_at": format_timestamp(run.id),
        "actor": user(state, run.actor or "contributor"),
        "path": run.path,
        "head_sha": run.head_sha,
        "head_branch": run.head_branch,
        "status": "completed",
        "conclusion": "success",
        "display_title": "A change",
        "run_number": 1,
        "workflow_id": 1,
        "head_commit": None,
        "pull_requests": [],
        "repository": repository(state),
        "head_repository": repository(state, run.fork),
    }


def artifact(state: State, artifact: Artifact) -> Json:
    url = _url(state, f"/actions/artifacts/{artifact.id}")
    return _entity(url, artifact.id) | {
        "name": artifact.name,
        "expired": artifact.expired,
        "digest": artifact.digest,
        "size_in_bytes": len(artifact.archive),
        "archive_download_url": f"{url}/zip",
        "created_at": format_timestamp(artifact.created),
        "expires_at": format_timestamp(artifact.created + 90 * 86400),
        "workflow_run": {
            "id": artifact.run.id,
            "repository_id": state.repository_id,
            "head_repository_id": FORK_ID if artifact.run.fork else state.repository_id,
            "head_branch": artifact.run.head_branch,
            "head_sha": artifact.run.head_sha,
        },
    }
