"""Finds what a model's reply depends on besides the request: a gateway, or something that a server keeps.

A change could alter either of them and leave every request as it was, so such a call is never taped.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from agentgate.canonical import Json
from agentgate.llm.providers.cloud import CloudProvider
from agentgate.llm.providers.registry import PROVIDERS

_HOSTED = frozenset(
    urlsplit(provider.base_url).hostname
    for provider in PROVIDERS.values()
    if provider.base_url.startswith("https://")
)
_CLOUD_HOSTS = [it.host_pattern for it in PROVIDERS.values() if isinstance(it, CloudProvider)]
# Names are compared in lower case and without underscores, since Google takes both spellings.
_STORED_FIELDS = frozenset(
    """
    agent agentreference assistantid background cachedcontent container conversation datasources
    guardrailconfig mcpservers modelarmorconfig plugins preset prompt promptid promptvariables
    searchparameters websearchoptions
    """.split()  # noqa: SIM905 - a list would take twenty lines
)
# A provider passes these on to the model's own API.
_PASSED_ON_FIELDS = ("extra_body", "google", "additionalModelRequestFields")
# On Vertex a customer's own endpoint serves whatever was last deployed to it.
_OWN_ENDPOINT = re.compile(r"/endpoints/(?!openapi/)")
_STORED_HEADERS = ("x-amzn-bedrock-guardrailidentifier",)
# These models search the web, or name a prompt or a router that is edited at the provider.
_STORED_MODEL = re.compile(r"compound|search|sonar|:online|@preset/|(?:^|[:/])prompt(?:-router)?/")
_REFERENCE_KEYS = frozenset({"fileid", "fileids", "s3location", "containerid", "vectorstoreids"})
_LOCATION_KEYS = frozenset(
    {"url", "uri", "imageurl", "fileurl", "fileuri", "filedata", "videourl", "audiourl", "documenturl"}
)
_LOCATION = re.compile(r"(?!data:)[a-z][a-z0-9+.-]*:|files/", re.IGNORECASE)
# What a tool was given or gave back is plain data, and citations only say where words came from.
_PLAIN_DATA_KEYS = frozenset(
    {"args", "arguments", "input", "json", "response", "annotations", "citations", "properties"}
)
_MAY_HOLD_REFERENCE = re.compile(rb'(?i)(?:ur[li]|file_?(?:ids?|data)|s3_?location|container_id|store_ids)":')


@lru_cache(256)
def is_reusable_host(scheme: str, host: str, port: int, listed: tuple[str, ...]) -> bool:
    """Whether an address is a hosted provider's own, or matches an entry of `reuse.hosts`."""
    if scheme == "https" and port == 443 and is_hosted(host):
        return True
    return any(fnmatchcase(name, entry.lower()) for entry in listed for name in (host, f"{host}:{port}"))


def is_hosted(host: str) -> bool:
    """Whether a hosted provider serves its models on this host."""
    return host in _HOSTED or any(pattern.fullmatch(host) for pattern in _CLOUD_HOSTS)


def find_stored_setting(path: str, model: str, headers: Mapping[str, str], body: Mapping[str, Json]) -> str:
    """Return the field, header or kind of model by which a request uses what a server keeps, or ""."""
    if found := _STORED_MODEL.search(model):
        return f"model: {found[0].strip(':/')}"
    if _OWN_ENDPOINT.search(path):
        return "endpoints"
    return next(
        iter([*_list_stored_fields(body), *(name for name in _STORED_HEADERS if name in headers)]), ""
    )


def find_reference(value: Json, serialized: bytes) -> str:
    """Return the field by which a message points to a file or a URL instead of holding it, or ""."""
    if not _MAY_HOLD_REFERENCE.search(serialized):
        return ""
    return next(_list_references(value), "")


def list_continued_ids(body: Mapping[str, Json], messages: Sequence[Json]) -> Iterator[tuple[str, str]]:
    """Yield the field and the id of each earlier response, or item of one, that the server is to look up."""
    for name in ("previous_response_id", "previous_interaction_id"):
        if body.get(name):
            yield name, str(body[name])
    for item in messages:
        if isinstance(item, dict) and "id" in item and "role" not in item:
            kind = item.get("type") or "item_reference"
            if kind == "item_reference" or (kind == "reasoning" and not item.get("encrypted_content")):
                yield kind, str(item["id"])


def _list_stored_fields(fields: Mapping[str, Json]) -> Iterator[str]:
    for name, value in fields.items():
        if _simplify(name) in _STORED_FIELDS and _is_set(value):
            yield name
        elif name in _PASSED_ON_FIELDS and isinstance(value, dict):
            yield from _list_stored_fields(value)


def _list_references(value: Json) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _list_references(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            name = _simplify(key)
            is_location = name in _LOCATION_KEYS and isinstance(item, str) and _LOCATION.match(item)
            if is_location or (name in _REFERENCE_KEYS and item):
                yield key
            elif key not in _PLAIN_DATA_KEYS:
                yield from _list_references(item)


def _is_set(value: Json) -> bool:
    """An empty object turns a feature on, as with `web_search_options`."""
    return bool(value) or value == {}


def _simplify(name: str) -> str:
    return name.replace("_", "").lower()
