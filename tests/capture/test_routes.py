"""The addresses and keys that an agent behind the proxy is given."""

import pytest

from tests.capture.support import install_curl_agent, plain_agent, record, steps

BY_ITS_KEYS = "return chat(text, model='other' if os.environ.get('ANTHROPIC_API_KEY') else 'gpt-4o-mini')"


def only_openai(fake):
    return {name: value for name, value in fake.env.items() if name.startswith("OPENAI")}


def test_the_proxy_forwards_only_to_an_address_that_is_exported(project, fake):
    install_curl_agent(project)
    agent = {"type": "command", "command": "sh ask.sh"}
    cases = [{"id": "one", "input": "hi", "checks": [{"tools": {"never": ["pay"]}}]}]
    project.config(cases, agent=agent, observe={"proxy": True})
    env = {"OPENAI_API_KEY": fake.keys["openai"], "OWN_GATEWAY": fake.env["OPENAI_BASE_URL"]}
    unobserved = project.run("--runs", 1, **env)
    unrecorded = project.cli("record", **env)
    assert (unobserved.code, unrecorded.code, len(fake.calls)) == (4, 3, 2)
    assert "agent.env" in unobserved.text
    assert "agent.env" in unrecorded.text

    agent["env"] = {"OPENAI_BASE_URL": fake.env["OPENAI_BASE_URL"]}
    project.config(cases, agent=agent, observe={"proxy": True})
    for command in (["run", "--runs", 1], ["record"], ["run", "--replay"]):
        result = project.cli(*command, **env)
        assert result.code == 0, result.text
    assert len(fake.calls) == 4


def test_python_keeps_its_own_base_urls_in_every_mode(project, fake):
    body = "ran([os.environ['OPENAI_BASE_URL'], os.environ.get('GROQ_BASE_URL')]); return chat(text)"
    plain_agent(project, body, observe={"proxy": True})
    for command in (["run", "--runs", 1], ["record"], ["run", "--replay"]):
        assert project.cli(*command, **only_openai(fake)).code == 0
    assert (project / "ran.log").read_text().splitlines() == [str([fake.env["OPENAI_BASE_URL"], None])] * 3


@pytest.mark.parametrize(
    ("slash", "base"),
    [
        ("", "b if b.endswith('/v1') else b + '/v1'"),
        ("", "b.removesuffix('/v1') + '/v1'"),
        ("/", "urllib.parse.urljoin(b, 'chat').removesuffix('/chat')"),
    ],
)
def test_the_base_url_ends_as_it_did(project, fake, slash, base):
    # With `-E`, Python loads no listener.
    agent = {"type": "command", "command": "python -E -c 'import agent; print(agent.answer(input()))'"}
    plain_agent(project, f"b = os.environ['OPENAI_BASE_URL']; return chat(text, base={base})", agent=agent)
    env = {"OPENAI_BASE_URL": fake.env["OPENAI_BASE_URL"] + slash}
    assert project.run("--runs", 1, **fake.env | env).code == 0
    record(project, fake, **env)
    assert steps(project)[0]["request"]["path"] == "/chat/completions"
    assert project.run("--replay", **env).code == 0


def test_replay_makes_up_no_key_for_a_provider_that_was_not_recorded(project, fake):
    plain_agent(project, BY_ITS_KEYS)
    assert project.cli("record", **only_openai(fake)).code == 0
    result = project.run("--replay")
    assert result.code == 0, result.text


def test_a_key_that_is_recorded_or_exported_becomes_a_dummy(project, fake):
    plain_agent(
        project,
        "open('keys', 'w').write(' '.join(os.environ[f'{name}_API_KEY'] for name in"
        " ('OPENAI', 'ANTHROPIC', 'GROQ'))) if os.environ.get('SHOW') else 0; return chat(text)",
    )
    record(project, fake)
    keys = dict.fromkeys(("ANTHROPIC_API_KEY", "GROQ_API_KEY"), "a-real-exported-key")
    assert project.run("--replay", SHOW="1", **keys).code == 0
    assert (project / "keys").read_text().split() == ["agentgate-replay-dummy-key"] * 3


def test_one_case_alone_gets_the_keys_of_all(project, fake):
    cases = [{"id": name, "input": name, "expected": "ok"} for name in ("calls", "quiet")]
    plain_agent(
        project, "os.environ['OPENAI_API_KEY']; return chat(text) if text == 'calls' else 'ok'", cases
    )
    record(project, fake)
    result = project.run("--replay", "--case", "quiet")
    assert result.code == 0, result.text
