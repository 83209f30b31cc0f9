"""An agent's HTTP request and its live response, whether they came through a listener or the proxy."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from urllib.parse import parse_qsl, urlencode

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.capture.recording import RecordedResponse
from agentgate.capture.streams import ResponseBuffer
from agentgate.llm.providers.cloud import DUMMY_CREDENTIAL
from agentgate.net.compression import make_decoder
from agentgate.record import record

# These are the only headers that change what a model answers.
_MEANINGFUL_HEADERS = (
    "anthropic-version",
    "anthropic-beta",
    "x-amzn-bedrock-guardrailidentifier",
    "x-amzn-bedrock-guardrailversion",
)
_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key", "x-amz-security-token")
_CREDENTIAL_PARAMETER = re.compile(r"(?i)(?:^|[-_])(?:api)?key$|^(?:access_)?token$|^(?:sig|code)$|^x-amz-")
# A gateway's parameter or an MCP server's header with such a name holds a credential too.
_CREDENTIAL_NAME = re.compile(r"(?i)(?:key|token|secret|password|signature|authorization|cookie)$")
# Where a request gives a provider the credentials of an MCP server or a search index.
_SERVICE_FIELDS = ("tools", "mcp_servers", "data_sources")
# A pattern would stop at each quote of a long conversation, and take as long as parsing it does.
_SERVICE_CREDENTIAL_KEYS = BytesAhoCorasick(
    [b'"authorization"', b'"authorization_token"', b'"authentication"', b'"headers"'], MatchKind.LeftmostFirst
)
_FORM_BOUNDARY = re.compile(r'boundary="?([^";]+)')
# Shorter keys are placeholders for servers that need none, such as "ollama", and are ordinary words.
_MIN_KEY_LENGTH = 16


@record
class OutgoingRequest:
    """A request that the agent is about to send, or the opening of a WebSocket."""

    method: str
    url: str
    headers: Mapping[str, str]
    """They are looked up by their lower-case names."""
    body: bytes | None
    """None if it is too large, or could not be read without consuming it."""
    label: str | None = None
    """The label of the turn that it is made for, if the agent is a server."""
    outer_tool: int | None = None
    """As in `CapturedCall`."""

    def find_credentials(self) -> tuple[str, ...]:
        sent = [self.headers.get(name) for name in _CREDENTIAL_HEADERS]
        if query := self.url.partition("?")[2]:
            sent += [
                value
                for name, value in parse_qsl(query)
                if _CREDENTIAL_PARAMETER.search(name) or _is_credential_name(name)
            ]
        if self.body and _SERVICE_CREDENTIAL_KEYS.find_matches_as_indexes(self.body):
            sent += _find_service_credentials(self.body)
        return tuple(value for value in sent if value and _is_real_key(value))

    def describe_lazily(self, path: str) -> Callable[[], dict[str, Json]]:
        """Return a function that gives the request as a recording holds it, and parses it only once."""
        # `functools.cache` takes longer to set up than a small request takes to parse.
        described: dict[str, Json] = {}

        def describe() -> dict[str, Json]:
            if not described:
                described.update(self._describe(path))
            return described

        return describe

    def _describe(self, path: str) -> dict[str, Json]:
        described: dict[str, Json] = {"method": self.method, "path": remove_query_credentials(path)}
        if headers := {name: self.headers[name] for name in _MEANINGFUL_HEADERS if name in self.headers}:
            described["headers"] = headers
        body = self.body
        if not body:
            return described
        try:
            return described | {"body": canonical.parse(body.decode())}
        except ValueError:
            # A form's boundary is random.
            if boundary := _FORM_BOUNDARY.search(self.headers.get("content-type", "")):
                body = body.replace(boundary[1].encode(errors="replace"), b"")
            return described | {"sha256": hashlib.sha256(body).hexdigest()}


def remove_query_credentials(url: str) -> str:
    """Return a URL or a path with its query sorted, and without the parameters that hold a credential."""
    path, _, query = url.partition("?")
    if query:
        pairs = parse_qsl(query, keep_blank_values=True)
        query = urlencode(sorted(pair for pair in pairs if not _CREDENTIAL_PARAMETER.search(pair[0])))
    return f"{path}?{query}" if query else path


def _is_credential_name(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(name)) and not name.lower().startswith(("page", "next"))


def _find_service_credentials(body: bytes) -> list[str]:
    try:
        fields = canonical.parse(body.decode())
    except ValueError:
        return []
    services = [fields.get(name) for name in _SERVICE_FIELDS] if isinstance(fields, dict) else []
    return list(_list_credentials(services))


def _list_credentials(value: Json) -> Iterator[str]:
    """Yield the texts under a credential's name. A tool's schema holds none, whatever its names are."""
    if isinstance(value, list):
        for item in value:
            yield from _list_credentials(item)
    elif isinstance(value, dict) and "properties" not in value:
        for name, item in value.items():
            if isinstance(item, str) and (_is_credential_name(name) or name == "connection_string"):
                yield item
            else:
                yield from _list_credentials(item)


def _is_real_key(value: str) -> bool:
    # An AWS signature is good for one request. Learning it, or the dummy, would only slow all masking down.
    key = value.rpartition(" ")[2]
    return len(key) >= _MIN_KEY_LENGTH and key != DUMMY_CREDENTIAL and not value.startswith("AWS4-")


def make_response_buffer(status: int, headers: Mapping[str, str]) -> ResponseBuffer:
    named = {name.lower(): value for name, value in headers.items()}
    return ResponseBuffer(status, headers.get("content-type", ""), named)


def decode_request_body(headers: Mapping[str, str], body: bytes) -> bytes | None:
    """Return a request's body uncompressed, or None if that fails or makes it too large."""
    try:
        body = make_decoder(headers.get("content-encoding", ""))(body)
    except ValueError:
        return None
    return body if len(body) <= limits.MAX_PROXIED_BYTES else None


def build_error(status: int, message: str) -> RecordedResponse:
    """Return an error in a shape that every SDK can read. None of them retries a 400."""
    error = {"message": message, "type": "agentgate_error", "code": status, "status": "FAILED_PRECONDITION"}
    body = {"type": "error", "error": error, "message": message}
    return RecordedResponse(status=status, type="application/json", body=body)
