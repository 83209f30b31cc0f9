"""JSON Lines: one value on each line."""

import io
import json
from collections.abc import Iterator

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(key for key, unique in zip(keys, [*mapping, None], strict=False) if key != unique)
        raise ValueError(f"the key `{repeated}` is there twice")
    return mapping


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse_jsonl(text: str, name: str) -> Iterator[tuple[Json, Place]]:
    # `str.splitlines` would also break at U+2028, which JSON allows inside a string.
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        if line.isspace():
            continue
        place = Place(name, number)
        try:
            yield canonical.clean(_DECODER.decode(line)), place
        except json.JSONDecodeError as error:
            raise UsageError(
                f"not valid JSON at column {min(error.pos, len(line.rstrip())) + 1}: {error.msg}",
                place=place,
                hint="Each line must hold one whole JSON object, with no comma after it.",
            ) from None
        except ValueError as error:
            raise UsageError(str(error), place=place) from None
        except RecursionError:
            raise UsageError("it is nested too deeply", place=place) from None
