"""Publishes a verdict on a commit, as a commit status or as a check run."""

import re
import uuid
from collections.abc import Sequence
from typing import Literal

from agentgate.github.api import PAGE_SIZE, GitHubApi, RequestPurpose
from agentgate.github.errors import GitHubUnavailable, call_with_retries
from agentgate.github.payloads import CheckRunList, CombinedStatus, CreatedResource
from agentgate.github.text import truncate_utf8
from agentgate.github.workflow import Annotation

StatusState = Literal["success", "failure", "error", "pending"]
# `neutral` and `skipped` are left out on purpose, because they satisfy a required check.
CheckConclusion = Literal["success", "failure", "action_required"]

_MAX_DESCRIPTION_LENGTH = 140
_MAX_SUMMARY_BYTES = 65_535
_MAX_TITLE_BYTES = 255
_MAX_ANNOTATIONS = 50
_MAX_ANNOTATION_BYTES = 64_000
_SET_STATUS = RequestPurpose("set the commit status", "statuses: write")
_CREATE_CHECK_RUN = RequestPurpose("create the check run", "checks: write")


def post_status(
    api: GitHubApi,
    sha: str,
    *,
    state: StatusState,
    context: str,
    description: str,
    target_url: str | None = None,
) -> None:
    """Set a commit status. On a pull request `sha` must be its head, never the test merge commit."""
    # GitHub refuses characters of four bytes here, which most emoji are.
    text = " ".join(re.sub("[\ud800-\udfff\U00010000-\U0010ffff]", "", description).split())
    if len(text) > _MAX_DESCRIPTION_LENGTH:
        text = text[: _MAX_DESCRIPTION_LENGTH - 1] + "…"
    body = {"state": state, "context": context, "description": text, "target_url": target_url}
    # Repeating the request is harmless, since the latest status of a context wins.
    call_with_retries(
        lambda: api.send("POST", f"/statuses/{sha}", CreatedResource, _SET_STATUS, body=body), api.sleep
    )


def find_run_behind_status(api: GitHubApi, sha: str, context: str) -> int:
    """Return the id of the workflow run that a status links to, or 0. The request is not retried."""
    path = f"/commits/{sha}/status"
    combined, _ = api.send("GET", path, CombinedStatus, _SET_STATUS, query={"per_page": PAGE_SIZE})
    for status in combined.statuses:
        if status.context.lower() == context.lower():
            match = re.search(r"/actions/runs/([0-9]+)$", status.target_url or "")
            return int(match[1]) if match else 0
    return 0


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
    """Create a completed check run with the first 50 annotations that have a file, and return its URL."""
    external_id = uuid.uuid4().hex
    file_annotations = [_format_annotation(annotation) for annotation in annotations if annotation.file]
    body = {
        "name": name,
        "head_sha": sha,
        "external_id": external_id,
        "status": "completed",
        "conclusion": conclusion,
        "output": {
            "title": truncate_utf8(title, _MAX_TITLE_BYTES),
            "summary": truncate_utf8(summary, _MAX_SUMMARY_BYTES),
            "annotations": file_annotations[:_MAX_ANNOTATIONS],
        },
    }
    if details_url:
        body["details_url"] = details_url
    may_be_stored = False

    def attempt() -> str | None:
        nonlocal may_be_stored
        if may_be_stored:
            # A POST whose response was lost may have gone through, and repeating it would add a second run.
            query = {"check_name": name, "filter": "all", "per_page": str(PAGE_SIZE)}
            path = f"/commits/{sha}/check-runs"
            listed, _ = api.send("GET", path, CheckRunList, _CREATE_CHECK_RUN, query=query)
            for run in listed.check_runs:
                if run.external_id == external_id:
                    return run.html_url
        try:
            created, _ = api.send("POST", "/check-runs", CreatedResource, _CREATE_CHECK_RUN, body=body)
        except GitHubUnavailable:
            may_be_stored = True
            raise
        return created.html_url

    return call_with_retries(attempt, api.sleep)


def _format_annotation(annotation: Annotation) -> dict[str, object]:
    fields: dict[str, object] = {
        "path": annotation.file,
        "start_line": annotation.line or 1,
        "end_line": annotation.line or 1,
        "annotation_level": "failure" if annotation.level == "error" else annotation.level,
        "message": truncate_utf8(annotation.message, _MAX_ANNOTATION_BYTES),
    }
    if annotation.title:
        fields["title"] = truncate_utf8(annotation.title, _MAX_TITLE_BYTES)
    return fields
