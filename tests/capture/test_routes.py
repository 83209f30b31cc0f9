"""The addresses and keys that an agent behind the proxy is given."""

import pytest

from tests.capture.support import plain_agent, record, steps

BY_ITS_KEYS = "return chat(text, model='other' if os.environ.get('ANTHROPIC_API_KEY') else 'gpt-4o-mini')"


def only_openai(fake):
    return {name: value for name, value in fake.env.items() if name.startswith("OPENAI")}


@pytest.mark.parametrize(
    ("file", "redirected"),
    [("app/.env", False), ("src/app/.env.ci", False), ("app/.env.example", True), ("env/lib/.env", True)],
)
def test_a_dotenv_below_the_config_may_choose_the_address(project, file, redirected):
    cases = [{"id": "one", "input": "hi", "expected": str(redirected)}]
    plain_agent(project, "return str('OPENAI_BASE_URL' in os.environ)", cases, observe={"proxy": True})
    project.write("env/pyvenv.cfg", "")
    project.write(file, "OPENAI_BASE_URL=https://gateway.invalid/v1\n")
    result = project.run("--runs", 1, OPENAI_API_KEY="the-key-of-the-gateway")
    assert result.code == 0, result.text
    if not redirected:
        refused = project.cli("record")
        assert refused.code == 2
        assert file in refused.text


@pytest.mark.parametrize(
    ("slash", "base"),
    [
        ("", "b if b.endswith('/v1') else b + '/v1'"),
        ("", "b.removesuffix('/v1') + '/v1'"),
        ("/", "urllib.parse.urljoin(b, 'chat').removesuffix('/chat')"),
    ],
)
def test_the_base_url_ends_as_it_did(project, fake, slash, base):
    plain_agent(project, f"b = os.environ['OPENAI_BASE_URL']; return chat(text, base={base})")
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


def test_a_key_that_is_set_anywhere_becomes_a_dummy(project, fake):
    plain_agent(
        project,
        "open('keys', 'w').write(' '.join(os.environ[f'{name}_API_KEY'] for name in"
        " ('OPENAI', 'ANTHROPIC', 'GROQ'))) if os.environ.get('SHOW') else 0; return chat(text)",
    )
    record(project, fake)
    project.write("app/.env", "GROQ_API_KEY=a-real-key-in-a-file\n")
    assert project.run("--replay", SHOW="1", ANTHROPIC_API_KEY="a-real-exported-key").code == 0
    assert (project / "keys").read_text().split() == ["agentgate-replay-dummy-key"] * 3


def test_one_case_alone_gets_the_keys_of_all(project, fake):
    cases = [{"id": name, "input": name, "expected": "ok"} for name in ("calls", "quiet")]
    plain_agent(
        project, "os.environ['OPENAI_API_KEY']; return chat(text) if text == 'calls' else 'ok'", cases
    )
    record(project, fake)
    result = project.run("--replay", "--case", "quiet")
    assert result.code == 0, result.text
