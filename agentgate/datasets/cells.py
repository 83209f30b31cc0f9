"""What the text of one cell means. A cell that cannot be read raises `ValueError`."""

import re
import unicodedata

from agentgate.canonical import Json
from agentgate.errors import UsageError
from agentgate.files.jsonl import decode_json
from agentgate.files.validation import suggest_name
from agentgate.files.yaml import parse_yaml
from agentgate.records.checks import CHECKS

_PROMPTFOO: dict[str, tuple[str, dict[str, Json]]] = {
    "grade": ("judge", {}),
    "llm_rubric": ("judge", {}),
    "icontains": ("contains", {"ignore_case": True}),
    "not_icontains": ("not_contains", {"ignore_case": True}),
}
_PREFIX = re.compile(r"([A-Za-z][\w-]*)(?:\((\d*\.?\d+)\))?:(.*)", re.DOTALL)
_BARE_ASSERTION = re.compile(r"(?:not-)?(?:is|contains)-[a-z-]+")
# For all other kinds a bracket is part of the text, as in `[a-z]+` or `[REDACTED]`.
_STRUCTURED = frozenset({"tools", "one_of"})
_MAYBE_STRUCTURED = frozenset({"number", "json_schema", "process", "rubric"})
_YES = frozenset({"true", "yes", "y", "1", "x"})
_NO = frozenset({"false", "no", "n", "0", "none", "null", "n/a", "na", "-", "–", "—"})


def label(text: str) -> str:
    """A name in which spaces at the ends and the way that accents are stored make no difference."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text.lstrip("\ufeff").strip())


def tags(text: str) -> list[str]:
    if text.lstrip().startswith("["):
        return list(structured(text))
    return [label(tag) for tag in text.replace(";", ",").replace("\n", ",").split(",") if tag.strip()]


def reason(text: str) -> str | None:
    """Why a case is known to fail. A column filled with `no` must not excuse every case."""
    return None if text.strip().lower() in _NO else text


def structured(text: str) -> Json:
    """The value of a cell that holds JSON or YAML."""
    try:
        return decode_json(text)
    except (ValueError, RecursionError):
        pass
    try:
        return _without_lines(parse_yaml(text, ""))
    except UsageError as error:
        raise ValueError(f"expected JSON or YAML: {error.message}") from None


def _without_lines(value: Json) -> Json:
    """Lines within a cell would be taken for lines of the file."""
    if isinstance(value, dict):
        return {key: _without_lines(item) for key, item in value.items()}
    return [_without_lines(item) for item in value] if isinstance(value, list) else value


def check(kind: str, text: str) -> Json:
    """The check that a cell makes in the column named for its kind."""
    if kind == "is_json" and text.strip().lower() in _YES:
        return {kind: True}
    if kind in _STRUCTURED or (kind in _MAYBE_STRUCTURED and text.lstrip().startswith(("[", "{", "- "))):
        return {kind: structured(text)}
    return {kind: [text] if kind == "rubric" else text}


def column_check(kind: str, text: str) -> Json:
    """The same, where `no` in a column of yes and no asks for nothing."""
    return None if kind == "is_json" and text.strip().lower() in _NO else check(kind, text)


def checks(text: str) -> list[Json]:
    """A `checks` cell: JSON, YAML, or promptfoo's `kind:value`, in which bare text means `equals`."""
    text = text.strip()
    lines = [line.rstrip() for line in text.split("\n") if line.strip()]
    if not text.startswith(("[", "{", "- ")):
        kinds = [_kind_of(line) for line in lines]
        if all(kinds):
            return [_prefixed(line) for line in lines]
        if not any(
            kind and kind in CHECKS and _is_yaml(line) for kind, line in zip(kinds, lines, strict=True)
        ):
            if any(_kind_of(line.strip()) for line in lines[1:]):
                raise ValueError("only some of its lines start with a kind of check; write a YAML list")
            return [_prefixed(text)]
    value = structured(text)
    return value if isinstance(value, list) else [value]


def _is_yaml(line: str) -> bool:
    return line.partition(":")[2][:1] in ("", " ")


def _kind_of(line: str) -> str | None:
    found = _PREFIX.match(line)
    kind = found[1].lower().replace("-", "_") if found else None
    return kind if kind in CHECKS or kind in _PROMPTFOO else None


def _prefixed(text: str) -> Json:
    found, kind = _PREFIX.match(text), _kind_of(text)
    if text in ("is-json", "is_json"):
        return {"is_json": True}
    if not found and not _BARE_ASSERTION.fullmatch(text):
        return {"equals": text}
    if not found or not kind:
        name = found[1] if found else text
        hint = suggest_name(name, [*CHECKS, *_PROMPTFOO], "kinds")
        raise ValueError(f"unknown check `{name}`. {hint} For the text itself, put `equals:` before it.")
    kind, options = _PROMPTFOO.get(kind, (kind, {}))
    if found[2]:
        options = options | {"threshold": float(found[2])}
    # Only quotes make it YAML: unquoted, YAML would cut `order #12` short.
    quoted = _is_yaml(text) and found[3].lstrip().startswith(("'", '"'))
    return ({kind: structured(found[3])} if quoted else check(kind, found[3].strip())) | options
