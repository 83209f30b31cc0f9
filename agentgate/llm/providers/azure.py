"""The `azure` provider: OpenAI's APIs on an Azure resource, with a key or a Microsoft Entra ID token."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote

from agentgate.errors import MissingSecret
from agentgate.llm.credentials import CloudCredentials, SignInError
from agentgate.llm.providers.base import ProviderEndpoint
from agentgate.llm.providers.cloud import DUMMY_CREDENTIAL, CloudProvider, read_first_variable
from agentgate.llm.wires.base import WireRequest
from agentgate.llm.wires.chat import ChatCompletionsFormat
from agentgate.llm.wires.responses import ResponsesFormat

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential

REPLAY_HOST = "azure.agentgate.invalid"
"""Stands in for a resource, and for the source of its tokens, in a replay. No such name can resolve."""

_DATED_VERSION = re.compile(r"\d{4}-\d\d-\d\d")
_API_ROOT = re.compile(r".*?/(?:openai(?:/v1)?|anthropic)(?=/)")


class AzureCredentials(CloudCredentials):
    """A token from azure-identity's `DefaultAzureCredential`."""

    def __init__(self, scope: str) -> None:
        super().__init__()
        self._scope = scope
        self._source: TokenCredential | None = None
        self._token = ""

    def fetch(self) -> float:
        from azure.core.exceptions import AzureError, ClientAuthenticationError
        from azure.identity import DefaultAzureCredential

        try:
            self._source = self._source or DefaultAzureCredential()
            token = self._source.get_token(self._scope)
        except (ClientAuthenticationError, ValueError, OSError) as error:
            # Credentials that worked earlier in this run are likely to work again.
            raise SignInError(error, is_temporary=bool(self._token)) from None
        except AzureError as error:
            raise SignInError(error, is_temporary=True) from None
        self.secrets.add(token.token)
        self._token = token.token
        return token.expires_on

    def authorize(self, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        return {"authorization": f"Bearer {self._token}"}


class AzureProvider(CloudProvider):
    """Azure OpenAI. A model's name is that of its deployment."""

    name = "azure"
    wire = ChatCompletionsFormat(max_tokens_field="max_completion_tokens", has_responses_api=True)
    other_wires = (ResponsesFormat(),)

    url_variable = "AZURE_OPENAI_ENDPOINT"
    key_headers: Mapping[str, str] = {
        "AZURE_OPENAI_AD_TOKEN": "authorization",
        "AZURE_OPENAI_API_KEY": "api-key",
    }
    usual_key_variable = "AZURE_OPENAI_API_KEY"
    sign_in_hint = (
        "Set AZURE_OPENAI_API_KEY, or sign in to Azure with the role Cognitive Services OpenAI User."
    )

    price_table_name = "azure"
    is_priced_by_reply = True

    telemetry_names = ("azure.ai.openai", "az.ai.openai", "azure.ai.inference", "az.ai.inference")
    host_pattern = re.compile(
        r"[\w.-]+\.(?:openai|cognitiveservices|services\.ai|api\.cognitive)\.(?:azure|microsoft)\.(?:com|us|cn)"
        rf"|{re.escape(REPLAY_HOST)}"
    )
    path_pattern = re.compile(r"/openai/(?:deployments/[^/]+/|responses\b)")
    # These hosts also serve speech, document and other APIs, which an agent's tools may call.
    model_api_pattern = re.compile(r"/(?:openai|anthropic|models|api/projects)/")
    endpoint_variables = ("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE", "ANTHROPIC_FOUNDRY_BASE_URL")
    model_in_path = re.compile(r"^/deployments/([^/]+)/")

    def find_base_url(self, environment: Mapping[str, str]) -> str:
        raise MissingSecret(
            f"azure needs the resource's address, and {self.url_variable} is not set",
            variable=self.url_variable,
            hint=f"Set it, like this:\n  export {self.url_variable}=https://my-resource.openai.azure.com",
        )

    def normalize_base_url(self, url: str) -> str:
        """Accept the resource's address with or without the path that the portal shows for the v1 API."""
        return re.sub(r"/openai(?:/v1)?$", "", super().normalize_base_url(url))

    def open_credentials(self, url: str, environment: Mapping[str, str]) -> CloudCredentials:
        self.require_library("azure.identity", "azure-identity")
        national_cloud = re.search(r"\.azure\.(us|cn)(?:[:/]|$)", url)
        domain = national_cloud[1] if national_cloud else "com"
        return AzureCredentials(f"https://cognitiveservices.azure.{domain}/.default")

    def build_request_url(self, endpoint: ProviderEndpoint, request: WireRequest) -> str:
        """Use the v1 API, unless a dated version asks for the deployment's own path, as in OpenAI's SDK."""
        exported = read_first_variable(endpoint.environment, "OPENAI_API_VERSION")
        version = endpoint.query.get("api-version", exported)
        if not _DATED_VERSION.match(version):
            return f"{endpoint.url}/openai/v1{request.path}"
        path = request.path
        if path != "/responses":
            path = f"/deployments/{quote(request.body['model'], safe='')}{path}"
        if "api-version" not in endpoint.query:
            path += f"?api-version={quote(version, safe='')}"
        return f"{endpoint.url}/openai{path}"

    def format_missing_model_hint(self, model: str) -> str:
        return f"Check that the resource at {self.url_variable} has a deployment named {model}."

    def normalize_path(self, path: str) -> str:
        root = _API_ROOT.match(path)
        return path[root.end() :] if root else path

    def build_replay_variables(self, environment: Mapping[str, str]) -> dict[str, str | None]:
        address = f"https://{REPLAY_HOST}"
        defaults = {
            "AZURE_OPENAI_ENDPOINT": address,
            "OPENAI_API_VERSION": "2025-04-01-preview",
            # LiteLLM reads these two.
            "AZURE_API_BASE": address,
            "AZURE_API_VERSION": "2025-04-01-preview",
        }
        variables: dict[str, str | None] = {
            name: value for name, value in defaults.items() if not environment.get(name)
        }
        # Node's client refuses a key beside a token provider, so an agent that signs in must not get one.
        signs_in = read_first_variable(environment, "AZURE_TOKEN_CREDENTIALS", "AZURE_CLIENT_ID")
        for name in ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"):
            if environment.get(name) or not signs_in:
                variables[name] = DUMMY_CREDENTIAL
        if environment.get("AZURE_OPENAI_AD_TOKEN"):
            variables["AZURE_OPENAI_AD_TOKEN"] = DUMMY_CREDENTIAL
        return variables | {
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{address}/token",
            "IDENTITY_HEADER": DUMMY_CREDENTIAL,
            "AZURE_FEDERATED_TOKEN_FILE": None,
        }
