"""Posting the pull request comment, the commit status and the check run."""

import math

import pytest

from agentgate.github.api import GitHubApi
from agentgate.github.comment import build_comment_marker, upsert_comment
from agentgate.github.errors import GitHubUnavailable, PermissionDenied
from agentgate.github.status import post_check_run, post_status
from agentgate.github.workflow import Annotation
from tests.fakes.github.state import BOT

MARKER = build_comment_marker()


def post_comment(api, pull, body, marker=MARKER):
    return upsert_comment(api, pull.number, marker=marker, body=body, head_sha=pull.head_sha).action


@pytest.mark.parametrize("login", [BOT, "gatekeeper[bot]", "contributor"])
def test_one_comment_is_edited_in_place_on_any_page(hub, connect, pull, login):
    others = [hub.add_comment(1, MARKER, author) for author in ["outsider", "other[bot]", None] * 50]
    others.append(hub.add_comment(1, f"> {MARKER}", login))
    assert post_comment(connect(login=login), pull, "red") == "created"
    assert post_comment(connect(login=login), pull, f"{MARKER}\ngreen") == "updated"
    [ours] = hub.comments()[len(others) :]
    assert (ours.body, ours.author) == (f"{MARKER}\ngreen", login)
    assert not any(comment.edits for comment in others)


def test_a_token_that_cannot_name_itself_is_taken_for_the_jobs_own(hub, api, pull):
    hub.add_comment(1, MARKER, BOT)
    hub.fail("/graphql", 403)
    assert post_comment(api, pull, "green") == "updated"


def test_each_name_has_its_own_comment(hub, api, pull):
    for name in ["", "a", "ab", "a/b", "a:b", "a --> b"] * 2:
        post_comment(api, pull, name, build_comment_marker(name))
    assert [(comment.edits, comment.body.split("\n")[0].count("-->")) for comment in hub.comments()] == [
        (1, 1)
    ] * 6


@pytest.mark.parametrize(("status", "after"), [(502, True), (0, True), (502, False), (429, False)])
def test_a_failed_post_never_duplicates(hub, api, pull, status, after):
    hub.fail("POST .*/comments", status, after=after)
    post_comment(api, pull, "red")
    assert [comment.body for comment in hub.comments()] == [f"{MARKER}\nred"]


def test_comments_left_by_a_race_all_get_the_new_verdict(hub, api, pull):
    for _ in range(2):
        hub.add_comment(1, f"{MARKER}\ngreen", BOT)
    post_comment(api, pull, "red")
    assert [comment.body for comment in hub.comments()] == [f"{MARKER}\nred"] * 2


def test_a_slow_old_run_writes_nothing(hub, api, pull):
    newer = hub.pull(hub.commit(pull.base_sha, hub.commit(pull.head_sha)))
    post_comment(api, newer, "red")
    assert post_comment(api, pull, "green") == "stale"
    assert [comment.body for comment in hub.comments()] == [f"{MARKER}\nred"]


def test_nothing_is_posted_when_the_list_cannot_be_read(hub, api, pull):
    hub.fail("GET .*/comments", times=math.inf)
    with pytest.raises(GitHubUnavailable):
        post_comment(api, pull, "red")
    assert (hub.comments(), len(hub.requests)) == ([], 5)


def test_an_oversized_comment_keeps_its_start(hub, api, pull):
    post_comment(api, pull, "red \ud83d" + "é" * 70_000)
    assert hub.comments()[0].body.startswith(f"{MARKER}\nred")


def test_a_fork_is_told_which_permission_it_lacks(hub, pull, waits):
    job = hub.start("pull_request", hub.pull(pull.merge_sha, fork=True))
    with GitHubApi(hub.state.repository, job.token, api_url=hub.state.api_url, sleep=waits.append) as api:
        with pytest.raises(PermissionDenied, match="`pull-requests: write`"):
            post_comment(api, pull, "red")
        with pytest.raises(PermissionDenied, match="`statuses: write`"):
            post_status(api, pull.head_sha, state="failure", context="gate", description="")
        with pytest.raises(PermissionDenied, match="`checks: write`"):
            post_check_run(api, pull.head_sha, name="gate", conclusion="failure", title="t", summary="s")
    assert waits == []


def test_a_status_is_made_to_fit(hub, api, pull):
    hub.fail("/statuses")
    post_status(
        api, pull.head_sha, state="failure", context="gate", description="🔴 3\nregressed " + "é" * 200
    )
    status = hub.statuses(pull.head_sha)["gate"]
    assert (status.state, status.description) == ("failure", "3 regressed " + "é" * 127 + "…")


@pytest.mark.parametrize("after", [False, True])
def test_a_check_run_is_made_to_fit_and_posted_once(hub, connect, pull, after):
    hub.fail("POST .*/check-runs", after=after)
    notes = [Annotation("error", "é" * 40_000, "cases.yaml", 3, "t" * 300), Annotation("notice", "no file")]
    notes += [Annotation("warning", "flaky", "cases.yaml")] * 60
    api = connect({"checks": "write"})
    text = {"title": "Red", "summary": "é" * 40_000}
    post_check_run(api, pull.head_sha, name="gate", conclusion="failure", annotations=notes, **text)
    [check] = hub.state.check_runs
    assert (check["status"], check["conclusion"]) == ("completed", "failure")
    assert [note["annotation_level"] for note in check["output"]["annotations"]] == ["failure"] + [
        "warning"
    ] * 49
