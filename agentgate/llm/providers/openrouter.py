"""The `openrouter` provider, a gateway to many makers' models in OpenAI's Chat Completions format."""

from collections.abc import Mapping

from agentgate.llm.providers.base import Provider


class OpenRouterProvider(Provider):
    """OpenRouter, whose models are named `maker/model`."""

    name = "openrouter"

    base_url = "https://openrouter.ai/api/v1"
    url_variable = "OPENROUTER_BASE_URL"
    required_key_variable = "OPENROUTER_API_KEY"
    key_headers: Mapping[str, str] = {"OPENROUTER_API_KEY": "authorization"}

    price_table_name = "openrouter"
