"""Paths into a JSON value, written with dots (`items[0].name`), as a JSON Pointer or as a JSONPath."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator

from agentgate.canonical import Json
from agentgate.records.spec import Name

if TYPE_CHECKING:
    import jsonpath

# The library follows a JSONPath by recursion, so its length must be bounded.
_MAX_JSON_PATH_LENGTH = 1000
_DOTTED_PATH = re.compile(r"[^.\[\]]+(?:\.[^.\[\]]+|\[-?\d+\])*")


@lru_cache(maxsize=1024)
def split_path(path: str) -> tuple[str, ...]:
    """Return the keys and indexes of a JSON Pointer or a dotted path. Raises `ValueError` for others."""
    if path.startswith("/"):
        return tuple(key.replace("~1", "/").replace("~0", "~") for key in path.split("/")[1:])
    if not _DOTTED_PATH.fullmatch(path):
        raise ValueError("not a field path; write it like output.items[0].name, $.items[*].name or /items/0")
    return tuple(re.findall(r"[^.\[\]]+", path))


def is_json_path(path: str) -> bool:
    return path[:2] in ("$", "$.", "$[")


@lru_cache(maxsize=1024)
def compile_json_path(path: str) -> "jsonpath.JSONPath | jsonpath.CompoundJSONPath":
    """Compile a JSONPath. Raises `ValueError` if it is not valid."""
    import jsonpath

    from agentgate.records.timed_jsonpath import ENVIRONMENT

    if len(path) > _MAX_JSON_PATH_LENGTH:
        raise ValueError(f"a JSONPath may have at most {_MAX_JSON_PATH_LENGTH:,} characters")
    try:
        return ENVIRONMENT.compile(path)
    except (jsonpath.JSONPathError, OverflowError, RecursionError) as error:
        raise ValueError(f"not a valid JSONPath: {getattr(error, 'message', error)}") from None


def find_values(document: Json, path: str) -> list[Json]:
    """Return the values at a path. Only a JSONPath can find more than one.

    Raises `TimeoutError` if a regular expression inside a JSONPath runs too long.
    """
    if is_json_path(path):
        if isinstance(document, dict | list):
            return list(compile_json_path(path).findall(document))
        # The library is not given a scalar, because it would parse a string as JSON a second time.
        return [document] if path == "$" else []
    for key in split_path(path):
        try:
            document = document[int(key)] if isinstance(document, list) else document[key]
        except (LookupError, TypeError, ValueError):
            return []
    return [document]


def _validate_path(path: str) -> str:
    if is_json_path(path):
        compile_json_path(path)
    else:
        split_path(path)
    return path


FieldPath = Annotated[Name, AfterValidator(_validate_path)]
"""The type of a setting that holds a path in any of the three notations."""
