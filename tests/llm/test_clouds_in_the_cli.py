"""A `prompt` agent and its judge on each cloud, through the real command line."""

import pytest

from tests.fakes.providers import Say, clouds
from tests.llm.cloud_sdks import BEDROCK_CLAUDE, VERTEX_CLAUDE
from tests.project import Project

CASES = [{"id": "one", "input": "Hello", "checks": [{"judge": "It is polite."}]}]


@pytest.mark.parametrize(
    ("agent", "judge"),
    [
        ("azure:gpt-6-luna", f"bedrock:{BEDROCK_CLAUDE}"),
        (f"bedrock:{BEDROCK_CLAUDE}", f"vertex:{VERTEX_CLAUDE}"),
        ("vertex:gemini-3.5-flash-lite", "azure:gpt-6-luna"),
    ],
)
def test_a_rude_prompt_is_blocked_and_no_credential_is_stored(fake, tmp_path, agent, judge):
    def answer(call):
        if call.schema:
            return {"reason": "Read it.", "score": int("Welcome" in call.text)}
        greeting = "Welcome" if "kind" in call.system else "Go away"
        token = call.headers["authorization"].split()[-1]
        return Say(f"{greeting}. {token} {clouds.AWS_SECRET} {call.headers['x-team']}")

    def configure(prompt):
        headers = {"headers": {"x-team": "${TEAM}"}}
        providers = dict.fromkeys(("azure", "bedrock", "vertex"), headers)
        settings = {"type": "prompt", "model": agent, "prompt": "prompt.md"}
        project.write("prompt.md", prompt)
        project.config(CASES, agent=settings, judge=judge, providers=providers)

    fake.answer = answer
    project = Project(tmp_path)
    project.env |= fake.cloud_env | {"AZURE_OPENAI_API_KEY": "", "TEAM": "team-12345"}
    configure("Be kind.")
    project.baseline()
    configure("Be curt.")
    result = project.run()
    assert (result.code, result.cases["one"]["passes"]) == (1, 0), result.text
    assert {call.provider for call in fake.calls} == {name.partition(":")[0] for name in (agent, judge)}
    assert project.stored()["cases"][0]["trials"][0]["usage"]["cost_usd"] > 0
    shown = project.written() + result.text
    assert [it for it in (*fake.tokens, clouds.AWS_SECRET, "team-12345") if it in shown] == []
