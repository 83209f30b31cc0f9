"""Builds event payloads from the fake's state, on top of GitHub's real examples if they are installed."""

import json
from functools import cache
from typing import Any

from tests.fakes.github import shapes
from tests.fakes.github.state import Pull, Run, State
from tests.oracles import WEBHOOKS

_ZERO = "0" * 40


def push(state: State, ref: str, sha: str) -> shapes.Json:
    before = next(iter(state.commits[sha].parents), _ZERO)
    flags = {"created": before == _ZERO, "deleted": False, "forced": False}
    facts = {"ref": ref, "before": before, "after": sha, "head_commit": {"id": sha}, **flags}
    return _payload(state, "push", facts)


def pull_request(state: State, pull: Pull) -> shapes.Json:
    facts = {"action": "opened", "number": pull.number, "pull_request": shapes.pull(state, pull)}
    return _payload(state, "pull_request", facts, pull.author)


def merge_group(state: State, ref: str, sha: str, base_branch: str) -> shapes.Json:
    base = {"base_sha": state.commits[sha].parents[0], "base_ref": f"refs/heads/{base_branch}"}
    group = {"head_sha": sha, "head_ref": ref, "head_commit": {"id": sha}, **base}
    return _payload(state, "merge_group", {"action": "checks_requested", "merge_group": group})


def workflow_dispatch(state: State, ref: str, workflow: str) -> shapes.Json:
    return _payload(state, "workflow_dispatch", {"ref": ref, "workflow": workflow, "inputs": None})


def issue_comment(state: State, pull: Pull) -> shapes.Json:
    """Return the event for the pull request's latest comment."""
    comment = shapes.comment(state, [c for c in state.comments if c.number == pull.number][-1])
    issue = {"number": pull.number, "pull_request": {"url": shapes.pull(state, pull)["url"]}}
    return _payload(state, "issue_comment", {"action": "created", "issue": issue, "comment": comment})


def pull_request_review(state: State, pull: Pull) -> shapes.Json:
    review = shapes.review(state, state.reviews[-1]) | {"state": state.reviews[-1].state.lower()}
    facts = {"action": "submitted", "review": review, "pull_request": shapes.pull(state, pull)}
    return _payload(state, "pull_request_review", facts)


def workflow_run(state: State, run: Run) -> shapes.Json:
    return _payload(state, "workflow_run", {"action": "completed", "workflow_run": shapes.run(state, run)})


def _payload(state: State, event: str, facts: shapes.Json, sender: str = "contributor") -> shapes.Json:
    common = {"repository": shapes.repository(state), "sender": shapes.user(state, sender)}
    return _overlay(examples().get(event, {}), common | facts)


@cache
def examples() -> dict[str, shapes.Json]:
    if not WEBHOOKS.exists():
        return {}
    return {event["name"]: event["examples"][0] for event in json.loads(WEBHOOKS.read_bytes())}


def _overlay(real: Any, ours: Any) -> Any:
    if isinstance(real, dict) and isinstance(ours, dict):
        return real | {key: _overlay(real.get(key), value) for key, value in ours.items()}
    return ours
