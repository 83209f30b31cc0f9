"""A fake of Azure OpenAI: OpenAI's APIs under a deployment's path, and under `/openai/v1`."""

import re
from dataclasses import replace
from urllib.parse import parse_qs, unquote

from tests.fakes.providers import clouds, rules
from tests.fakes.providers.openai import OpenAI
from tests.fakes.providers.types import Raw, Refuse

_PATH = re.compile(r"/openai(?P<v1>/v1)?(?:/deployments/(?P<deployment>[^/]+))?(?P<operation>/[a-z/]+)")
_ERRORS = {
    "rate_limited": (429, "429", "Requests have exceeded the token rate limit of your current pricing tier."),
    "unavailable": (503, "ServiceUnavailable", "The service is temporarily unable to process your request."),
    "quota": (403, "insufficient_quota", "Out of call volume quota."),
    "auth": (401, "401", "Access denied due to invalid subscription key or wrong API endpoint."),
    "no_such_model": (404, "DeploymentNotFound", "The API deployment for this resource does not exist."),
    "bad_request": (400, "BadRequest", "Invalid request."),
}


class Azure:
    """`call.model` is the deployment's name."""

    def __init__(self):
        self._openai = OpenAI()

    def is_authorized(self, call, tokens):
        given = call.headers.get("api-key") or rules.read_bearer_token(call)
        return given == clouds.AZURE_KEY or given in tokens

    def read(self, call):
        clouds.read_as(self._openai, call, _to_openai_call(call))

    def say(self, call, say):
        return self._openai.say(_to_openai_call(call), say)

    def vectors(self, call, vectors, tokens):
        return self._openai.vectors(call, vectors, tokens)

    def refuse(self, call, refusal):
        status, code, message = _ERRORS[refusal.kind]
        error = {"code": code, "message": refusal.message or message}
        return Raw(status, {"error": error}, rules.build_retry_header(refusal))


def _to_openai_call(call):
    path, _, query = call.path.partition("?")
    found = _PATH.fullmatch(path)
    if not found or not (found["v1"] or "api-version" in parse_qs(query)):
        raise Refuse("no_such_model", "Resource not found")
    body = call.body
    if found["deployment"]:
        body = body | {"model": unquote(found["deployment"])}
    return replace(call, path=f"/v1{found['operation']}", body=body)
