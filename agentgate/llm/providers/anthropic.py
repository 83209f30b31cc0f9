"""The `anthropic` provider. Its wire format is in `llm.wires`, because the clouds share it."""

from collections.abc import Mapping

from agentgate.llm.providers.base import Provider
from agentgate.llm.wires.anthropic import AnthropicFormat


class AnthropicProvider(Provider):
    """Anthropic, which takes either an API key or a bearer token."""

    name = "anthropic"
    wire = AnthropicFormat()
    has_embeddings = False

    base_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    required_key_variable = "ANTHROPIC_API_KEY"
    key_headers: Mapping[str, str] = {
        "ANTHROPIC_API_KEY": "x-api-key",
        "ANTHROPIC_AUTH_TOKEN": "authorization",
    }

    price_table_name = "anthropic"
    is_model_maker = True
    default_judge = "claude-haiku-4-5"

    other_url_variables = ("ANTHROPIC_API_BASE",)
    sdk_packages = ("anthropic",)
