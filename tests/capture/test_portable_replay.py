"""A recording replays on a machine with other addresses and keys, or with none, and sends nothing."""

import json
from pathlib import Path

import pytest

from tests.capture.support import install_curl_agent, plain_agent, record, steps, trials
from tests.fakes.providers import FakeProviders, Say
from tests.llm import cloud_sdks

PAYS = [{"tools": {"calls": [{"name": "pay", "args": {"amount": 5}}], "order": "exact"}}]
RESPONSES_OVER_A_SOCKET = """
    from websockets.sync.client import connect
    url = os.environ["OPENAI_BASE_URL"].replace("http", "ws", 1) + "/responses"
    request = {"type": "response.create", "model": "gpt-4o-mini"}
    request["tools"] = [{"type": "function", "name": "pay", "parameters": {}}]
    said = []
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    with connect(url, additional_headers=headers, proxy=None) as socket:
        for question in (text, "again"):
            socket.send(json.dumps(request | {"input": question}))
            while (event := json.loads(socket.recv()))["type"] not in ("response.completed", "error"):
                said.append(event["delta"] if event["type"] == "response.output_text.delta" else "")
    return "".join(said)
"""


def test_a_gateway_that_only_the_code_knows_is_recorded_without_its_path(project, fake):
    fake.answer = lambda call: Say("ok", [("pay", {"amount": 5})])
    body = "return chat(text, base=os.environ['MY_GATEWAY'], tools=TOOLS)"
    plain_agent(project, body, [{"id": "one", "input": "hi", "checks": PAYS}])
    # A search of the source would take this for the agent's own default.
    project.write("unused.py", '# os.getenv("OLLAMA_HOST", "http://elsewhere.invalid")')
    assert project.cli("record", MY_GATEWAY=fake.custom_url).code == 0
    [step] = steps(project)
    assert (step["name"], step["request"]["path"]) == ("gateway", "/chat/completions")
    with FakeProviders() as other:
        for env in (
            {"MY_GATEWAY": f"{other.url}/a/b"},
            other.env | {"MY_GATEWAY": other.env["OPENAI_BASE_URL"]},
        ):
            result = project.run("--replay", **env)
            assert result.code == 0, result.text
        assert (len(fake.calls), other.calls) == (1, [])


def test_each_cloud_replays_with_another_region_and_project_and_fetches_no_token(project, fake):
    project.write("cloud_sdks.py", Path(cloud_sdks.__file__).read_bytes())
    project.agent("import cloud_sdks\nreturn getattr(cloud_sdks, text.strip('+'))(text.endswith('+'))[0]")
    names = [ask.__name__ + mark for ask in cloud_sdks.CLIENTS for mark in ("", "+")]
    project.config([{"id": it, "input": it, "expected": "ok"} for it in names], concurrency=1)
    record(project, fake, **fake.cloud_env)
    recorded = "".join(path.read_text() for path in project.folder.glob("recordings/**/*.json"))
    assert len(fake.tokens) > 1
    assert not [token for token in fake.tokens if token in recorded]

    with FakeProviders() as other:
        elsewhere = dict.fromkeys(("AWS_REGION", "AWS_DEFAULT_REGION"), "eu-west-3")
        elsewhere |= dict.fromkeys(("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"), "another")
        elsewhere |= {"GOOGLE_CLOUD_LOCATION": "europe-west4", "OPENAI_API_VERSION": "2025-01-01-preview"}
        result = project.run("--replay", **other.cloud_env | elsewhere | {"AWS_PROFILE": "missing"})
        assert result.code == 0, result.text
        assert (other.calls, len(other.tokens)) == ([], 1)


def test_a_request_for_a_cloud_token_is_answered_in_a_replay_and_any_other_is_sent(project, fake):
    body = """
        form = {"content-type": "application/x-www-form-urlencoded"}
        def fetch_token(scope):
            data = f"grant_type=client_credentials&scope={scope}".encode()
            return json.load(send("/tokens/any", data, os.environ["SERVICE"], **form))["access_token"]
        ran(json.dumps([fetch_token("https://cognitiveservices.azure.com/.default"), fetch_token("orders")]))
        return chat(text)
    """
    plain_agent(project, body)
    record(project, fake, SERVICE=fake.url)
    assert project.run("--replay", SERVICE=fake.url).code == 0
    live, replayed = map(json.loads, (project / "ran.log").read_text().splitlines())
    assert (live, replayed) == (fake.tokens[1:3], ["agentgate-replay-dummy-key", fake.tokens[3]])
    assert len(steps(project)) == 1


@pytest.mark.parametrize("python", ["python", "python -E"], ids=["listener", "proxy"])
def test_responses_over_a_websocket_are_observed_recorded_and_replayed(project, fake, python):
    fake.answer = lambda call: Say(call.text, [("pay", {"amount": 5})] * (call.text != "again"))
    project.agent(RESPONSES_OVER_A_SOCKET)
    agent = {"type": "command", "command": f"{python} -c 'import agent; print(agent.answer(input()))'"}
    project.config([{"id": "one", "input": "hi", "checks": [*PAYS, {"equals": "hiagain"}]}], agent=agent)
    record(project, fake)
    for arguments in (["--runs", 1], ["--replay"]):
        result = project.run(*arguments, **fake.env)
        assert result.code == 0, result.text
        assert trials(project)["one"][0]["usage"]["input_tokens"] == 200
    project.agent(RESPONSES_OVER_A_SOCKET.replace('"again"', '"changed"'))
    stale = project.run("--replay", **fake.env)
    assert (stale.code, "changed" in stale.text, len(fake.calls)) == (4, True, 4), stale.text


def test_a_child_in_another_language_goes_through_the_proxy_and_reaches_nothing_in_a_replay(project, fake):
    install_curl_agent(project)
    project.agent("import subprocess\nreturn subprocess.check_output(['sh', 'ask.sh'], text=True)")
    project.config([{"id": "one", "input": "hi", "checks": [{"equals": "ok"}]}])
    record(project, fake)
    result = project.run("--replay", **fake.env)
    assert (result.code, len(fake.calls)) == (0, 1), result.text
