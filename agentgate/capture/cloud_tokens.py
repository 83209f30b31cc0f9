"""Stands in for the clouds' token endpoints in a replay.

An SDK for Azure, Bedrock or Vertex fetches a short-lived token before it calls a model. Such a request is
never recorded. A replay answers it with a dummy, so that it needs no credentials and sends none.
"""

import base64
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

from agentgate.canonical import Json
from agentgate.capture.http_messages import OutgoingRequest, build_error
from agentgate.capture.recording import RecordedResponse
from agentgate.llm.providers import recognition
from agentgate.llm.providers.cloud import DUMMY_CREDENTIAL

# Each of these may move a token endpoint to another address.
_TOKEN_URL_VARIABLES = (
    "IDENTITY_ENDPOINT",
    "MSI_ENDPOINT",
    "AZURE_AUTHORITY_HOST",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT",
    "AWS_ENDPOINT_URL_STS",
    "GCE_METADATA_HOST",
)
_CLOUD_SCOPE = re.compile(r"googleapis\.com/|\.googleusercontent\.com|(?:cognitiveservices|ai)\.azure\.com")
_FAR_FUTURE = "2999-01-01T00:00:00Z"
_TOKEN_SECONDS = 86400


def is_token_host(host: str) -> bool:
    return recognition.is_token_request(f"https://[{host}]/" if ":" in host else f"https://{host}/")


def is_token_request(request: OutgoingRequest, environment: Mapping[str, str]) -> bool:
    """Whether a request goes to a cloud's token endpoint, or asks any address for a cloud's token."""
    if recognition.is_token_request(request.url):
        return True
    location = request.url.partition("://")[2]
    for variable in _TOKEN_URL_VARIABLES:
        endpoint = environment.get(variable, "").split("://")[-1].rstrip("/")
        if endpoint and re.match(rf"{re.escape(endpoint)}(?:[/?]|$)", location):
            return True
    form = _parse_form(request)
    if "grant_type" not in form:
        return False
    asked_for = [form.get("scope", ""), form.get("client_id", ""), _decode_claims(form.get("assertion", ""))]
    return any(map(_CLOUD_SCOPE.search, asked_for))


def build_token_response(request: OutgoingRequest) -> RecordedResponse:
    """Return what the endpoint would, with dummy credentials that every cloud's library accepts."""
    url = urlsplit(request.url)
    action = _parse_form(request).get("Action", "")
    if action.startswith("AssumeRole") and action.isalpha():
        return RecordedResponse(status=200, type="text/xml", text=_format_assumed_role(action))
    if known_answer := recognition.answer_token_request(request.url):
        return _build_json(known_answer)
    if request.method == "POST" or re.search("token|identity|credentials", url.path) or url.query:
        return _build_json(_describe_token())
    return build_error(404, "agentgate replay: a cloud's metadata is not recorded")


def _parse_form(request: OutgoingRequest) -> dict[str, str]:
    if "x-www-form-urlencoded" not in request.headers.get("content-type", ""):
        return {}
    return dict(parse_qsl((request.body or b"").decode(errors="replace")))


def _decode_claims(jwt: str) -> str:
    with suppress(ValueError, IndexError):
        return base64.urlsafe_b64decode(jwt.split(".")[1] + "==").decode(errors="replace")
    return ""


def _build_json(body: Json) -> RecordedResponse:
    return RecordedResponse(status=200, type="application/json", body=body)


def _describe_token() -> Json:
    """OAuth's fields come first, then those of Google's impersonation and of AWS's containers."""
    return {
        "access_token": DUMMY_CREDENTIAL,
        "token_type": "Bearer",
        "expires_in": _TOKEN_SECONDS,
        "expires_on": int(time.time()) + _TOKEN_SECONDS,
        "accessToken": DUMMY_CREDENTIAL,
        "expireTime": _FAR_FUTURE,
        "AccessKeyId": DUMMY_CREDENTIAL,
        "SecretAccessKey": DUMMY_CREDENTIAL,
        "Token": DUMMY_CREDENTIAL,
        "Expiration": _FAR_FUTURE,
    }


def _format_assumed_role(action: str) -> str:
    values = dict.fromkeys(("AccessKeyId", "SecretAccessKey", "SessionToken"), DUMMY_CREDENTIAL)
    values["Expiration"] = _FAR_FUTURE
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in values.items())
    user = (
        "<AssumedRoleUser><Arn>arn:aws:sts::000000000000:assumed-role/replay/replay</Arn></AssumedRoleUser>"
    )
    result = f"<{action}Result><Credentials>{fields}</Credentials>{user}</{action}Result>"
    return f"<{action}Response>{result}</{action}Response>"
