"""The fake GitHub's REST API: its routes, permissions, pagination and limits."""

import hashlib
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from tests.fakes.github import shapes
from tests.fakes.github.results import sign
from tests.fakes.github.server import Refusal, Reply, Request
from tests.fakes.github.state import Comment, Issue, State, Status

_FORBIDDEN = "Resource not accessible by integration"
_CONCLUSIONS = {"action_required", "cancelled", "failure", "neutral", "success", "skipped", "timed_out"}
_ROUTES: list[tuple[str, str, Callable[..., Reply]]] = []


def handle(state: State, request: Request) -> Reply:
    token = state.tokens.get(request.token)
    if token is None:
        raise Refusal(401, "Bad credentials")
    line = f"{request.method} {request.path}"
    if line == "GET /user":
        if token.login.endswith("[bot]"):
            raise Refusal(403, _FORBIDDEN)
        return Reply(200, shapes.profile(state, token.login))
    if line == "POST /graphql" and "viewer" in request.json["query"]:
        return Reply(200, {"data": {"viewer": {"login": token.login}}})
    for pattern, permission, view in _ROUTES:
        if match := re.fullmatch(pattern.replace(" ", f" /repos/{re.escape(state.repository)}"), line):
            enough = ("read", "write") if request.method == "GET" else ("write",)
            if permission and token.permissions.get(permission) not in enough:
                raise Refusal(403, _FORBIDDEN)
            return view(state, request, *match.groups())
    raise Refusal(404, "Not Found")


def _route(pattern: str, permission: str) -> Callable[[Callable[..., Reply]], None]:
    return lambda view: _ROUTES.append((pattern, permission, view))


def _require_found(value: Any) -> Any:
    if not value:
        raise Refusal(404, "Not Found")
    return value


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise Refusal(422, f"Validation Failed: {rule}")


def _page(state: State, request: Request, items: list, shape: Callable, key: str = "") -> Reply:
    size, page = min(int(request.query.get("per_page", 30)), 100), int(request.query.get("page", 1))
    shown = [shape(state, item) for item in items[(page - 1) * size : page * size]]
    following = f"{state.api_url}{request.path}?{urlencode({**request.query, 'page': page + 1})}"
    headers = {"Link": f'<{following}>; rel="next"'} if page * size < len(items) else {}
    return Reply(200, {"total_count": len(items), key: shown} if key else shown, headers)


def _shuffled(items: list) -> list:
    """GitHub promises no order. This one is arbitrary, but the same from page to page."""
    return sorted(items, key=lambda item: hashlib.sha256(str(item.id).encode()).digest())


@_route("GET ", "")
def _repository(state: State, request: Request) -> Reply:
    return Reply(200, shapes.repository(state))


@_route(r"GET /git/commits/(\w+)", "contents")
def _git_commit(state: State, request: Request, sha: str) -> Reply:
    return Reply(200, shapes.git_commit(state, _require_found(state.commits.get(sha))))


@_route("GET /commits", "contents")
def _commits(state: State, request: Request) -> Reply:
    return _page(state, request, _require_found(state.ancestry(request.query["sha"])), shapes.listed_commit)


@_route(r"GET /compare/(\w+)\.\.\.(\w+)", "contents")
def _compare(state: State, request: Request, base: str, head: str) -> Reply:
    of_base = {commit.sha for commit in state.ancestry(base)}
    common = _require_found([commit for commit in state.ancestry(head) if commit.sha in of_base])
    ahead = [commit for commit in state.ancestry(head) if commit.sha not in of_base]
    behind = len(of_base) - len(common)
    status = ("diverged" if behind else "ahead") if ahead else ("behind" if behind else "identical")
    body = shapes.comparison(state, status, state.commits[base], common[0], ahead)
    return Reply(200, body | {"behind_by": behind})


@_route(r"GET /pulls/(\d+)", "pull-requests")
def _pull(state: State, request: Request, number: str) -> Reply:
    return Reply(200, shapes.pull(state, _require_found(state.pulls.get(int(number)))))


@_route(r"GET /actions(?:/runs/(\d+))?/artifacts", "actions")
def _artifacts(state: State, request: Request, run_id: str | None) -> Reply:
    name = request.query.get("name")
    listed = [a for a in state.artifacts.values() if a.finalized and name in (None, a.name)]
    listed = [a for a in listed if run_id in (None, str(a.run.id))]
    return _page(state, request, _shuffled(listed), shapes.artifact, "artifacts")


@_route(r"GET /actions/artifacts/(\d+)/zip", "actions")
def _zip(state: State, request: Request, id: str) -> Reply:
    artifact = _require_found(state.artifacts.get(int(id)))
    if artifact.expired:
        raise Refusal(410, "Artifact has expired")
    return Reply(302, None, {"Location": sign(state, artifact)})


@_route(r"GET /actions/runs/(\d+)", "actions")
def _run(state: State, request: Request, id: str) -> Reply:
    return Reply(200, shapes.run(state, _require_found(state.runs.get(int(id)))))


@_route("GET /actions/workflows/([^/]+)/runs", "actions")
def _runs(state: State, request: Request, file: str) -> Reply:
    runs = _require_found(
        [run for run in state.runs.values() if run.path.partition("@")[0].endswith(f"/{file}")]
    )
    for parameter, field in {"head_sha": "head_sha", "branch": "head_branch", "event": "event"}.items():
        runs = [run for run in runs if request.query.get(parameter) in (None, getattr(run, field))]
    return _page(state, request, _shuffled(runs)[:1000], shapes.run, "workflow_runs")


@_route(r"GET /issues/(\d+)/comments", "pull-requests")
def _comments(state: State, request: Request, number: str) -> Reply:
    pull = _require_found(state.pulls.get(int(number)))
    return _page(state, request, [c for c in state.comments if c.number == pull.number], shapes.comment)


def _comment_body(request: Request) -> str:
    body = request.json.get("body")
    _require(body and len(body) <= 65_536, "Body is too long (maximum is 65536 characters) or blank")
    return body


@_route(r"POST /issues/(\d+)/comments", "pull-requests")
def _create_comment(state: State, request: Request, number: str) -> Reply:
    pull = _require_found(state.pulls.get(int(number)))
    comment = Comment(next(state.ids), pull.number, _comment_body(request), state.tokens[request.token].login)
    state.comments.append(comment)
    return Reply(201, shapes.comment(state, comment))


@_route(r"PATCH /issues/comments/(\d+)", "pull-requests")
def _edit_comment(state: State, request: Request, id: str) -> Reply:
    [comment] = _require_found([comment for comment in state.comments if comment.id == int(id)])
    comment.body = _comment_body(request)
    comment.edits += 1
    return Reply(200, shapes.comment(state, comment))


@_route(r"POST /statuses/(\w+)", "statuses")
def _create_status(state: State, request: Request, sha: str) -> Reply:
    sent = request.json
    context, description = sent.get("context", "default"), sent.get("description")
    _require(sha in state.commits, f"No commit found for SHA: {sha}")
    _require(sent["state"] in ("error", "failure", "pending", "success"), "state is not in the list")
    _require(len(description or "") <= 140, "description is too long (maximum is 140 characters)")
    _require(all(ord(c) <= 0xFFFF for c in description or ""), "description doesn't accept 4-byte Unicode")
    same = [s for s in state.statuses if (s.sha, s.context.lower()) == (sha, context.lower())]
    _require(len(same) < 1000, "This SHA and context has reached the maximum number of statuses")
    status = Status(next(state.ids), sha, sent["state"], context, description, sent.get("target_url"))
    state.statuses.append(status)
    return Reply(201, shapes.status(state, status))


@_route("POST /check-runs", "checks")
def _create_check_run(state: State, request: Request) -> Reply:
    if not state.tokens[request.token].login.endswith("[bot]"):
        raise Refusal(403, "You must authenticate via a GitHub App.")
    sent = request.json
    output = sent.get("output", {})
    _require(sent["head_sha"] in state.commits, "No commit found for SHA")
    _require(sent.get("status") != "completed" or sent.get("conclusion") in _CONCLUSIONS, "bad conclusion")
    for key in ("summary", "text"):
        _require(len(output.get(key, "").encode()) <= 65_535, f"{key} exceeds a maximum bytesize of 65535")
    _require(len(output.get("annotations", [])) <= 50, "No more than 50 annotations are allowed")
    for annotation in output.get("annotations", []):
        _require(annotation["annotation_level"] in ("notice", "warning", "failure"), "bad annotation level")
        _require(len(annotation["message"].encode()) <= 65_536, "annotation message is too long")
        _require(len(annotation.get("title", "")) <= 255, "annotation title is too long")
    state.check_runs.append(sent | {"id": next(state.ids)})
    return Reply(201, shapes.check_run(state, state.check_runs[-1]))


@_route(r"GET /commits/(\w+)/check-runs", "checks")
def _check_runs(state: State, request: Request, sha: str) -> Reply:
    name = request.query.get("check_name")
    listed = [
        check for check in state.check_runs if check["head_sha"] == sha and name in (None, check["name"])
    ]
    return _page(state, request, listed, shapes.check_run, "check_runs")


@_route(r"GET /commits/(\w+)/status", "statuses")
def _combined_status(state: State, request: Request, sha: str) -> Reply:
    latest = {status.context.lower(): status for status in state.statuses if status.sha == sha}
    return Reply(200, shapes.combined_status(state, sha, list(latest.values())))


@_route(r"GET /pulls/(\d+)/reviews", "pull-requests")
def _reviews(state: State, request: Request, number: str) -> Reply:
    return _page(state, request, [r for r in state.reviews if r.number == int(number)], shapes.review)


@_route("GET /collaborators/([^/]+)/permission", "")
def _permission(state: State, request: Request, login: str) -> Reply:
    level = state.access.get(login, "read")
    user = shapes.user(state, login) | {"role_name": level}
    return Reply(200, {"permission": level, "role_name": level, "user": user})


@_route("GET /pulls", "pull-requests")
def _pulls(state: State, request: Request) -> Reply:
    still_open = [pull for pull in state.pulls.values() if not pull.merged_as]
    listed = [p for p in still_open if shapes.pull(state, p)["head"]["label"] == request.query["head"]]
    return _page(state, request, listed, shapes.pull)


@_route(r"GET /commits/(\w+)/pulls", "pull-requests")
def _pulls_of_commit(state: State, request: Request, sha: str) -> Reply:
    listed = [p for p in state.pulls.values() if sha == p.merged_as or (sha == p.head_sha and not p.fork)]
    return _page(state, request, listed, shapes.pull)


@_route("GET /git/matching-refs/(.+)", "contents")
def _matching_refs(state: State, request: Request, start: str) -> Reply:
    refs = [item for item in state.refs.items() if item[0].startswith(f"refs/{start}")]
    return Reply(200, [shapes.reference(state, *item) for item in refs])


@_route("GET /issues", "issues")
def _issues(state: State, request: Request) -> Reply:
    wanted = request.query["creator"], request.query["state"]
    return _page(state, request, [i for i in state.issues if (i.author, i.state) == wanted], shapes.issue)


@_route("POST /issues", "issues")
def _create_issue(state: State, request: Request) -> Reply:
    author = state.tokens[request.token].login
    state.issues.append(Issue(next(state.ids), request.json["title"], _comment_body(request), author))
    return Reply(201, shapes.issue(state, state.issues[-1]))


@_route(r"PATCH /issues/(\d+)", "issues")
def _edit_issue(state: State, request: Request, number: str) -> Reply:
    [issue] = _require_found([issue for issue in state.issues if issue.id == int(number)])
    issue.body, issue.state = _comment_body(request), request.json["state"]
    return Reply(200, shapes.issue(state, issue))
