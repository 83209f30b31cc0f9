"""Fills in the `${VAR}` placeholders that an agent's or a provider's settings may hold."""

import re
from collections.abc import Mapping

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import MissingSecret, Place

# `${NAME}` or `${NAME:-default}`. A second `$` in front escapes it.
_VARIABLE = re.compile(r"\$(\$)?\{(\w+)(?::-([^}]*))?\}")


def expand_text(text: str, environment: Mapping[str, str], place: Place | None = None) -> str:
    """Return the text with each `${VAR}` replaced. Raises `MissingSecret`."""
    if "${" not in text:
        return text
    return _VARIABLE.sub(lambda match: _resolve_variable(match, environment, place), text)


def find_variables(value: Json) -> list[str]:
    """Return the name of each `${VAR}` anywhere in a value."""
    return [name for _, name, _ in _VARIABLE.findall(canonical.to_json(value))]


def _resolve_variable(match: re.Match[str], environment: Mapping[str, str], place: Place | None) -> str:
    escaped, name, default = match.groups()
    if escaped:
        return match[0][1:]
    # An empty value counts as missing, because that is how GitHub passes a secret that a job may not have.
    if value := environment.get(name):
        return value
    if default is not None:
        return default
    state = "empty" if name in environment else "not set"
    raise MissingSecret(
        f"the environment variable {name} is {state}",
        variable=name,
        place=place,
        hint=f"Run `export {name}=...`, or in a workflow add it under the step's `env:`.",
    )
