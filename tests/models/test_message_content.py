"""Messages and images on their way to a model, and reasoning on its way back."""

import json

import pytest

from tests.agents.support import first_trials, outcomes
from tests.agents.test_requests import MESSAGES, PARTS, build_cases
from tests.checks.test_answers import TEXT, THINKING, WITH_REASONING
from tests.fakes.providers.types import Say
from tests.models.names import EVERY_PROVIDER

SENT_IMAGES = {
    "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}},
    "openai": PARTS[1],
    "groq": PARTS[1],
    "gemini": {"inlineData": {"mimeType": "image/png", "data": "QUJD"}},
    "ollama": {"role": "user", "content": "What is it?", "images": ["QUJD"]},
}


@pytest.mark.parametrize("model", EVERY_PROVIDER)
def test_a_model_gets_messages_and_images_in_its_own_format(project, fake, model):
    fake.answer = lambda _: "ok"
    cases = build_cases(messages=MESSAGES, parts=PARTS, sound=[{"type": "input_audio", "input_audio": {}}])
    project.config(cases, agent={"type": "prompt", "model": model}, concurrency=1)
    project.run("--runs", 1, **fake.env)
    assert outcomes(project) == {"messages": ["passed"], "parts": ["passed"], "sound": ["outage"]}
    chat, picture = fake.calls
    assert chat.system == "Be brief."
    turns = chat.body.get("contents") or chat.body["messages"]
    assert [turn["role"] for turn in turns[-3:]] in (["user", "assistant", "user"], ["user", "model", "user"])
    assert json.dumps(SENT_IMAGES[model.partition(":")[0]]) in json.dumps(picture.body)


@pytest.mark.parametrize("model", ["ollama:qwen3", "openai:gpt-4o-mini", None])
def test_a_models_reasoning_is_not_its_answer(project, fake, serve, model):
    texts = {"both": WITH_REASONING[0], "closing": WITH_REASONING[1], "blocks": [THINKING, TEXT]}
    if model:
        del texts["blocks"]
        agent = {"type": "prompt", "model": model}
        fake.answer = lambda call: Say(texts[call.body["messages"][-1]["content"]])
        project.env |= fake.env
    else:
        server = serve(
            lambda it: {"choices": [{"message": {"content": texts[it.body["messages"][0]["content"]]}}]}
        )
        agent = server.settings | {"api": "openai"}
    checks = [{"contains": "Paris"}, {"equals": "Lyon"}]
    project.config([{"id": name, "input": name, "checks": checks} for name in texts], agent=agent)
    project.run("--runs", 1)
    for trial in first_trials(project).values():
        assert [(it["expected"], it["actual"]) for it in trial["failures"]] == [("Paris", "Lyon")]
