"""Lets an agent start and play its tapes where the providers' keys are not set, as in a fork's workflow.

A tape names the variables that held its keys. Each of them that is missing gets a dummy. Nothing else is
made up, because the same process may go on to live trials, and agents choose a model by the keys they have.
"""

import re
from collections.abc import Collection, Mapping
from urllib.parse import parse_qsl

from agentgate.capture.http_messages import OutgoingRequest
from agentgate.llm.providers import recognition
from agentgate.llm.providers.cloud import DUMMY_CREDENTIAL
from agentgate.llm.providers.registry import KEY_HEADERS

# With these a cloud's SDK signs its requests or fetches a token, so no request shows their values.
_SIGN_IN_VARIABLES = {
    "bedrock": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
    "vertex": ("GOOGLE_APPLICATION_CREDENTIALS",),
}
# A placeholder such as "none" may by chance be the value of any other variable.
_MIN_KEY_LENGTH = 16
_KEY_NAME = re.compile("KEY|TOKEN|SECRET")
_KEY_PREFIXES = {
    "ANTHROPIC": "sk-ant-",
    "CLAUDE": "sk-ant-",
    "OPENROUTER": "sk-or-",
    "GEMINI": "AIza",
    "GOOGLE": "AIza",
    "GROQ": "gsk_",
    "XAI": "xai-",
}
_DUMMY_KEY_LENGTH = 56


def list_sent_keys(request: OutgoingRequest) -> dict[str, str]:
    """Return each key in a request, by the header or the query parameter that carries it."""
    keys = {name: request.headers[name] for name in KEY_HEADERS if name in request.headers}
    keys |= {name: value for name, value in parse_qsl(request.url.partition("?")[2]) if name == "key"}
    return {name: value.removeprefix("Bearer ").strip() for name, value in keys.items()}


def find_key_variables(request: OutgoingRequest, provider: str, environment: Mapping[str, str]) -> set[str]:
    """Return the variables from which the agent took the key for this request."""
    keys = set(list_sent_keys(request).values()) - {""}
    holders = {
        name
        for name, value in environment.items()
        if value.strip() in keys and (len(value) >= _MIN_KEY_LENGTH or _KEY_NAME.search(name))
    }
    return holders or {name for name in _SIGN_IN_VARIABLES.get(provider, ()) if environment.get(name)}


def build_dummy_keys(taped_keys: Collection[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Return a value for each of these variables that is not set, with which the providers' SDKs start."""
    missing = [name for name in taped_keys if name.isidentifier() and not environment.get(name)]
    for_clouds = recognition.build_replay_variables(_SIGN_IN_VARIABLES, environment) if missing else {}
    return {name: for_clouds.get(name) or _build_dummy_key(name) for name in missing}


def _build_dummy_key(variable: str) -> str:
    """It has the start and the length of a real key, which an agent may check while it starts."""
    prefix = next((start for word, start in _KEY_PREFIXES.items() if word in variable.upper()), "sk-")
    return f"{prefix}{DUMMY_CREDENTIAL}-{variable.lower()}".ljust(_DUMMY_KEY_LENGTH, "0")


def select_dummy_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that already hold a dummy, because the config could not be read without it."""
    return {name: value for name, value in environment.items() if DUMMY_CREDENTIAL in value}


def has_dummy_sign_in(dummy_keys: Collection[str]) -> bool:
    """Whether the agent would ask a cloud for a token with dummy credentials."""
    return any(name in dummy_keys for name in _SIGN_IN_VARIABLES["vertex"])


def carries_dummy_key(request: OutgoingRequest, dummy_keys: Mapping[str, str]) -> bool:
    """Whether the provider could only refuse this request."""
    dummies = {DUMMY_CREDENTIAL, *dummy_keys.values()}
    return any(dummy in key for key in list_sent_keys(request).values() for dummy in dummies)
