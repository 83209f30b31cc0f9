"""JSON Lines: one value on each line."""

import io
import json

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.text import Rows


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(key for key, unique in zip(keys, [*mapping, None], strict=False) if key != unique)
        raise ValueError(f"the key `{repeated}` is there twice")
    return mapping


DECODER = canonical.make_decoder(object_pairs_hook=_without_repeats)


def decode_json(text: str) -> Json:
    return canonical.clean_if_needed(DECODER.decode(text), text)


def explain_json_error(error: ValueError | RecursionError, place: Place, hint: str) -> UsageError:
    """Why JSON that starts at `place` could not be read."""
    if isinstance(error, RecursionError):
        return UsageError(
            f"it is nested more than {limits.MAX_NESTING} levels deep", place=place, hint="Flatten it."
        )
    if not isinstance(error, json.JSONDecodeError):
        return UsageError(str(error), place=place)
    rest, cause = (
        error.doc[error.pos : error.pos + 3],
        error.msg.removesuffix(" at").removesuffix(" starting"),
    )
    if rest.startswith(("//", "/*", "#")):
        cause = "JSON has no comments"
    elif rest == "```":
        cause = "this is a Markdown code fence"
    elif "trailing comma" in cause or (
        rest.startswith(("]", "}")) and error.doc[: error.pos].rstrip().endswith(",")
    ):
        cause = "a comma follows the last item"
    return UsageError(f"not valid JSON at column {error.colno}: {cause}", place=place, hint=hint)


def parse_jsonl(text: str, name: str) -> Rows:
    # `str.splitlines` would also break at U+2028, which JSON allows inside a string.
    for number, whole in enumerate(io.StringIO(text, newline=None), start=1):
        # Joining files leaves byte-order marks at the start of lines.
        line = whole.rstrip().removeprefix("\ufeff")
        if not line:
            continue
        try:
            value = decode_json(line)
        except (ValueError, RecursionError) as error:
            hint = "Each line must hold one whole JSON object, with no comma after it."
            raise explain_json_error(error, Place(name, number), hint) from None
        yield value, Place(name, number)


def parse_json_or_jsonl(text: str, name: str) -> list[tuple[Json, Place]]:
    """The file's one value, or the value on each of its lines."""
    if not text.strip():
        raise UsageError("it is empty", place=Place(name))
    try:
        return [(canonical.parse(text), Place(name, 1))]
    except ValueError as error:
        if getattr(error, "msg", "") == "Extra data":
            return list(parse_jsonl(text, name))
        raise explain_json_error(error, Place(name, getattr(error, "lineno", None)), "") from None
