"""Parses, compares and digests JSON values, so that equal values always behave and hash the same."""

import gc
import hashlib
import json
import math
import re
from functools import partial
from typing import Any

import msgspec

from agentgate import limits

Json = Any
"""Text, a number, true, false, null, or lists and objects of these."""

_READABLE_ENCODER = json.JSONEncoder(ensure_ascii=False)
_CANONICAL_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)
make_decoder = partial(json.JSONDecoder, parse_float=lambda text: clean(float(text)), parse_constant=str)
_DECODER = make_decoder()
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")
_CONTAINERS = (dict, list)
_TOO_DEEP = f"it is nested more than {limits.MAX_NESTING} levels deep"


def parse(text: str) -> Json:
    """Parse JSON text into a value that can always be stored again. Raises `ValueError`."""
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return _parse_leniently(text, _DECODER)
    if _is_too_deep(value):
        raise ValueError(_TOO_DEEP)
    return value


def _parse_leniently(text: str, decoder: json.JSONDecoder) -> Json:
    """Also accept NaN, infinities and lone surrogates, which agents send, and name the line of an error."""
    try:
        return clean_if_needed(decoder.decode(text), text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def parse_arguments(text: str) -> Json:
    """Parse a tool call's arguments. Raises `ValueError`, also if a key is given two different values."""
    value = parse(text)
    colons = text.count(":")
    # A repeated key is dropped with its colon, for which only an escaped colon could make up.
    may_repeat_key = colons > 1 and ("\\u003" in text or msgspec.json.encode(value).count(b":") < colons)
    if may_repeat_key and parse_every_value(text) != value:
        raise ValueError("a key has two values")
    return value


def parse_every_value(text: str) -> Json:
    """Parse JSON text in which a key with different values gets a list of them. Raises `ValueError`."""
    return _parse_leniently(text, _EVERY_VALUE_DECODER)


def _gather_values(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    last = dict(pairs)
    if len(last) == len(pairs):
        return last
    others: dict[str, list[Json]] = {}
    for key, value in pairs:
        if value != last[key]:
            others.setdefault(key, []).append(value)
    return last | {key: [*values, last[key]] for key, values in others.items()}


_EVERY_VALUE_DECODER = make_decoder(object_pairs_hook=_gather_values)


def clean_if_needed(value: Json, text: str) -> Json:
    """Clean a value that `make_decoder` parsed from `text`, unless the text shows that there is no need.

    Cleaning costs more than parsing does.
    """
    has_surrogate = ("\\u" in text or not text.isascii()) and _SURROGATE.search(text)
    if has_surrogate or _is_too_deep(value):
        return clean(value)
    return value


def _is_too_deep(value: Json) -> bool:
    level = [value]
    for _ in range(limits.MAX_NESTING):
        # This lists the items of every list and object of a level, ten times as fast as a loop does.
        level = gc.get_referents(*level)
        if not level:
            return False
    return any(isinstance(item, _CONTAINERS) for item in level)


def clean(value: Json, depth: int = 0) -> Json:
    """Replace lone surrogates, NaN and infinities, which JSON in UTF-8 cannot hold.

    Raises `ValueError` if the value is nested too deeply.
    """
    if isinstance(value, str):
        if value.isascii():
            return value
        return value.encode(errors="replace").decode()
    if not isinstance(value, _CONTAINERS):
        if isinstance(value, float) and not math.isfinite(value):
            return json.dumps(value)
        return value
    if depth >= limits.MAX_NESTING:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, list):
        return [clean(item, depth + 1) for item in value]
    return {clean(key): clean(item, depth + 1) for key, item in value.items()}


def to_json(value: Json) -> str:
    """Return JSON text for a reader, in which `"25"` and `25` look different."""
    if type(value) is int:
        # The encoder takes ten times as long to set itself up.
        return str(value)
    return _READABLE_ENCODER.encode(value)


def as_text(value: Json) -> str:
    """Return a string as it is, and any other value as JSON text."""
    if isinstance(value, str):
        return value
    return to_json(value)


def is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def json_equal(left: Json, right: Json) -> bool:
    """Compare as JSON values: 5 equals 5.0, but true is not 1."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(json_equal(item, right[key]) for key, item in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(json_equal, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


def digest(value: Json) -> str:
    """Return a 16-character hash that does not depend on key order or on how numbers are spelt."""
    text = _CANONICAL_ENCODER.encode(value)
    # A whole float is always spelt with one of these. Converting costs several times as much as encoding.
    if ".0" in text or "e+" in text:
        text = _CANONICAL_ENCODER.encode(_floats_to_integers(value))
    return sha256(text.encode())[:16]


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _floats_to_integers(value: Json) -> Json:
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: _floats_to_integers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_floats_to_integers(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
