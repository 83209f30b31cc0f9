"""Each default judge is a model that its provider's official SDK lists."""

import typing

import pytest
from anthropic.resources.messages.messages import DEPRECATED_MODELS
from anthropic.types import Model as AnthropicModel
from google.genai.interactions import Model as GeminiModel
from groq.types.chat import CompletionCreateParams as GroqRequest
from openai.types import ChatModel as OpenAIModel

from agentgate.llm.providers.registry import PROVIDERS

MODEL_TYPES = {
    "anthropic": AnthropicModel,
    "gemini": GeminiModel,
    "groq": typing.get_type_hints(GroqRequest)["model"],
    "openai": OpenAIModel,
}
# The SDKs still list some models that are reported to be retired or rerouted.
RETIRED = {"gemini-2.5-flash", "gpt-5-mini", "llama-3.1-8b-instant", *DEPRECATED_MODELS}


def list_names(model_type):
    if isinstance(model_type, str):
        return [model_type]
    inner = typing.get_args(getattr(model_type, "__value__", model_type))
    return [name for part in inner for name in list_names(part)]


@pytest.mark.parametrize("name", [name for name, provider in PROVIDERS.items() if provider.default_judge])
def test_a_default_judge_is_listed_and_not_retired(name):
    assert PROVIDERS[name].default_judge in set(list_names(MODEL_TYPES[name])) - RETIRED
