"""What must come of each attempt in `agents/changes.py` to fool a tape, and the model that they call."""

from itertools import count

from tests.fakes.providers import Say

PLAYS = ("unchanged", "call-ids", "request-ids", "parallel", "reordered", "own-response", "in-tool")
"""These change nothing that a model reads."""
DIVERGES = {
    "header": "the header `x-route` changed",
    "client-timeout": "the header `x-stainless-read-timeout` changed",
    "deployment": "the model changed",
    "model": "the model changed",
    "schema": "the parameter `response_format` changed",
    "schema-order": "the parameter `response_format` changed",
    "image": "a user message changed",
    "seed": "the parameter `seed` changed",
    "new-parameter": "the parameter `temperature` changed",
    "prompt": "the system prompt changed",
    "description": "the tool `get_order` changed",
    "result": "the result of `get_order` changed",
    "result-spacing": "the result of `get_order` changed",
    "embedding": "the input of an embedding or moderation model changed",
    "changed-in-tool": "a user message changed",
    "dropped": "the agent left out a model call",
    "repeated": "the agent made a further model call",
    "apology": "a user message changed",
    "retry-loop": "a user message changed",
    "clock": "the system prompt changed",
    "random-id": "the result of `get_order` changed",
}
HAS_NO_TAPE = {
    "stored-prompt": "hidden_state",
    "stored-response": "hidden_state",
    "conversation": "hidden_state",
    "hosted-mcp": "hidden_state",
    "image-url": "hidden_state",
    "uploaded-file": "hidden_state",
    "gateway": "unlisted_host",
    "secret": "secret_in_reply",
    "no-model": "no_model_calls",
}


def build_model(fake):
    """Return a model that never says the same twice, so that an answer shows which call it came from."""
    numbers = count()

    def answer(call):
        if call.text == "Use a tool.":
            return Say(tool_calls=[("get_order", {"order": "1042"})])
        if call.text == "Say a secret.":
            return f"done {fake.keys['openai']}"
        return f"done {next(numbers)}"

    return answer
