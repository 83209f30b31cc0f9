"""Requests to GitHub's REST API: retries, rate limits, tokens and proxies."""

import math

import pytest

from agentgate.github.api import GitHubApi
from agentgate.github.errors import GitHubError, GitHubRateLimited, GitHubUnavailable
from agentgate.github.repository import get_default_branch, get_pull_request_head, get_test_merge_base
from agentgate.net.httpx_clients import build_sync_client


def test_the_base_commit_is_the_first_parent_even_when_the_base_sha_lags(hub, api, pull):
    moved = hub.commit(pull.base_sha)
    updated = hub.pull(hub.commit(moved, pull.head_sha))
    assert get_test_merge_base(api, updated.merge_sha) == moved != updated.base_sha
    assert (get_pull_request_head(api, 1), get_default_branch(api)) == (pull.head_sha, "main")
    assert {request.headers["x-github-api-version"] for request in hub.requests} == {"2022-11-28"}
    with pytest.raises(GitHubError, match="no parent"):
        get_test_merge_base(api, pull.base_sha)


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize("primary", [False, True])
def test_a_rate_limit_is_waited_out(hub, api, waits, status, primary):
    hub.rate_limit("GET", status=status, seconds=100, primary=primary)
    assert get_default_branch(api) == "main"
    assert waits == [pytest.approx(100, abs=30)]


def test_a_rate_limit_without_headers_waits_a_minute_and_then_longer(hub, api, waits):
    hub.fail("GET", 403, times=math.inf, body={"message": "You have exceeded a secondary rate limit"})
    with pytest.raises(GitHubRateLimited):
        get_default_branch(api)
    assert waits == [60, 120]


def test_a_distant_reset_is_not_waited_for(hub, api, waits):
    hub.rate_limit("GET", seconds=3000, primary=True)
    with pytest.raises(GitHubRateLimited):
        get_default_branch(api)
    assert waits == []


@pytest.mark.parametrize(("status", "body"), [(502, b"<html>"), (0, b""), (200, b'{"default_br'), (200, b"")])
def test_retries_are_bounded(hub, api, waits, status, body):
    hub.fail("GET", status, times=math.inf, body=body)
    with pytest.raises(GitHubUnavailable):
        get_default_branch(api)
    assert (waits, len(hub.requests)) == ([2, 4, 8, 16], 5)


@pytest.mark.parametrize("token", ["ghs_unknown", "ghs_two\nlines", ""])
def test_a_bad_token_is_an_error_that_does_not_show_it(hub, token):
    with pytest.raises(GitHubError) as raised:
        get_default_branch(GitHubApi(hub.state.repository, token, api_url=hub.state.api_url, sleep=[].append))
    assert "ghs_" not in str(raised.value)


def test_proxy_variables_are_honoured(hub, monkeypatch):
    monkeypatch.setenv("http_proxy", hub.state.blob_url)
    monkeypatch.setenv("no_proxy", "")
    with build_sync_client({}) as client:
        client.get(hub.state.api_url)
    assert [request.service for request in hub.requests] == ["blob"]
