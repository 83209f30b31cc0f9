"""JSON values: reading them strictly, comparing them, and naming them by their content."""

import hashlib
import json
import math
import re
from functools import partial
from typing import Any

from agentgate import limits

Json = Any
"""Text, a number, true, false, null, or lists and objects of these."""

_SHOW = json.JSONEncoder(ensure_ascii=False)
_STABLE = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)
make_decoder = partial(json.JSONDecoder, parse_float=lambda text: clean(float(text)), parse_constant=str)
_READ = make_decoder()
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")
_HOLDERS = (dict, list)
_TOO_DEEP = f"it is nested more than {limits.MAX_NESTING} levels deep"


def parse(text: str) -> Json:
    """Read JSON text into a value that can always be stored again. Raises `ValueError`."""
    try:
        value = _READ.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    return clean_if_needed(value, text)


def clean_if_needed(value: Json, text: str) -> Json:
    """For what a `decoder` read from `text`. Cleaning costs more than reading, so it needs a cause."""
    odd_text = ("\\u" in text or not text.isascii()) and _SURROGATE.search(text)
    return clean(value) if odd_text or _is_too_deep(value, text) else value


def _is_too_deep(value: Json, text: str) -> bool:
    if text.count("{") + text.count("[") <= limits.MAX_NESTING:
        return False
    level: list[Json] = [[value]]
    for _ in range(limits.MAX_NESTING + 1):
        inside = (item for one in level for item in (one.values() if isinstance(one, dict) else one))
        if not (level := [item for item in inside if isinstance(item, _HOLDERS)]):
            return False
    return True


def clean(value: Json, depth: int = 0) -> Json:
    """Replace what Python's parser lets through but JSON in UTF-8 cannot hold."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if not isinstance(value, _HOLDERS):
        return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
    if depth >= limits.MAX_NESTING:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, list):
        return [clean(item, depth + 1) for item in value]
    return {clean(key): clean(item, depth + 1) for key, item in value.items()}


def to_json(value: Json) -> str:
    """JSON text for a reader, in which `"25"` and `25` look different."""
    return _SHOW.encode(value)


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else to_json(value)


def is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def json_equal(left: Json, right: Json) -> bool:
    """Equality as JSON has it: 5 equals 5.0, but true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(json_equal(item, right[key]) for key, item in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(json_equal, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def digest(value: Json) -> str:
    """A short name for a value, the same whatever its key order or the spelling of its numbers."""
    text = _STABLE.encode(value)
    # Only these spell a whole float, and the walk costs several times the encoding.
    if ".0" in text or "e+" in text:
        text = _STABLE.encode(_whole_numbers(value))
    return sha256(text.encode())[:16]


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _whole_numbers(value: Json) -> Json:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
