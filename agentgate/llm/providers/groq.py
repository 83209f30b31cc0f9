"""The `groq` provider, which serves open models in OpenAI's Chat Completions format."""

from collections.abc import Mapping

from agentgate.llm.providers.base import Provider
from agentgate.llm.wires.chat import ChatCompletionsFormat


class GroqProvider(Provider):
    """Groq. Its base URL is written without the API's path, as its SDK expects."""

    name = "groq"
    wire = ChatCompletionsFormat(max_tokens_field="max_completion_tokens")
    reads_pdfs = False
    has_embeddings = False

    base_url = "https://api.groq.com"
    url_variable = "GROQ_BASE_URL"
    url_suffix = "/openai/v1"
    required_key_variable = "GROQ_API_KEY"
    key_headers: Mapping[str, str] = {"GROQ_API_KEY": "authorization"}

    price_table_name = "groq"
    default_judge = "openai/gpt-oss-20b"

    other_url_variables = ("GROQ_API_BASE",)
    sdk_packages = ("groq",)
