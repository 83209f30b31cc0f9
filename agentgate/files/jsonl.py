"""Parses JSON and JSON Lines strictly, and explains syntax errors in terms that a user can act on."""

import io
import json

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.text import LocatedValue, Rows


def _reject_duplicate_keys(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key `{key}` is there twice")
            seen.add(key)
    return mapping


STRICT_DECODER = canonical.make_decoder(object_pairs_hook=_reject_duplicate_keys)


def decode_json(text: str) -> Json:
    """Parse one JSON value that has no duplicate keys. Raises `ValueError` or `RecursionError`."""
    return canonical.clean_if_needed(STRICT_DECODER.decode(text), text)


def parse_jsonl(text: str, name: str) -> Rows:
    """Yield the value on each line that is not blank. Raises `UsageError`."""
    # `str.splitlines` would also break at U+2028, which JSON allows inside a string.
    for number, raw_line in enumerate(io.StringIO(text, newline=None), start=1):
        # Concatenating files leaves byte-order marks at the start of lines.
        line = raw_line.rstrip().removeprefix("\ufeff")
        if not line:
            continue
        try:
            value = decode_json(line)
        except (ValueError, RecursionError) as error:
            hint = "Each line must hold one whole JSON object, with no comma after it."
            raise explain_json_error(error, Place(name, number), hint) from None
        yield value, Place(name, number)


def parse_json_or_jsonl(text: str, name: str) -> list[LocatedValue]:
    """Return the file's only value, or else the value on each of its lines. Raises `UsageError`."""
    if not text.strip():
        raise UsageError("it is empty", place=Place(name))
    try:
        return [(canonical.parse(text), Place(name, 1))]
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return list(parse_jsonl(text, name))
        raise explain_json_error(error, Place(name, error.lineno)) from None
    except ValueError as error:
        raise explain_json_error(error, Place(name)) from None


def explain_json_error(error: ValueError | RecursionError, place: Place, hint: str = "") -> UsageError:
    """Turn the parser's error into one that names the likely mistake."""
    if isinstance(error, RecursionError):
        message = f"it is nested more than {limits.MAX_NESTING} levels deep"
        return UsageError(message, place=place, hint="Flatten it.")
    if not isinstance(error, json.JSONDecodeError):
        return UsageError(str(error), place=place)
    return UsageError(f"not valid JSON at column {error.colno}: {_diagnose(error)}", place=place, hint=hint)


def _diagnose(error: json.JSONDecodeError) -> str:
    upcoming = error.doc[error.pos : error.pos + 3]
    if upcoming.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if upcoming == "```":
        return "this is a Markdown code fence"
    # Only from Python 3.13 does the parser name a trailing comma itself.
    closes_after_comma = upcoming.startswith(("]", "}")) and error.doc[: error.pos].rstrip().endswith(",")
    if closes_after_comma or "trailing comma" in error.msg:
        return "a comma follows the last item"
    return error.msg.removesuffix(" at").removesuffix(" starting")
