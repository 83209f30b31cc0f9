"""The search for a baseline artifact takes only a trusted one, and never mistakes a failure for none."""

import math

import pytest

from agentgate.github.baseline import BaselineArtifact, BaselineNotFound, parse_workflow_path
from agentgate.github.comment import build_comment_marker, upsert_comment
from agentgate.github.errors import BadArtifact, GitHubError, PermissionDenied, SearchExhausted
from agentgate.github.repository import get_test_merge_base
from agentgate.github.status import find_run_behind_status, post_status
from agentgate.github.upload import upload_artifact
from tests.fakes.github.state import BOT, WORKFLOW
from tests.github.helpers import NAME, commit_chain, find_baseline, get_credentials, store_baseline


@pytest.fixture(params=[0, 450], ids=["short list", "long list"])
def history(request, hub):
    """Five commits. A long list of artifacts sends the search down its other path."""
    commits = commit_chain(hub, 5)
    for _ in range(request.param):
        store_baseline(
            hub, commits[-1], b"forged", event="pull_request", fork=True, path=".github/workflows/x.yml"
        )
    return commits


def test_the_exact_commit_wins_over_later_uploads(hub, api, history):
    exact = store_baseline(hub, history[3], b"exact")
    store_baseline(hub, history[2], b"older")
    store_baseline(hub, history[4], b"newer")
    assert find_baseline(api, history[3]) == BaselineArtifact(b"exact", history[3], exact.run.id, 0)


def test_the_nearest_ancestor_is_next(hub, api, history):
    nearest = store_baseline(hub, history[2], b"nearest", event="schedule", path=f"{WORKFLOW}@main")
    store_baseline(hub, history[0], b"re-run of an old commit")
    assert find_baseline(api, history[4]) == BaselineArtifact(b"nearest", history[2], nearest.run.id, 2)


def test_the_newest_duplicate_wins(hub, api, history):
    first = store_baseline(hub, history[4], b"first")
    newest = hub.add_artifact(first.run, NAME, {"run.json": b"newest"})
    hub.add_artifact(first.run, NAME, {"run.json": b"highest id"})
    newest.created += 100
    assert find_baseline(api, history[4]).data == b"newest"


@pytest.mark.parametrize(
    "run",
    [
        {"fork": True},
        {"branch": "feature"},
        {"event": "pull_request"},
        {"event": "workflow_run"},
        {"event": "issue_comment"},
        {"path": ".github/workflows/other.yml"},
    ],
    ids=str,
)
def test_untrusted_artifacts_are_skipped(hub, api, history, run):
    store_baseline(hub, history[4], b"forged", **run)
    assert find_baseline(api, history[4]) == BaselineNotFound(other_workflow=run.get("path"))
    store_baseline(hub, history[3], b"real")
    assert find_baseline(api, history[4]).data == b"real"


def test_a_tag_named_main_and_a_later_commit_do_not_count(hub, api, history):
    store_baseline(hub, hub.commit(history[1]))
    store_baseline(hub, history[4])
    assert find_baseline(api, history[3]) == BaselineNotFound()


def test_expiry_is_reported(hub, api, history):
    store_baseline(hub, history[4], expired=True)
    assert find_baseline(api, history[4]) == BaselineNotFound(expired=True)


def test_expiry_between_listing_and_download_falls_back(hub, api, history):
    store_baseline(hub, history[3], b"older")
    store_baseline(hub, history[4])
    hub.fail("/zip", 410)
    assert find_baseline(api, history[4]).data == b"older"


def test_another_base_branch_uses_its_own_baseline_or_the_default_branchs(hub, api, history):
    release = commit_chain(hub, 3, history[1])
    for sha in history:
        store_baseline(hub, sha, sha.encode())
    found = find_baseline(api, release[-1], base_branch="release")
    assert (found.commit, found.commits_behind) == (history[1], 3)
    store_baseline(hub, release[1], b"own", branch="release")
    assert find_baseline(api, release[-1], base_branch="refs/heads/release").data == b"own"


def test_a_distant_ancestor_is_found_behind_many_baselines_of_other_commits(hub, api):
    main = commit_chain(hub, 80)
    release = commit_chain(hub, 350, main[1])
    for sha in [*main, hub.commit()]:
        store_baseline(hub, sha)
    found = find_baseline(api, release[-1], base_branch="release")
    assert (found.commit, found.commits_behind) == (main[1], 350)
    assert len(hub.requests) == 10


def test_giving_up_is_an_error(hub, api):
    old, base_commit = commit_chain(hub, 2)
    store_baseline(hub, old)
    for _ in range(50):
        store_baseline(hub, base_commit, event="pull_request")
    with pytest.raises(SearchExhausted):
        find_baseline(api, base_commit)


def test_a_list_too_long_to_read_is_an_error(hub, api):
    hub.fail(
        "/actions/artifacts", 200, body={"total_count": 9000, "artifacts": []}, headers={"Link": 'rel="next"'}
    )
    with pytest.raises(SearchExhausted, match="9,000"):
        find_baseline(api, hub.commit())


def test_a_list_with_entries_missing_is_an_error(hub, api):
    hub.fail("/actions/artifacts", 200, body={"total_count": 1, "artifacts": []})
    with pytest.raises(SearchExhausted, match="changed"):
        find_baseline(api, hub.commit())


@pytest.mark.parametrize(
    "step", ["/actions/artifacts$", "/commits$", r"/runs/\d+$", "/zip", "/account/", "/compare"]
)
@pytest.mark.parametrize("status", [0, 200, 403, 404, 429, 500])
def test_a_failure_at_any_step_raises_and_leaks_nothing(hub, api, step, status):
    old, base_commit = commit_chain(hub, 2)
    store_baseline(hub, old)
    hub.fail(step, status, times=math.inf, body={"message": f"echo of {api.token}"})
    with pytest.raises(GitHubError) as raised:
        find_baseline(api, base_commit)
    assert not [secret for secret in (api.token, *hub.state.signatures) if secret[:20] in str(raised.value)]


def test_a_missing_permission_is_named(hub, connect):
    with pytest.raises(PermissionDenied, match="`actions: read`"):
        find_baseline(connect({"contents": "read"}), hub.commit())
    assert len(hub.requests) == 1


def test_a_failed_download_asks_for_a_new_redirect(hub, api):
    sha = hub.commit()
    store_baseline(hub, sha)
    hub.fail("/account/", 403)
    assert find_baseline(api, sha).data == b"{}"
    assert len(hub.state.signatures) == 2


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"plain text", "not a readable zip"),
        ({"other.json": b"{}"}, "has no file run.json"),
        ({"run.json": bytes(100_000)}, "holds more than"),
        (bytes(2000), "is larger than"),
    ],
    ids=["corrupt", "no member", "inflates", "oversized"],
)
def test_a_bad_archive_raises(hub, api, content, problem):
    sha = hub.commit()
    hub.add_artifact(hub.add_run(sha), NAME, content)
    with pytest.raises(BadArtifact, match=problem):
        find_baseline(api, sha, max_bytes=1000)


def test_the_digest_is_checked_where_there_is_one(hub, api):
    sha = hub.commit()
    artifact = store_baseline(hub, sha)
    artifact.archive += b"\0"
    with pytest.raises(BadArtifact, match="digest"):
        find_baseline(api, sha)
    artifact.digest = None
    assert find_baseline(api, sha).data == b"{}"


@pytest.mark.parametrize("ref", [WORKFLOW, f"example/.github/{WORKFLOW}@refs/heads/a@b/c"])
def test_the_workflow_path_is_read_from_a_path_or_a_full_ref(ref):
    assert parse_workflow_path(ref) == WORKFLOW


@pytest.mark.parametrize(("behind", "api_requests"), [(0, 14), (1, 17), (3, 19)])
def test_a_pull_request_in_a_busy_repository_needs_few_requests(hub, api, behind, api_requests):
    main = commit_chain(hub, 5000 + behind)
    for sha in main[:5000]:
        store_baseline(hub, sha)
    pull = hub.pull(hub.commit(main[-1], hub.commit(main[-1])))
    for _ in range(300):
        hub.add_comment(1, "Looks fine")
    hub.add_comment(1, build_comment_marker(), BOT)

    base_commit = get_test_merge_base(api, pull.merge_sha)
    find_run_behind_status(api, pull.head_sha, "agentgate/verdict")
    assert find_baseline(api, base_commit).commits_behind == behind
    upload_artifact(get_credentials(hub.start("pull_request", pull)), "run", {"run.json": b"{}"})
    upsert_comment(api, 1, marker=build_comment_marker(), body="green", head_sha=pull.head_sha)
    post_status(api, pull.head_sha, state="success", context="agentgate/verdict", description="")

    assert sum(request.service == "api" for request in hub.requests) == api_requests
    assert len(hub.requests) == api_requests + 5
