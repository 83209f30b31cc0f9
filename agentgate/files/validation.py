"""Validates parsed values with pydantic, and turns its errors into messages with a line and a suggestion."""

import difflib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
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
_ErrorPath = Sequence[str | int]
"""The keys and indexes that lead from a validated value to the part that is wrong."""

_UNKNOWN_KEY = "unexpected_keyword_argument"
# These check nothing. Any other key without a value may have lost it to wrong indentation.
_MAY_BE_BARE = ("description", "message", "tags")
_CAUSE_BY_ERROR_TYPE = {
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
    """Return `value` as the adapter's type, or raise a `UsageError` about its first mistake.

    If the value can contain checks, pass the keys that name them as `check_kinds`. Two checks that
    were written as one list item are then recognised as such.
    """
    try:
        return adapter.validate_python(value)
    except ValidationError as invalid:
        # A misspelt key also makes a required key missing. The misspelling is the one to report.
        error = min(invalid.errors(), key=lambda error: error["type"] != _UNKNOWN_KEY)
        if not _drop_bare_keys(value, invalid.errors()):
            raise _explain_error(adapter, error, value, place, check_kinds) from None
    return validate(adapter, value, place, check_kinds=check_kinds)


def _drop_bare_keys(value: Json, errors: Iterable[ErrorDetails]) -> bool:
    """Remove keys such as `description:` that were left without a value. Returns whether there were any."""
    dropped = False
    for error in errors:
        if error["input"] is not None or error["type"] == _UNKNOWN_KEY:
            continue
        parent = value
        for step in error["loc"]:
            if isinstance(parent, dict) and step in _MAY_BE_BARE and parent.get(step, "") is None:
                del parent[step]
                dropped = True
                break
            with suppress(LookupError, TypeError):
                parent = parent[step]
    return dropped


def suggest_name(name: str, valid: Iterable[str], what: str) -> str:
    """Return a hint with the `valid` name closest to `name`, or else all of them. `what` is a plural noun."""
    names = list(valid)
    if close := difflib.get_close_matches(name.lower().strip(), names, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"The {what} are: {truncate(', '.join(names), 600)}."


def _explain_error(
    adapter: TypeAdapter[Any], error: ErrorDetails, value: Json, place: Place, check_kinds: Collection[str]
) -> UsageError:
    path = [step for step in error["loc"] if not _is_union_tag(step)]
    place = _locate_path(value, path, place)
    if error["type"] == _UNKNOWN_KEY:
        allowed = _list_allowed_keys(_build_json_schema(adapter), error["loc"][:-1])
        hint = suggest_name(str(path[-1]), allowed, "keys here")
        # A check is a member of a union, and has one kind. Other settings may share a key with a kind.
        is_in_member = len(error["loc"]) > 1 and _is_union_tag(error["loc"][-2])
        if is_in_member and path[-1] in check_kinds and _is_check(allowed, check_kinds):
            hint = "These are two checks. Start each with its own `- `."
        return UsageError(f"unknown key `{path[-1]}`{_describe_parent(path)}", place=place, hint=hint)
    if error["type"] == "missing":
        message = f"the key `{path[-1]}` is missing{_describe_parent(path)}"
        return UsageError(message, place=place, hint="Add it.")
    if error["type"] == "unknown_kind":
        return _explain_unknown_kind(error, place)
    return _explain_bad_value(error, path, place)


def _is_check(keys: Collection[str], check_kinds: Collection[str]) -> bool:
    """Return whether these are the keys of a check. Agents and a contract's own assertions have a `type`."""
    return "type" not in keys and any(key in check_kinds for key in keys)


def _locate_path(value: Json, path: _ErrorPath, place: Place) -> Place:
    """Follow a path as far as it exists, and return the place of its last step."""
    for step in path:
        place = locate(value, step, place)
        try:
            value = value[step]
        except (LookupError, TypeError):
            break
    return place


def _explain_bad_value(error: ErrorDetails, path: _ErrorPath, place: Place) -> UsageError:
    message = _CAUSE_BY_ERROR_TYPE.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    message = message.replace("Input should be", "expected")
    if path:
        message = f"{_format_path(path)}: {message}"
    found = "nothing"
    if error["input"] is not None:
        found = truncate(canonical.to_json(error["input"]), 80)
    return UsageError(message, place=place, hint=f"Found {found}.")


def _explain_unknown_kind(error: ErrorDetails, place: Place) -> UsageError:
    """Explain a value that is none of the members of a `records.spec.tagged_union`."""
    what = error["ctx"]["what"]
    kinds = error["ctx"]["kinds"]
    by_type = error["ctx"]["by_type"]
    found = error["input"]
    if isinstance(found, dict) and "type" in found:
        if not by_type and ("value" in found or found["type"] in kinds):
            return _explain_typed_check(found, kinds, place)
        key = "type"
        name = str(found["type"])
    elif isinstance(found, dict) and found and not by_type:
        # One of the keys was meant to name the kind. The likeliest is the first that resembles one.
        key = name = max(found, key=lambda key: bool(difflib.get_close_matches(key, kinds)))
    else:
        example = f"type: {kinds[0]}" if by_type else f"{kinds[0]}: ..."
        message = f"the {what} is missing; write it like `{example}`"
        return UsageError(message, place=place, hint=suggest_name("", kinds, "kinds"))
    hint = suggest_name(name, kinds, "kinds")
    return UsageError(f"unknown {what} `{name}`", place=locate(found, key, place), hint=hint)


def _explain_typed_check(found: dict[str, Json], kinds: Sequence[str], place: Place) -> UsageError:
    """Explain a check that is written like an item of promptfoo's `assert` list."""
    kind = str(found["type"]).replace("-", "_")
    if kind in kinds:
        value = truncate(canonical.to_json(found["value"]), 80) if "value" in found else "..."
        hint = f"Write `{kind}: {value}`."
    else:
        hint = f"Write it like `contains: refund`. {suggest_name('', kinds, 'kinds')}"
    message = "a check has its kind as a key, and not `type` and `value` as in promptfoo's `assert`"
    return UsageError(message, place=locate(found, "type", place), hint=hint)


def _is_union_tag(step: str | int) -> bool:
    """Return whether a step is the `<ClassName>` that a tagged union adds, and so not a key in the file."""
    return isinstance(step, str) and step.startswith("<") and step.endswith(">")


def _format_path(path: _ErrorPath) -> str:
    text = ""
    for step in path:
        if isinstance(step, int):
            text += f"[{step}]"
        else:
            text += f".{step}"
    return f"`{text.lstrip('.')}`"


def _describe_parent(path: _ErrorPath) -> str:
    if len(path) < 2:
        return ""
    return f" in {_format_path(path[:-1])}"


@cache
def _build_json_schema(adapter: TypeAdapter[Any]) -> dict[str, Json]:
    return adapter.json_schema()


def _list_allowed_keys(root: dict[str, Json], path: _ErrorPath) -> list[str]:
    """Return the keys that the JSON Schema `root` allows at the end of a path."""
    schemas = _expand_alternatives(root, root)
    for step in path:
        if _is_union_tag(step):
            schemas = [root["$defs"][str(step)[1:-1]]]
            continue
        if isinstance(step, int):
            children = [schema.get("items") for schema in schemas]
        else:
            children = [_find_property(schema, step) for schema in schemas]
        schemas = [option for child in children if child for option in _expand_alternatives(child, root)]
    return [key for schema in schemas for key in schema.get("properties", {})]


def _find_property(schema: Json, key: str) -> Json:
    """Return the schema of a key's value, also where users choose the keys, as under `providers`."""
    child = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
    return child if isinstance(child, dict) else None


def _expand_alternatives(schema: Json, root: dict[str, Json]) -> list[Json]:
    """Return the plain schemas that a schema stands for, with references and unions resolved."""
    if "$ref" in schema:
        return _expand_alternatives(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    members = schema.get("anyOf") or schema.get("oneOf")
    if not members:
        return [schema]
    return [option for member in members for option in _expand_alternatives(member, root)]
