"""What the openai SDK is told about the network, and what it is told by a response's headers."""

from agentgate.records.tape import Divergence
from tests.capture.support import node_packages
from tests.fakes.providers.types import Raw
from tests.project import PYTHON_AGENT
from tests.tapes.support import list_cases, start_agent

AGENT = """
    import os, openai

    def answer(text):
        changed = os.path.exists("changed")
        proxy = os.environ["OPENAI_BASE_URL"] if changed and text == "proxy" else None
        client = openai.OpenAI(http_client=openai.DefaultHttpxClient(proxy=proxy), max_retries=0)
        raw = client.chat.completions.with_raw_response.create(
            model="gpt-4o-mini", messages=[{"role": "user", "content": text}]
        )
        names = ("x-request-id", "x-ratelimit-remaining-tokens", "openai-organization")
        return " ".join(raw.headers[name] for name in names)
"""
HEADERS = {
    "X-Request-Id": "req_1",
    "x-ratelimit-remaining-tokens": "900",
    "openai-organization": "the-shop",
    "set-cookie": "session=private",
}
REPLY = {
    "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}]
}


def test_a_play_has_the_responses_headers_and_a_new_proxy_leaves_the_tape(project, fake):
    fake.answer = lambda call: Raw(200, REPLY, HEADERS)
    project.write("agent.py", AGENT)
    project.config(list_cases("headers", "proxy"), agent=PYTHON_AGENT)
    with start_agent(project, fake.env) as agent:
        tapes = {case: agent.make(case) for case in ("headers", "proxy")}
        project.write("changed", "")
        fake.calls.clear()
        assert agent.play("headers", tapes["headers"]).reply.output == "req_1 900 0"
        diverged = agent.play("proxy", tapes["proxy"])
    assert isinstance(diverged, Divergence) and str(diverged.describe()) == "the header `(proxy)` changed"
    assert not fake.calls and "private" not in repr(tapes) and "the-shop" not in repr(tapes)


NODE_AGENT = """
    import { existsSync } from "node:fs";
    import OpenAI from "openai";

    export default async function answer(text) {
      const client = new OpenAI({ maxRetries: 0, timeout: existsSync("changed") ? 100 : 60000 });
      const request = { model: "gpt-4o-mini", messages: [{ role: "user", content: text }] };
      return client.chat.completions.create(request).then(() => "done", (error) => error.message);
    }
"""


def test_a_paced_play_holds_back_its_headers_since_the_javascript_sdks_timeout_ends_with_them(project, fake):
    fake.delay = 0.4
    node_packages(project, "openai")
    project.write("agent.mjs", NODE_AGENT)
    project.config(list_cases("hi"), agent={"type": "node", "module": "agent.mjs"})
    with start_agent(project, fake.env) as agent:
        tape = agent.make("hi")
        assert agent.play("hi", tape, paced=True).reply.output == "done"
        project.write("changed", "")
        assert agent.play("hi", tape, paced=True).reply.output == "Request timed out."
