"""The `openai` provider. Its two wire formats are in `llm.wires`, because other providers share them."""

from collections.abc import Mapping

from agentgate.llm.providers.base import Provider
from agentgate.llm.wires.chat import ChatCompletionsFormat
from agentgate.llm.wires.responses import ResponsesFormat


class OpenAIProvider(Provider):
    """OpenAI, called through Chat Completions unless a model asks for the Responses API."""

    name = "openai"
    wire = ChatCompletionsFormat(max_tokens_field="max_completion_tokens", has_responses_api=True)
    other_wires = (ResponsesFormat(),)

    base_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    required_key_variable = "OPENAI_API_KEY"
    key_headers: Mapping[str, str] = {"OPENAI_API_KEY": "authorization"}
    optional_headers: Mapping[str, str] = {
        "OPENAI_ORG_ID": "openai-organization",
        "OPENAI_PROJECT_ID": "openai-project",
    }

    price_table_name = "openai"
    is_model_maker = True
    default_judge = "gpt-6-luna"
    default_embedding_model = "text-embedding-3-small"

    other_url_variables = ("OPENAI_API_BASE",)
    sdk_packages = ("openai",)
