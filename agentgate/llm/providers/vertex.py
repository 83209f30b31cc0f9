"""The `vertex` provider: Gemini and Claude on Google's Vertex AI, with an API key or google-auth's token."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from agentgate.canonical import Json
from agentgate.errors import MissingSecret
from agentgate.llm.credentials import CloudCredentials, SignInError
from agentgate.llm.providers.base import ProviderEndpoint
from agentgate.llm.providers.cloud import DUMMY_CREDENTIAL, CloudProvider, read_first_variable
from agentgate.llm.providers.gemini import GeminiFormat
from agentgate.llm.types import Embeddings, Prompt
from agentgate.llm.wires import base
from agentgate.llm.wires.anthropic import AnthropicFormat
from agentgate.llm.wires.base import WireFormat, WireRequest

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_TOKEN_REQUEST_SECONDS = 20
_PROJECT_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID", "GCLOUD_PROJECT")
_LOCATION_VARIABLES = ("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION")
_ACCOUNT_PREFIX = re.compile(r".*?/projects/[^/]+/locations/[^/]+(?=/)|.*?(?=/publishers/)")
_REPLAY_CREDENTIALS_FILE = Path(__file__).absolute().with_name("vertex_replay_credentials.json")


class VertexGeminiFormat(GeminiFormat):
    """Gemini's format under Vertex's paths. Embeddings have a format of their own there."""

    embedding_path = "embedding[^/]*:predict"

    def build_request(self, model: str, prompt: Prompt) -> WireRequest:
        request = super().build_request(model, prompt)
        return replace(request, path=f"/publishers/google{request.path}")

    def build_embedding_request(self, model: str, texts: Sequence[str]) -> WireRequest:
        # If they were truncated, two texts that differ only near the end would be identical.
        body = {"instances": [{"content": text} for text in texts], "parameters": {"autoTruncate": False}}
        return WireRequest(f"/publishers/google/models/{quote(model, safe='@')}:predict", body)

    def parse_embeddings(self, label: str, body: Json) -> Embeddings:
        rows = [prediction["embeddings"] for prediction in body["predictions"]]
        counts = [(row.get("statistics") or {}).get("token_count", 0) for row in rows]
        total = int(sum(counts)) if all(counts) else None
        return [row["values"] for row in rows], base.build_tokens(label, [total], [0])


class VertexClaudeFormat(AnthropicFormat):
    """Anthropic's format through rawPredict, with the model in the path and the version in the body."""

    completion_path = "/publishers/anthropic/models/(?!count-tokens)[^/]+:(?:streamR|r)awPredict"

    def build_request(self, model: str, prompt: Prompt) -> WireRequest:
        body = super().build_request(model, prompt).body
        del body["model"]
        path = f"/publishers/anthropic/models/{quote(model, safe='@')}:rawPredict"
        return WireRequest(path, body | {"anthropic_version": "vertex-2023-10-16"})


class GoogleCredentials(CloudCredentials):
    """A token from google-auth's Application Default Credentials."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        super().__init__()
        self.project = read_first_variable(environment, *_PROJECT_VARIABLES)
        """If no variable names the project, the first fetch takes it from the credentials."""
        self._source: Any = None
        self._headers: dict[str, str] = {}

    def fetch(self) -> float:
        import google.auth
        from google.auth import exceptions
        from google.auth.transport.requests import Request

        send: Any = partial(Request(), timeout=_TOKEN_REQUEST_SECONDS)
        try:
            if self._source is None:
                self._source, project = google.auth.default(scopes=_SCOPES, request=send)
                self.project = self.project or project or ""
            self._source.refresh(send)
        except exceptions.GoogleAuthError as error:
            is_temporary = error.retryable or isinstance(error, exceptions.TransportError)
            raise SignInError(error, is_temporary=is_temporary) from None
        except (ValueError, OSError) as error:
            raise SignInError(error, is_temporary=False) from None
        if not self.project:
            cause = ValueError("the credentials name no project, and GOOGLE_CLOUD_PROJECT is not set")
            raise SignInError(cause, is_temporary=False)
        headers: dict[str, str] = {}
        self._source.apply(headers)
        self.secrets.add(self._source.token)
        self._headers = headers
        if self._source.expiry is None:
            return math.inf
        return float(self._source.expiry.replace(tzinfo=UTC).timestamp())

    def authorize(self, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        return self._headers


class VertexProvider(CloudProvider):
    """Vertex AI. A model whose name starts with `claude` is Anthropic's, and any other is Google's."""

    name = "vertex"
    wire = VertexGeminiFormat()
    other_wires = (VertexClaudeFormat(),)
    embedding_batch_size = 1

    url_variable = "GOOGLE_VERTEX_BASE_URL"
    # GOOGLE_API_KEY usually holds a key of the Gemini API, which Vertex refuses.
    key_headers: Mapping[str, str] = {
        "GOOGLE_VERTEX_API_KEY": "x-goog-api-key",
        "GOOGLE_OAUTH_ACCESS_TOKEN": "authorization",
    }
    usual_key_variable = "GOOGLE_VERTEX_API_KEY"
    sign_in_hint = (
        "Set GOOGLE_VERTEX_API_KEY, or give Application Default Credentials with the role Vertex AI User."
    )

    price_table_name = "google"

    telemetry_names = ("gcp.vertex_ai", "vertex_ai", "vertexai")
    host_pattern = re.compile(
        r"(?:[\w-]+-)?aiplatform(?:-[\w-]+\.p|\.mtls|\.\w+\.rep)?\.googleapis\.com"
        r"|[\w.-]+\.prediction\.vertexai\.goog"
    )
    path_pattern = re.compile(
        r"/publishers/[^/]+/models/[^/]+(?::|%3A)\w+$|/projects/[^/]+/locations/[^/]+/endpoints/openapi/"
    )
    endpoint_variables = ("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL")

    def find_base_url(self, environment: Mapping[str, str]) -> str:
        location = _find_location(environment)
        if location == "global":
            return "https://aiplatform.googleapis.com"
        if location in ("us", "eu"):
            return f"https://aiplatform.{location}.rep.googleapis.com"
        return f"https://{location}-aiplatform.googleapis.com"

    def get_url_suffix(self, environment: Mapping[str, str]) -> str:
        return "/v1"

    def choose_wire(self, model: str) -> WireFormat:
        return self.other_wires[0] if model.startswith("claude") else self.wire

    def open_credentials(self, url: str, environment: Mapping[str, str]) -> CloudCredentials:
        self.require_library("google.auth", "'google-auth[requests]'")
        return GoogleCredentials(environment)

    def build_request_url(self, endpoint: ProviderEndpoint, request: WireRequest) -> str:
        project = read_first_variable(endpoint.environment, *_PROJECT_VARIABLES)
        if isinstance(endpoint.credentials, GoogleCredentials):
            project = endpoint.credentials.project
        if not project:
            # An API key stands for its project, in what Google calls express mode.
            return endpoint.url + request.path
        location = _find_location(endpoint.environment)
        return f"{endpoint.url}/projects/{quote(project, safe=':')}/locations/{location}{request.path}"

    def format_missing_model_hint(self, model: str) -> str:
        return (
            "Check the model's name, GOOGLE_CLOUD_PROJECT, and that GOOGLE_CLOUD_LOCATION serves the model."
        )

    def get_price_name(self, model: str) -> str:
        """The OpenAI-compatible endpoint puts the publisher in front of a model's name."""
        return model.removeprefix("google/")

    def normalize_path(self, path: str) -> str:
        if prefix := _ACCOUNT_PREFIX.match(path):
            path = path[prefix.end() :]
        if path.startswith("/interactions"):
            # This API is told from other services' by the version in front of it.
            path = f"/v1{path}"
        # Clients differ in whether they escape the `@` of a version and the `:` of a method.
        return quote(unquote(path), safe="/:@")

    def build_replay_variables(self, environment: Mapping[str, str]) -> dict[str, str | None]:
        project = read_first_variable(environment, *_PROJECT_VARIABLES) or "agentgate-replay"
        location = read_first_variable(environment, *_LOCATION_VARIABLES) or "global"
        defaults = dict.fromkeys(_PROJECT_VARIABLES, project) | dict.fromkeys(_LOCATION_VARIABLES, location)
        variables: dict[str, str | None] = {
            name: value for name, value in defaults.items() if not environment.get(name)
        }
        variables |= {name: DUMMY_CREDENTIAL for name in self.key_headers if environment.get(name)}
        return variables | {
            "GOOGLE_APPLICATION_CREDENTIALS": str(_REPLAY_CREDENTIALS_FILE),
            "NO_GCE_CHECK": "true",
            "METADATA_SERVER_DETECTION": "none",
        }


def _find_location(environment: Mapping[str, str]) -> str:
    location = read_first_variable(environment, *_LOCATION_VARIABLES) or "global"
    if not re.fullmatch(r"[a-z0-9-]+", location):
        raise MissingSecret(
            "vertex needs a location, and GOOGLE_CLOUD_LOCATION does not name one",
            variable="GOOGLE_CLOUD_LOCATION",
            hint="Set it, like this:\n  export GOOGLE_CLOUD_LOCATION=global",
        )
    return location
