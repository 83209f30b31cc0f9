"""The agent gets no GitHub token, secrets never leave the job, and network errors are explained."""

import base64
import json
import socket

from tests.action.scenario import ECHO, VERDICT, agent, config, rows
from tests.fakes.agent import Raw
from tests.fakes.github.state import PERMISSIONS
from tests.project import echo_cases
from tests.report.pages import read_page_text


def test_tokens_are_withheld_from_the_agent_and_setup_on_both_sides(scenario, echo_baseline, tmp_path):
    seen = tmp_path / "seen"
    note = f"print(dict(os.environ), file=open('{seen}', 'a'))"
    scenario.store(scenario.commit(ECHO | {"agent.py": agent(note)}), echo_baseline)
    pull = scenario.pull({"agent.py": agent(f"{note}; text = text.replace('2', '')")})
    job = scenario.job(pull, env={"OPENAI_API_KEY": "for-the-agent", "GH_TOKEN": "someone-elses"})
    job.env["CLONE_URL"] = f"https://x:{job.token}@example.invalid"
    job.env["INPUT_SETUP"] = f"env >> {seen}"
    assert scenario.execute(job).result == (1, "fail")
    text = seen.read_text()
    assert text.count("OPENAI_API_KEY=for-the-agent") == 2 and "'OPENAI_API_KEY': 'for-the-agent'" in text
    login = base64.b64encode(f"x-access-token:{job.token}".encode()).decode()
    for withheld in (job.token, login, job.env["ACTIONS_RUNTIME_TOKEN"], "someone-elses", "GITHUB_OUTPUT"):
        assert withheld not in text


def test_a_refused_connection_to_localhost_explains_the_network(gated):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        http = {"type": "http", "url": f"http://127.0.0.1:{unheard.getsockname()[1]}/chat"}
        step = gated.run(gated.pull({"agentgate.yaml": config(agent=http)}))
    assert (step.result, step.statuses) == ((3, "error"), {VERDICT: "error"})
    for words in ("container", "agent.start", "172.17.0.1"):
        assert words in gated.comment() and words in step.log


def test_a_secret_appears_in_no_log_request_file_or_artifact(scenario, serve):
    canary = "canary-7f3a9c51e2d84b06"

    def leaky(request):
        if request.input == "c0":
            return Raw(400, {"error": f"bad key {request.headers['x-login']} for {request.path}"})
        call = {"name": "fetch", "args": {"url": f"/v1?key={canary}"}, "result": canary}
        reply = json.dumps({"output": f"{request.input} {canary}", "tool_calls": [call]}).encode()
        cut = reply.index(canary.encode()) + 9
        return Raw(200, iter([reply[:cut], reply[cut:]]))

    server = serve(leaky)
    http = {"type": "http", "url": server.url + "?key=${CANARY}", "headers": {"X-Login": "${CANARY}"}}
    cases = [
        {"id": case["id"], "input": case["input"], "checks": [{"contains": "c"}]} for case in echo_cases(3)
    ]
    options = {
        "env": {"CANARY": canary},
        "inputs": {"setup": "echo using $CANARY", "check-run": "true"},
        "permissions": PERMISSIONS | {"checks": "write"},
    }
    push = scenario.run(
        scenario.commit({"agentgate.yaml": config(agent=http), "cases.jsonl": rows(cases)}), **options
    )
    pull = scenario.pull({"cases.jsonl": rows([*cases, {"id": "new", "input": "n", "expected": "n"}])})
    red = scenario.run(pull, **options)
    assert (push.result, red.result) == ((0, "pass"), (1, "fail")), push.log + red.log
    assert server.requests[0].headers["x-login"] == canary and "[masked]" in scenario.comment()

    places = [request.body for request in scenario.hub.requests]
    places += [path.read_bytes() for path in scenario.folder.rglob("*") if path.is_file()]
    for step in (push, red):
        members = {name: data for files in step.artifacts.values() for name, data in files.items()}
        places += [step.log.encode(), *members.values(), read_page_text(members["workspace.html"]).encode()]
    assert not [place for place in places if canary.encode() in place]
