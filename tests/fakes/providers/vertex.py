"""A fake of Vertex AI, which serves Gemini's API and, through rawPredict, Anthropic's."""

import re
from dataclasses import replace
from urllib.parse import unquote

from tests.fakes.providers import clouds, rules
from tests.fakes.providers.anthropic import Anthropic
from tests.fakes.providers.gemini import Gemini
from tests.fakes.providers.types import Raw, Refuse

_PATH = re.compile(
    r"/v1(?:beta1)?(?:/projects/[^/]+/locations/[^/]+)?/publishers/(?P<publisher>google|anthropic)"
    r"/models/(?P<model>[^/:]+):(?P<method>\w+)(?P<query>\?.*)?"
)
_ERRORS = {
    "rate_limited": (429, "RESOURCE_EXHAUSTED", "Resource exhausted. Please try again later."),
    "unavailable": (503, "UNAVAILABLE", "The service is currently unavailable."),
    "quota": (403, "PERMISSION_DENIED", "This API method requires billing to be enabled."),
    "auth": (401, "UNAUTHENTICATED", "Request had invalid authentication credentials."),
    "no_such_model": (404, "NOT_FOUND", "Publisher Model was not found."),
    "bad_request": (400, "INVALID_ARGUMENT", "Request contains an invalid argument."),
}


class Vertex:
    def is_authorized(self, call, tokens):
        if "x-goog-api-key" in call.headers:
            return call.headers["x-goog-api-key"] == clouds.VERTEX_KEY
        return rules.read_bearer_token(call) in tokens

    def read(self, call):
        found = _PATH.fullmatch(call.path)
        if not found:
            raise Refuse("no_such_model")
        if found["method"] == "predict":
            call.model = found["model"]
            call.texts = [instance["content"] for instance in call.body["instances"]]
            return
        wire, translated = _translate(call)
        clouds.read_as(wire, call, translated)

    def say(self, call, say):
        wire, translated = _translate(call)
        return wire.say(translated, say)

    def vectors(self, call, vectors, tokens):
        counts = [{"token_count": len(text.split()), "truncated": False} for text in call.texts]
        rows = [{"values": vector, "statistics": it} for vector, it in zip(vectors, counts, strict=True)]
        return {"predictions": [{"embeddings": row} for row in rows]}

    def refuse(self, call, refusal):
        status, name, message = _ERRORS[refusal.kind]
        error = {"code": status, "message": refusal.message or message, "status": name}
        if refusal.kind == "quota":
            detail = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "BILLING_DISABLED"}
            error["details"] = [detail]
        return Raw(status, {"error": error}, rules.build_retry_header(refusal))


def _translate(call):
    """Return the fake of the model's maker, and the call as that fake expects it."""
    found = _PATH.fullmatch(call.path)
    model, method = unquote(found["model"]), found["method"]
    if found["publisher"] == "anthropic":
        if method not in ("rawPredict", "streamRawPredict"):
            raise Refuse("no_such_model")
        return Anthropic(), clouds.to_anthropic_call(call, model, "vertex-2023-10-16")
    query = "?alt=sse" if "alt=sse" in (found["query"] or "") else ""
    body = {key: value for key, value in call.body.items() if key != "labels"}
    return Gemini(), replace(call, path=f"/v1beta/models/{model}:{method}{query}", body=body)
