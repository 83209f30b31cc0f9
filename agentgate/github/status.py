"""Commit statuses and check runs."""

import re
import uuid
from collections.abc import Sequence
from typing import Literal

from agentgate.github import payloads
from agentgate.github.api import GitHubApi, RequestPurpose
from agentgate.github.errors import GitHubUnavailable
from agentgate.github.retry import with_retries
from agentgate.github.text import truncate_utf8
from agentgate.github.workflow import Annotation

StatusState = Literal["success", "failure", "error", "pending"]
# `neutral` and `skipped` are left out on purpose: they satisfy a required check.
CheckConclusion = Literal["success", "failure", "action_required"]

_MAX_DESCRIPTION = 140
_MAX_TEXT_BYTES = 65_535
_MAX_TITLE = 255
_MAX_ANNOTATIONS = 50
_MAX_ANNOTATION_BYTES = 64_000
_STATUS = RequestPurpose("set the commit status", "statuses: write")
_CHECK = RequestPurpose("create the check run", "checks: write")


def post_status(
    api: GitHubApi,
    sha: str,
    *,
    state: StatusState,
    context: str,
    description: str,
    target_url: str | None = None,
) -> None:
    """Set a status. On a pull request `sha` must be its head, never the test merge commit."""
    # GitHub refuses characters of four bytes here, which most emoji are.
    text = " ".join(re.sub("[\ud800-\udfff\U00010000-\U0010ffff]", "", description).split())
    if len(text) > _MAX_DESCRIPTION:
        text = text[: _MAX_DESCRIPTION - 1] + "…"
    body = {"state": state, "context": context, "description": text, "target_url": target_url}
    # Repeating is harmless, since the latest status of a context wins.
    with_retries(
        lambda: api.send("POST", f"/statuses/{sha}", payloads.CreatedResource, _STATUS, body=body), api.sleep
    )


def find_run_behind_status(api: GitHubApi, sha: str, context: str) -> int:
    """The id of the workflow run that the status links to; 0 if there is none. Asked once, with no waits."""
    listed, _ = api.send(
        "GET", f"/commits/{sha}/status", payloads.CombinedStatus, _STATUS, query={"per_page": 100}
    )
    urls = (
        status.target_url or "" for status in listed.statuses if status.context.lower() == context.lower()
    )
    found = re.search(r"/actions/runs/([0-9]+)$", next(urls, ""))
    return int(found[1]) if found else 0


def post_check_run(
    api: GitHubApi,
    sha: str,
    *,
    name: str,
    conclusion: CheckConclusion,
    title: str,
    summary: str,
    annotations: Sequence[Annotation] = (),
    details_url: str | None = None,
) -> str | None:
    """Create a completed check run with the first 50 annotations that have a file; return its URL."""
    external_id = uuid.uuid4().hex
    placed = [_annotation(annotation) for annotation in annotations if annotation.file]
    body = {
        "name": name,
        "head_sha": sha,
        "external_id": external_id,
        "status": "completed",
        "conclusion": conclusion,
        "output": {
            "title": truncate_utf8(title, _MAX_TITLE),
            "summary": truncate_utf8(summary, _MAX_TEXT_BYTES),
            "annotations": placed[:_MAX_ANNOTATIONS],
        },
        **({"details_url": details_url} if details_url else {}),
    }
    maybe_stored = False

    def attempt() -> str | None:
        nonlocal maybe_stored
        if maybe_stored:
            query = {"check_name": name, "filter": "all", "per_page": "100"}
            listed, _ = api.send(
                "GET", f"/commits/{sha}/check-runs", payloads.CheckRunList, _CHECK, query=query
            )
            for run in listed.check_runs:
                if run.external_id == external_id:
                    return run.html_url
        try:
            return api.send("POST", "/check-runs", payloads.CreatedResource, _CHECK, body=body)[0].html_url
        except GitHubUnavailable:
            maybe_stored = True
            raise

    return with_retries(attempt, api.sleep)


def _annotation(annotation: Annotation) -> dict[str, object]:
    return {
        "path": annotation.file,
        "start_line": annotation.line or 1,
        "end_line": annotation.line or 1,
        "annotation_level": "failure" if annotation.level == "error" else annotation.level,
        "message": truncate_utf8(annotation.message, _MAX_ANNOTATION_BYTES),
        **({"title": truncate_utf8(annotation.title, _MAX_TITLE)} if annotation.title else {}),
    }
