"""The Python listener watches and answers real HTTP and WebSocket clients, which behave as without it."""

import gzip
import socket
from collections import Counter
from urllib.parse import urlsplit

import pytest

from tests.capture.company_network import HOST, certificate_in, company
from tests.capture.listeners.python_peer import ANSWERS, Peer, serve_site

ROUTES = ["plain", "through a proxy, with a client certificate"]


@pytest.fixture
def site():
    with serve_site() as found:
        yield found


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return certificate_in(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def unheard(certificate):
    """For each route, what the clients get with no listener, and how many connections they need for it."""
    found = {}
    for route in ROUTES:
        with serve_site() as site:
            outcomes = run_clients(Peer(), site, certificate, route, PYTHONPATH="")
        assert outcomes["httpx"]["/redirect"] == [200, "one two"]
        found[route] = (outcomes, count_connections(site))
    return found


def run_clients(peer, site, certificate, route, **variables):
    if route == "plain":
        return peer.run("clients.py", site.url, certificate, **variables)
    with company(site, certificate, wants_a_certificate=True) as net:
        proxy = f"http://127.0.0.1:{net.proxy}"
        return peer.run("clients.py", f"https://{HOST}", certificate, proxy, **variables)


def count_connections(site):
    return len({client for *_, client in site.log})


def reported_response(peer, request):
    response, *data, end = peer.after(request)
    body = b"".join(it["body"] for it in data)
    if response["headers"].get("content-encoding") == "gzip":
        body = gzip.decompress(body)
    return response["status"], body, end["end"]


@pytest.mark.parametrize("route", ROUTES)
def test_watched_calls_are_reported_whole_and_are_unchanged(site, certificate, unheard, route):
    peer = Peer()
    outcomes = run_clients(peer, site, certificate, route)

    assert (outcomes, count_connections(site)) == unheard[route]
    assert peer.of("problem") == peer.of("connect") == []
    requests = peer.of("request")
    sent = Counter((urlsplit(it["url"]).path, it["body"]) for it in requests)
    assert sent == Counter((path, body) for path, body, _ in site.log)
    for request in requests:
        assert request["url"].startswith(f"{site.url}/" if route == "plain" else f"https://{HOST}/")
        status, pieces, end = ANSWERS[urlsplit(request["url"]).path]
        assert reported_response(peer, request) == (status, b"".join(pieces), end), request["url"]


@pytest.mark.parametrize("route", ROUTES)
def test_answered_calls_behave_as_live_ones_and_touch_no_network(site, certificate, unheard, route):
    peer = Peer(answers=True)

    assert run_clients(peer, site, certificate, route, FORBID_NETWORK="1") == unheard[route][0]
    assert site.log == []
    assert {it["op"] for it in peer.messages} == {"hello", "request"}


def test_each_attempt_at_an_unreachable_server_is_reported_as_failed(certificate):
    peer = Peer()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        outcomes = peer.run("clients.py", f"https://127.0.0.1:{deaf.getsockname()[1]}", certificate)

    assert outcomes["urllib3"]["/whole"] == "MaxRetryError"
    assert sum(it["url"].endswith("/whole?urllib3") for it in peer.of("request")) == 4
    assert {tuple(it["op"] for it in peer.after(request)) for request in peer.of("request")} == {("failed",)}


@pytest.mark.parametrize("offline", ["", "1"])
def test_without_agentgate_calls_go_through_except_in_a_replay(site, certificate, unheard, offline):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        variables = {"AGENTGATE_LISTENER": f"{deaf.getsockname()[1]}/gone", "AGENTGATE_OFFLINE": offline}
        outcomes = Peer().run("clients.py", site.url, certificate, **variables)

    if offline:
        assert site.log == []
        assert all(outcome.endswith("Error") for client in outcomes.values() for outcome in client.values())
    else:
        assert outcomes == unheard["plain"][0]


@pytest.mark.parametrize("answers", [False, True])
def test_websockets_are_watched_or_answered(site, certificate, answers):
    peer = Peer(answers=answers)
    with company(site, certificate, wants_a_certificate=False) as net:
        heard = peer.run("websocket_clients.py", f"wss://127.0.0.1:{net.port}/socket", certificate)

    assert heard == [["hello", "done", True, "done", "dropped"]] * 5
    assert len(site.log) == (0 if answers else 10)
    assert peer.of("problem") == peer.of("connect") == peer.of("request") == []
    assert len(peer.of("ws_open")) == 10
    for opening in peer.of("ws_open"):
        assert opening["url"].startswith(f"wss://127.0.0.1:{net.port}/socket?")
        assert opening["headers"]["x-key"] == "dummy"
        seen = [(it["op"], it.get("end", it["body"].decode()[:5])) for it in peer.after(opening)]
        if opening["url"].endswith("dropped"):
            expected = [("ws_send", "drop"), ("end", "broken")]
        else:
            expected = [("ws_send", "hello"), ("ws_receive", "hello"), ("ws_receive", "done")]
            expected += [
                ("ws_send", "ééééé"),
                ("ws_receive", "ééééé"),
                ("ws_receive", "done"),
                ("end", "open"),
            ]
        if answers:
            seen, expected = ([it for it in both if it[0] == "ws_send"] for both in (seen, expected))
        assert seen == expected
