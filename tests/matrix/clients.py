"""The rows of the matrix, and a project that runs one of them against the fake providers over TLS."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from tests.agents.node_frameworks.support import install_frameworks
from tests.capture.company_network import certificate_in, company
from tests.capture.support import node_packages
from tests.oracles import need_clients
from tests.ports import free_port

AGENTS = Path(__file__).with_name("agents")
GATEWAY = "https://gateway.invalid"
"""Where an agent's own code names its address. The fake's address replaces it in the project's copy."""

_VARIABLE_PREFIXES = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "gemini": ("GOOGLE_GEMINI_", "GEMINI_"),
    "groq": ("GROQ_",),
    "azure": ("AZURE_OPENAI_", "OPENAI_API_VERSION"),
    "bedrock": ("AWS_",),
    "vertex": ("GOOGLE_VERTEX_", "GOOGLE_CLOUD_", "GOOGLE_APPLICATION_", "CLOUDSDK_"),
}
_NO_TELEMETRY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
_ADK_AND_STRANDS = "clients-adk-strands"
_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class Client:
    """A real client, and the agent in `agents/` that is written on it."""

    id: str
    title: str
    provider: str
    file: str
    package: str = ""
    """The npm package that a Node agent needs."""
    always_streams: bool = False
    http2: bool = False
    virtualenv: str = "clients"

    @property
    def is_object(self):
        """Whether the config names a framework's own agent, and not a function."""
        return self.file.endswith(("_object.py", "_object.mjs"))

    @property
    def has_address_in_code(self):
        return GATEWAY in (AGENTS / self.file).read_text()


CLIENTS = {
    client.id: client
    for client in (
        Client("openai-chat", "openai, Chat Completions", "openai", "with_openai_chat.py"),
        Client("openai-responses", "openai, Responses", "openai", "with_openai_responses.py"),
        Client("websocket", "openai, WebSocket", "openai", "with_openai_websocket.py", always_streams=True),
        Client("azure", "openai, Azure", "azure", "with_azure.py"),
        Client("anthropic", "anthropic", "anthropic", "with_anthropic.py"),
        Client("gemini", "google-genai, Gemini", "gemini", "with_gemini.py"),
        Client("vertex", "google-genai, Vertex", "vertex", "with_gemini.py"),
        Client("groq", "groq", "groq", "with_groq.py"),
        Client("boto3-converse", "boto3, Converse", "bedrock", "with_boto3_converse.py"),
        Client("boto3-invoke", "boto3, InvokeModel", "bedrock", "with_boto3_invoke.py"),
        Client("litellm", "LiteLLM", "anthropic", "with_litellm.py"),
        Client("langchain", "LangChain", "openai", "with_langchain.py"),
        Client("openai-agents", "OpenAI Agents SDK", "openai", "with_openai_agents.py"),
        Client("pydantic-ai", "Pydantic AI", "openai", "with_pydantic_ai.py"),
        Client("langgraph-object", "LangGraph, no glue", "openai", "langgraph_object.py"),
        Client("openai-agents-object", "OpenAI Agents SDK, no glue", "openai", "openai_agents_object.py"),
        Client("pydantic-ai-object", "Pydantic AI, no glue", "openai", "pydantic_ai_object.py"),
        Client(
            "google-adk-object",
            "Google ADK, no glue",
            "gemini",
            "google_adk_object.py",
            virtualenv=_ADK_AND_STRANDS,
        ),
        Client(
            "strands-object",
            "Strands, no glue",
            "openai",
            "strands_object.py",
            always_streams=True,
            virtualenv=_ADK_AND_STRANDS,
        ),
        Client("crewai-object", "CrewAI, no glue", "openai", "crewai_object.py", virtualenv="clients-crewai"),
        Client("node-openai", "Node: openai", "openai", "with_openai.mjs", "openai"),
        Client("node-ai-sdk", "Node: AI SDK", "openai", "with_ai_sdk.mjs", "@ai-sdk/openai"),
        Client(
            "node-bedrock",
            "Node: Bedrock, HTTP/2",
            "bedrock",
            "with_bedrock.mjs",
            "@aws-sdk/client-bedrock-runtime",
            http2=True,
        ),
        Client("node-ai-sdk-object", "Node: AI SDK, no glue", "openai", "ai_sdk_object.mjs", "ai"),
        Client(
            "node-openai-agents-object",
            "Node: OpenAI Agents SDK, no glue",
            "openai",
            "openai_agents_object.mjs",
            "@openai/agents",
        ),
        Client(
            "node-langgraph-object", "Node: LangGraph, no glue", "openai", "langgraph_object.mjs", "langchain"
        ),
        Client("node-mastra-object", "Node: Mastra, no glue", "openai", "mastra_object.mjs", "@mastra/core"),
    )
}


@contextmanager
def install_agent(project, fake, client):
    """Put the client's agent and variables into the project, and yield its settings and the gateway."""
    if client.package and client.is_object:
        install_frameworks(project)
        agent = {"type": "node", "module": f"{client.file}:agent"}
    elif client.package:
        node_packages(project, client.package)
        agent = {"type": "node", "module": f"{client.file}:answer"}
    else:
        function = f"{client.file}:{'agent' if client.is_object else 'answer'}"
        agent = {"type": "python", "function": function, "python": need_clients(virtualenv=client.virtualenv)}
    for name in ("shop.py", "shop.mjs", "chat_loop.py"):
        shutil.copy(AGENTS / name, project.folder)

    certificate = certificate_in(project.folder.parent)
    behind = SimpleNamespace(url=fake.http2_url) if client.http2 else fake
    with company(behind, certificate, wants_a_certificate=False) as network:
        url = f"https://127.0.0.1:{network.port}"
        project.write(client.file, (AGENTS / client.file).read_text().replace(GATEWAY, url).encode())
        project.env |= build_environment(project, fake, client, url)
        project.env |= dict.fromkeys(_CERTIFICATE_VARIABLES, str(certificate))
        yield agent, network


def build_environment(project, fake, client, url):
    variables = {
        name: value.replace(fake.url, url)
        for name, value in (fake.env | fake.cloud_env).items()
        if name.startswith(_VARIABLE_PREFIXES[client.provider])
        and not (client.has_address_in_code and value.startswith(fake.url))
    }
    # A call to any other address meets a closed port of this machine.
    dead_end = f"http://127.0.0.1:{free_port()}"
    proxies = {"HTTP_PROXY": dead_end, "HTTPS_PROXY": dead_end, "NO_PROXY": "127.0.0.1,localhost"}
    # CrewAI keeps files of its own there.
    variables["XDG_DATA_HOME"] = str(project.folder.parent / "data")
    return variables | proxies | _NO_TELEMETRY
