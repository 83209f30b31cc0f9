"""The Python listener reports unread connections and children, carries labels, and starts harmlessly."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest

from agentgate.capture.environment import build_listener_variables
from tests.capture.company_network import certificate_in, company
from tests.capture.listeners.python_peer import AGENTS, SCRIPTS, Peer, serve_site
from tests.oracles import need_clients, need_tool

SITE_FOLDER = SCRIPTS / "python" / "site"


@pytest.fixture
def site():
    with serve_site() as found:
        yield found


@pytest.mark.parametrize("replays", [False, True])
def test_connections_of_no_hooked_library_are_told_apart_by_their_first_bytes(site, tmp_path, replays):
    peer, certificate, port = Peer(answers=replays), certificate_in(tmp_path), urlsplit(site.url).port
    with company(site, certificate, wants_a_certificate=False) as net:
        outcomes = peer.run("connections.py", port, net.port, certificate)

    assert peer.of("problem") == peer.of("request") == []
    for number, (way, went_through) in enumerate(outcomes.items()):
        protocol = way.partition(":")[0]
        reported = {it["protocol"] for it in peer.of("connect") if it["tool"] == number}
        assert reported == {protocol} - {"none"}, way
        assert went_through == (protocol != "http" or not replays), way
    addresses = {(it["host"], it["port"]) for it in peer.of("connect")}
    assert addresses == {("localhost", port), ("127.0.0.1", port), ("127.0.0.1", net.port)}
    assert not (replays and site.log)


def test_every_child_is_reported_and_keeps_the_listener_in_a_replaced_environment():
    peer = Peer()

    assert set(peer.run("children.py")) == {0}
    assert peer.of("problem") == []
    greeted = {it["spawn"] for it in peer.of("hello")}
    silent = [Path(it["program"]).name for it in peer.of("spawn") if it["token"] not in greeted]
    assert (len(peer.of("spawn")), sorted(silent)) == (14, ["python", "uname"])


STACKS = [
    "uvicorn",
    "fastapi",
    "hypercorn",
    "aiohttp",
    "gunicorn",
    "flask",
    "django",
    "wsgiref",
    "http.server",
]


@pytest.mark.parametrize("stack", STACKS)
def test_a_server_labels_the_calls_of_each_request_and_never_a_shared_workers(site, stack):
    peer = Peer()

    def ask(name):
        headers = {} if name == "visitor" else {"x-agentgate-trial": name}
        httpx.get(f"{url}/?{name}", headers=headers, timeout=100, trust_env=False).raise_for_status()

    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        command = [need_clients(), AGENTS / "servers.py", stack, str(listening.fileno()), site.url]
        server = subprocess.Popen(
            command, env=peer.environment(), pass_fds=[listening.fileno()], start_new_session=True
        )
    try:
        with ThreadPoolExecutor(3) as clients:
            list(clients.map(ask, ["a", "b", "c"]))
            list(clients.map(ask, ["d", "e", "visitor"]))
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    peer.finish()

    assert peer.of("problem") == []
    assert {it["trial"] for it in peer.of("serving")} == set("abcde")
    assert len(peer.of("request")) == len(site.log) >= 24
    for request in peer.of("request"):
        [(way, name)] = parse_qsl(urlsplit(request["url"]).query)
        allowed = {None} if name == "visitor" else {name}
        assert request["trial"] in allowed | ({None} if way == "worker" else set()), (way, name)


def run_python(peer, code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=peer.environment(**variables),
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr == ""
    return json.loads(done.stdout)


def test_start_up_keeps_the_users_sitecustomize_and_path_and_imports_nothing_slow(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    code = "import sys; state = [sys.modules['sitecustomize'].MINE, sys.path, list(sys.modules)]\n"
    code += "import json; print(json.dumps(state))"
    peer = Peer()
    _, plain_path, plain_modules = run_python(peer, code, PYTHONPATH=str(tmp_path))
    mine, path, modules = run_python(peer, code, PYTHONPATH=f"{SITE_FOLDER}:{tmp_path}")
    peer.finish()

    assert (mine, path) == (True, plain_path)
    assert [name for name in {*modules} - {*plain_modules} if not name.startswith(("_", "agentgate_"))] == []
    assert [(it["op"], it["channel"], it["runtime"]) for it in peer.messages] == [("hello", "test", "python")]


def test_base_urls_are_restored_for_the_agent_and_redirected_again_for_its_children():
    proxy = "http://127.0.0.1:1/channel"
    code = """import json, os
own = [os.environ.get(name) for name in "ABC"]
print(json.dumps([own, os.popen("echo $A $B $C").read().split()]))"""
    restore = json.dumps({"A": "https://a.invalid", "B": None, "C": None})
    variables = {"A": f"{proxy}/A", "B": f"{proxy}/B", "C": "chosen-by-a-script"}
    peer = Peer()
    own, childs = run_python(peer, code, AGENTGATE_PROXY=proxy, AGENTGATE_RESTORE=restore, **variables)
    peer.finish()

    assert own == ["https://a.invalid", None, "chosen-by-a-script"]
    assert childs == list(variables.values())


def test_forks_cancellations_and_closed_descriptors_leave_later_calls_reported(site):
    code = f"""import asyncio, httpx, os, tempfile
def call(name):
    httpx.get("{site.url}/whole?" + name)
async def cancelled():
    async with httpx.AsyncClient() as client, client.stream("GET", "{site.url}/stall?cancelled") as response:
        await asyncio.wait_for(response.aread(), 0.1)
call("before")
if os.fork() == 0:
    call("fork")
    os._exit(0)
os.wait()
try:
    asyncio.run(cancelled())
except TimeoutError:
    os.closerange(3, 64)
with tempfile.TemporaryFile() as file:
    call("daemon")
    print(os.fstat(file.fileno()).st_size)"""
    peer = Peer()
    assert run_python(peer, code) == 0
    peer.finish()

    ends = {urlsplit(it["url"]).query: peer.after(it)[-1]["end"] for it in peer.of("request")}
    assert ends == {"before": "", "fork": "", "cancelled": "open", "daemon": ""}
    assert len({it["pid"] for it in peer.of("request")}) == 2


def test_a_worker_that_no_queue_gives_away_is_reported_once_it_outlives_its_request(site):
    code = f"""import sys, threading, urllib.request
RequestScope = sys.modules["agentgate_listener.context"].RequestScope
turn = threading.Barrier(2)
def work():
    for _ in range(2):
        turn.wait()
        urllib.request.urlopen("{site.url}/whole").read()
        turn.wait()
with RequestScope("a"):
    threading.Thread(target=work).start()
    with RequestScope("b"):
        turn.wait(), turn.wait()
with RequestScope("c"):
    turn.wait(), turn.wait()
print(0)"""
    peer = Peer()
    run_python(peer, code)
    peer.finish()

    assert peer.of("request")[1]["trial"] is None
    assert ["background worker" in it["message"] for it in peer.of("problem")] == [True]


def test_node_keeps_its_listener_in_a_replaced_environment_and_starts_under_the_permission_model():
    node, peer = need_tool("node"), Peer()
    code = f"""import subprocess
flags = subprocess.run(["{node}", "--help"], capture_output=True, text=True, env={{}}).stdout
strict = "--permission" if "--permission" in flags else "--experimental-permission"
runs = [["{node}", "-e", "0"], ["{node}", strict, "--no-warnings", "-e", "0"]]
print([subprocess.call(command, env={{"NODE_OPTIONS": "--no-deprecation"}}) for command in runs])"""
    preload = build_listener_variables("", {}, offline=False)["NODE_OPTIONS"]

    assert run_python(peer, code, NODE_OPTIONS=preload) == [0, 0]
    peer.finish()
    assert peer.of("spawn")[1]["token"] in {it["spawn"] for it in peer.of("hello") if it["runtime"] == "node"}
