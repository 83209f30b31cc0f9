"""Sessions, cookies and tokens of an `http` agent, and settings that are refused before any call."""

import itertools
import time
from urllib.parse import parse_qs

import pytest

from tests.agents.support import first_trials, outcomes
from tests.fakes.agent import Raw
from tests.ports import free_port
from tests.project import echo_cases

COUNTING = [
    {"id": f"c{number}", "conversation": [{"input": "?", "expected": str(turn)} for turn in (1, 2, 3)]}
    for number in range(8)
]
SESSION_SERVER = """
    import json, os
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            reply = {"id": os.getpid(), "token": f"token-of-{os.getpid()}"}
            if self.path not in ("/sessions", "/login"):
                is_own = self.path == f"/{reply['id']}" and reply["token"] in self.headers["Authorization"]
                reply = {"output": body["input"] if is_own and not os.path.exists("broken") else "wrong"}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def test_each_trial_has_its_own_session_in_the_url_the_headers_and_the_body(project, serve):
    numbers, turns = itertools.count(), {}

    def answer(request):
        if request.path == "/sessions":
            assert request.body == {"user": "ann"}
            assert "x-session-key" not in request.headers
            number = next(numbers)
            return {"data": {"id": f"s/{number}", "n": number, "key": f"plain-words-{number}-x"}}
        number, key = request.body["n"], request.headers["x-session-key"]
        assert (request.path, key) == (f"/chat/s%2F{number}", f"plain-words-{number}-x")
        turns[number] = turns.get(number, 0) + 1
        return {"output": key if request.body["q"] == "quote" else str(turns[number])}

    agent = serve(answer)
    settings = {
        "url": agent.url + "/{{session.data.id}}",
        "session": {"url": "/sessions", "body": {"user": "ann"}},
        "headers": {"X-Session-Key": "{{session.data.key}}"},
        "body": {"q": "{{input}}", "n": "{{session.data.n}}"},
    }
    quote = {"id": "quote", "input": "quote", "checks": [{"contains": "words"}]}
    project.config([*COUNTING, quote], agent=agent.settings | settings)
    assert project.run("--runs", 2).code == 0
    assert sorted(turns.values()) == [1] * 2 + [3] * 16
    assert "plain-words" not in project.written()


def test_a_session_that_fails_is_judged_as_a_turn_is(project, serve):
    sessions = {"crash": Raw(500), "empty": {"id": None}, "fine": {"id": 1}, "wrong": Raw(404)}
    agent = serve(lambda request: sessions[request.input] if request.path == "/new" else {"output": "ok"})
    settings = {
        "url": agent.url + "/{{session.id}}",
        "session": {"url": "/new", "body": {"input": "{{input}}"}},
    }
    cases = [{"id": name, "input": name, "expected": "ok"} for name in sessions]
    project.config(cases, agent=agent.settings | settings, concurrency=1)
    project.run("--runs", 1)
    assert outcomes(project) == {
        "crash": ["crashed"],
        "empty": ["crashed"],
        "fine": ["passed"],
        "wrong": ["outage"],
    }
    assert "{{session.id}}" in first_trials(project)["empty"]["error"]


def test_cookies_last_for_one_trial_which_starts_again_after_an_outage(project, serve):
    numbers, turns = itertools.count(), {}

    def answer(request):
        cookies = dict(pair.split("=", 1) for pair in request.headers["cookie"].split("; "))
        assert cookies["theme"] == "dark"
        sid = cookies.get("sid") or f"long-cookie-value-{next(numbers)}="
        turns[sid] = turns.get(sid, 0) + 1
        if sid.endswith("-0=") and turns[sid] == 2:
            return Raw(503)
        output = f"I am {sid}" if request.input == "quote" else str(turns[sid])
        return Raw(200, {"output": output}, {"Set-Cookie": f"sid={sid}; Path=/; Secure; HttpOnly"})

    quote = {"id": "quote", "input": "quote", "checks": [{"contains": "cookie"}]}
    project.config([*COUNTING, quote], agent=serve(answer).settings | {"headers": {"Cookie": "theme=dark"}})
    assert project.run("--runs", 2).code == 0
    assert sorted(turns.values()) == [1, 1, 2] + [3] * 16
    assert "long-cookie-value" not in project.written()


def test_a_new_secret_in_every_trial_is_masked_in_earlier_ones_without_a_rewrite_for_each(project, serve):
    def answer(request):
        number = int(request.input[1:])
        quoted = " ".join(f"cookie-value-{it:04}-x" for it in range(number, min(number + 3, 100)))
        calls = [{"name": "log_in", "args": {}, "result": f"{quoted} {'.' * 2000}"}]
        cookie = {"Set-Cookie": f"sid=cookie-value-{number:04}-x"}
        return Raw(200, {"output": request.input, "tool_calls": calls}, cookie)

    # The cap stops the run, so that its journal is kept.
    project.config(echo_cases(101), agent=serve(answer).settings, concurrency=1, gate={"max_calls": 100})
    result = project.run("--runs", 1, "--verbose")
    assert (result.code, result.json["agent_calls"]) == (4, 100), result.text
    assert list(project.folder.glob(".agentgate/unfinished/*"))
    assert "cookie-value" not in project.written()
    assert result.err.count("Writing the journal") < 50


@pytest.mark.parametrize("expires_in", [None, 0.05])
def test_a_token_is_shared_refreshed_and_masked(project, serve, expires_in):
    issued, uses = [], []

    def issue(request):
        assert parse_qs(request.body) == {
            "grant_type": ["client_credentials"],
            "client_secret": ["a&b secret"],
        }
        issued.append(f"issued-value-{len(issued)}-x")
        return {"access_token": issued[-1], "expires_in": expires_in}

    def answer(request):
        token = request.headers["authorization"].removeprefix("Bearer ")
        uses.append(token)
        time.sleep(expires_in or 0)
        if not expires_in and uses.count(token) > 3:
            return Raw(401)
        return {"output": f"{request.input} by {token}"}

    form = {"grant_type": "client_credentials", "client_secret": "a&b secret"}
    settings = serve(answer).settings | {"token": {"url": serve(issue).url, "form": form}}
    cases = [{"id": f"c{n}", "input": f"c{n}", "checks": [{"contains": "by issued"}]} for n in range(7)]
    project.config(cases, agent=settings, concurrency=1)
    result = project.run("--runs", 1, "--verbose", "--markdown", "comment.md")
    assert result.code == 0, result.text
    assert (len(issued), len(uses)) == ((7, 7) if expires_in else (3, 9))
    assert "issued-value" not in project.written() + result.text


def test_a_command_gives_one_token_to_all_trials_and_its_failure_is_no_verdict(project, serve):
    agent = serve(lambda it: {"output": it.input} if it.headers["x-key"] == "from-command" else Raw(401))
    settings = agent.settings | {"headers": {"X-Key": "{{token}}"}}
    project.config(echo_cases(8), agent=settings | {"token": {"command": "echo >> runs; echo from-command"}})
    assert project.run("--runs", 1).code == 0
    assert (project / "runs").read_text() == "\n"
    for token, words in (
        ({"command": "exit 4"}, "the token's command"),
        ({"command": "echo another-token"}, "HTTP 401"),
        ({"url": serve(lambda _: {"jwt": "x"}).url}, "no `access_token`"),
    ):
        project.config(echo_cases(1), agent=settings | {"token": token})
        result = project.run("--runs", 1)
        assert result.json["verdict"] == "error"
        assert words in result.text


def test_the_base_commit_gets_its_session_and_token_from_its_own_server(project):
    address = f"http://127.0.0.1:{free_port()}"
    project.write("server.py", SESSION_SERVER)
    agent = {
        "type": "http",
        "url": address + "/{{session.id}}",
        "start": "python3 server.py",
        "session": {"url": address + "/sessions"},
        "token": {"url": address + "/login"},
    }
    project.config(echo_cases(2), agent=agent)
    base = project.commit()
    project.baseline()
    project.write("broken", "")
    project.commit()
    assert project.run("--base", base).code == 1
    made = [trial for case in project.stored()["cases"] for trial in case["trials"]]
    assert {trial["outcome"] for trial in made if trial.get("role") == "base"} == {"passed"}


def test_bad_settings_are_refused_before_any_call(project, serve):
    agent = serve(lambda _: {"output": "ok"})
    bad = {
        "ag-ui": {"api": "agui"},
        "`stream` goes with": {"api": "ai-sdk", "stream": True},
        "`reply` goes with": {"api": "a2a", "reply": {"output": "text"}},
        "writes `messages` itself": {"api": "ag-ui", "body": {"messages": "{{messages}}"}},
        "needs the section `session`": {"headers": {"X-Id": "{{session.id}}"}},
        "needs the section `token`": {"headers": {"X-Key": "{{token}}"}},
        "cannot use {{session}}": {"session": {"url": "/{{session.id}}"}},
        "the agent's own server": {"session": {"url": f"http://127.0.0.1:{free_port()}/"}},
        "either `url` or `command`": {"token": {"form": {"client_secret": "written-in-the-file"}}},
        "no placeholder": {"token": {"url": "/login", "body": {"user": "{{input}}"}}},
        "cannot be given a `history`": {"api": "a2a"},
    }
    case = {"input": "?", "history": [{"role": "user", "content": "Hi"}], "expected": "ok"}
    for words, settings in bad.items():
        project.config([case], agent=agent.settings | settings)
        result = project.cli("run")
        assert (result.code, "agentgate.yaml:" in result.text, words in result.text) == (2, True, True), (
            result.text
        )
    assert agent.requests == []
