"""Validation whose errors give the line, the cause and the nearest valid key."""

import difflib
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.text import locate
from agentgate.phrase import truncate

_T = TypeVar("_T")

_UNKNOWN_KEY = "unexpected_keyword_argument"
_EXPECTED = {
    "dataclass_type": "expected keys and values",
    "dict_type": "expected keys and values",
    "tuple_type": "expected a list",
    "string_type": "expected text",
    "string_too_short": "must not be empty",
    "too_short": "must not be empty",
    "float_parsing": "expected a number",
    "float_type": "expected a number",
    "int_parsing": "expected a whole number",
    "bool_parsing": "expected true or false",
}


def validate(adapter: TypeAdapter[_T], value: Json, place: Place, *, check_kinds: Collection[str] = ()) -> _T:
    try:
        return adapter.validate_python(value)
    except ValidationError as invalid:
        # A misspelt key also leaves a key missing; the spelling is the thing to report.
        error = min(invalid.errors(), key=lambda error: error["type"] != _UNKNOWN_KEY)
        raise _explain(adapter, error, value, place, check_kinds) from None


def suggest_name(name: str, valid: Iterable[str], what: str) -> str:
    """A hint that names the closest of the `valid` names, or else all of them."""
    names = list(valid)
    close = difflib.get_close_matches(name.lower().strip(), names, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"The {what} are: {truncate(', '.join(names), 600)}."


def _explain(
    adapter: TypeAdapter[Any], error: ErrorDetails, value: Json, place: Place, check_kinds: Collection[str]
) -> UsageError:
    steps = [step for step in error["loc"] if not _is_tag(step)]
    for step in steps:
        place = locate(value, step, place)
        try:
            value = value[step]
        except (LookupError, TypeError):
            break
    if error["type"] == _UNKNOWN_KEY:
        keys = _keys_at(_schema(adapter), error["loc"][:-1])
        hint = suggest_name(str(steps[-1]), keys, "keys here")
        if steps[-1] in check_kinds and any(key in check_kinds for key in keys):
            hint = "These are two checks. Start each with its own `- `."
        return UsageError(f"unknown key `{steps[-1]}`{_inside(steps[:-1])}", place=place, hint=hint)
    if error["type"] == "missing":
        return UsageError(
            f"the key `{steps[-1]}` is missing{_inside(steps[:-1])}", place=place, hint="Add it."
        )
    if error["type"] == "unknown_kind":
        return _unknown_kind(error, place)
    cause = _EXPECTED.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    cause = cause.replace("Input should be", "expected")
    found = "nothing" if error["input"] is None else truncate(canonical.to_json(error["input"]), 80)
    return UsageError(f"{_path(steps)}: {cause}" if steps else cause, place=place, hint=f"Found {found}.")


def _unknown_kind(error: ErrorDetails, place: Place) -> UsageError:
    what, _, listed = error["msg"].partition(": ")
    kinds, found = listed.split(), error["input"]
    keys = list(found) if isinstance(found, dict) else []
    by_type = what == "agent type" or "type" in keys
    if not keys or (by_type and "type" not in keys):
        example = f"type: {kinds[0]}" if by_type else f"{kinds[0]}: ..."
        message = f"the {what} is missing; write it like `{example}`"
        return UsageError(message, place=place, hint=suggest_name("", kinds, "kinds"))
    key = "type" if by_type else max(keys, key=lambda key: bool(difflib.get_close_matches(key, kinds)))
    name = str(found[key] if by_type else key)
    return UsageError(
        f"unknown {what} `{name}`", place=locate(found, key, place), hint=suggest_name(name, kinds, "kinds")
    )


def _is_tag(step: str | int) -> bool:
    return isinstance(step, str) and step.startswith("<") and step.endswith(">")


def _path(steps: list[str | int]) -> str:
    return (
        "`"
        + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
        + "`"
    )


def _inside(steps: list[str | int]) -> str:
    return f" in {_path(steps)}" if steps else ""


@cache
def _schema(adapter: TypeAdapter[Any]) -> dict[str, Json]:
    return adapter.json_schema()


def _keys_at(root: dict[str, Json], steps: Iterable[str | int]) -> list[str]:
    """The keys that the JSON Schema `root` allows at the end of an error's path."""

    def choices(schema: Json) -> list[Json]:
        if "$ref" in schema:
            return choices(root["$defs"][schema["$ref"].rpartition("/")[2]])
        members = schema.get("anyOf") or schema.get("oneOf")
        return [choice for member in members for choice in choices(member)] if members else [schema]

    here = choices(root)
    for step in steps:
        if _is_tag(step):
            here = [root["$defs"][str(step)[1:-1]]]
        else:
            inner = [
                s.get("items") if isinstance(step, int) else s.get("properties", {}).get(step) for s in here
            ]
            here = [choice for schema in inner if schema for choice in choices(schema)]
    return [key for schema in here for key in schema.get("properties", {})]
