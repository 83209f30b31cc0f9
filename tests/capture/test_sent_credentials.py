"""Credentials that only the agent's code knows, and that it sends outside the usual headers."""

from tests.capture.support import plain_agent, record
from tests.fakes.providers import Raw

AGENT = """
    def secret(number):
        return f"hush{number}{Path('seed').read_text()}"
    schema = {"properties": {"headers": {"default": {"key": "an ordinary-long-default-value"}}}}
    mcp = {"type": "mcp", "authorization": secret(1), "headers": {"X-Api-Key": secret(2)}}
    body = {
        "model": "gpt-4o-mini",
        "messages": [],
        "tools": [mcp, {"type": "function", "function": {"name": "get", "parameters": schema}}],
        "mcp_servers": [{"authorization_token": secret(3)}],
        "data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": secret(4)}}}],
    }
    query = f"auth_token={secret(5)}&clientSecret={secret(6)}"
    send(f"/chat/completions?{query}", json.dumps(body).encode()).read()
    return "ok"
"""


def test_they_reach_no_recording_and_may_differ_in_a_replay(project, fake, monkeypatch):
    async def accept(wire, call):
        return Raw(200, {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]})

    # No one provider takes all of these fields.
    monkeypatch.setattr(fake, "_reply", accept)
    plain_agent(project, AGENT)
    project.write("seed", "a" * 20)
    record(project, fake)
    recording = (project / "recordings/main/one.json").read_text()
    assert "hush" not in recording
    assert "ordinary-long-default-value" in recording
    project.write("seed", "b" * 20)
    result = project.run("--replay")
    assert (result.code, len(fake.calls)) == (0, 1), result.text
