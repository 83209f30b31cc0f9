"""Parses the text of one table cell into an id, tags, checks or a structured value.

Each function raises `ValueError` for a cell that it cannot read.
"""

import re
import unicodedata

from agentgate.canonical import Json
from agentgate.checks.registry import CHECK_TYPES
from agentgate.config.case import NEGATIVE_WORDS
from agentgate.errors import UsageError
from agentgate.files.jsonl import decode_json
from agentgate.files.text import NumberCell
from agentgate.files.validation import suggest_name
from agentgate.files.yaml import parse_yaml
from agentgate.phrase import truncate

# promptfoo's names for assertions, each with our kind of check and its options.
_PROMPTFOO_KINDS: dict[str, tuple[str, dict[str, Json]]] = {
    "grade": ("judge", {}),
    "llm_rubric": ("judge", {}),
    "icontains": ("contains", {"ignore_case": True}),
    "not_icontains": ("not_contains", {"ignore_case": True}),
}
# promptfoo's shorthand: `kind:value` or `kind(threshold):value`.
_SHORTHAND = re.compile(r"(?P<kind>[A-Za-z][\w-]*)(?:\((?P<threshold>\d*\.?\d+)\))?:(?P<value>.*)", re.DOTALL)
# A promptfoo assertion without a value, such as `is-sql`, which must not be taken for expected text.
_VALUELESS_ASSERTION = re.compile(r"(?:not-)?(?:is|contains)-[a-z-]+")
_STRUCTURE_STARTS = ("[", "{", "- ")
# For all other kinds a bracket is part of the text, as in `[a-z]+` or `[REDACTED]`.
_SWITCH_KINDS = ("is_json", "grounded")
_ALWAYS_STRUCTURED_KINDS = frozenset({"tools", "one_of"})
_MAYBE_STRUCTURED_KINDS = frozenset({"number", "json_schema", "process", "rubric"})
_YES = frozenset({"true", "yes", "y", "1", "x"})
_NUMERIC_KINDS = frozenset({"number", "max_latency_ms", "max_tokens", "max_cost_usd"})
_SPREADSHEET_ERROR = re.compile(
    r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!)|Err:\d{3}|#{5,}"
)
# What makes a text mean something other than the number in it: `<5`, `5+`, `(5)`, `5k`, `at least 5`.
_NUMBER_QUALIFIER = re.compile(
    r"[#<>≤≥≠≈~±]|!=|\d\s*[+-]$|^\W*\(.*\)$|\d(?:k|m|bn?)\b"
    r"|\b(?:least|most|than|under|over|above|below|up to|or|not|min|max|minimum|maximum|about|around"
    r"|approx\w*|thousand|[mb]illion)\b(?<!\d min)",
    re.IGNORECASE,
)
_GROUPED_BY_SPACES = re.compile(r"-?\d{1,3}(?:[ \u00a0\u202f]\d{3})+(?:\.\d+)?")
_DECIMAL_COMMA = re.compile(r"(?<![\d,])0,\d|\d,(?:\d{1,2}|\d{4,})(?![\d,])|\.\d+,\d")
_PLACEHOLDER_STARTS = ("{{", "{%")
_QUOTED_LIST = re.compile(r"""\[\s*(["']).*\1\s*\]""", re.DOTALL)
_NEXT_SHORTHAND = re.compile(r"[,;|]\s*(?=[\w-]+:)")
_FILE_REFERENCE = re.compile(r"file://\S+\.\w+(?::\w+)?")


def parse_label(text: str) -> str:
    """Return a name without surrounding spaces, and with its accents in one Unicode form."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text.lstrip("\ufeff").strip())


def parse_tags(text: str) -> list[str]:
    """Parse a bracketed list, or tags separated by commas, semicolons or line breaks."""
    if text.lstrip().startswith("["):
        return list(parse_structured(text))
    tags = text.replace(";", ",").replace("\n", ",").split(",")
    return [parse_label(tag) for tag in tags if tag.strip()]


def parse_known_failure(text: str) -> str | None:
    """Return why a case is known to fail. A column that is filled with `no` must not excuse every case."""
    if text.strip().lower() in NEGATIVE_WORDS:
        return None
    return text


def parse_structured(text: str) -> Json:
    """Parse a cell that holds JSON or YAML."""
    try:
        return decode_json(text)
    except (ValueError, RecursionError):
        pass
    try:
        return _strip_lines(parse_yaml(text, ""))
    except UsageError as error:
        raise ValueError(f"expected JSON or YAML: {error.message}") from None


def _strip_lines(value: Json) -> Json:
    """Drop the line numbers within a cell, which errors would report as lines of the file."""
    if isinstance(value, dict):
        return {key: _strip_lines(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strip_lines(item) for item in value]
    return value


def parse_check_column(kind: str, text: str) -> Json:
    """Parse a cell in a column that is named for a kind of check. Returns None for `no` under `is_json`."""
    if kind in _SWITCH_KINDS and text.strip().lower() in NEGATIVE_WORDS:
        return None
    if _SPREADSHEET_ERROR.fullmatch(text.strip()):
        raise ValueError(
            f"`{text.strip()}` is a spreadsheet's error. Correct it, or write the check in a `checks` column."
        )
    if kind == "not_contains" and ("\n" in text.strip() or _QUOTED_LIST.fullmatch(text.strip())):
        raise ValueError(
            "this looks like several texts, but would be looked for as one. In a `checks` column, write"
            " `not_contains:TEXT` on a line for each, or the one text as JSON."
        )
    return _build_check(kind, text)


def parse_number(text: str) -> str:
    """Return the text of a cell that must hold one exact number, in a spelling that checks read."""
    if isinstance(text, NumberCell):
        return text.require_number()
    if _GROUPED_BY_SPACES.fullmatch(text.strip()):
        return "".join(text.split())
    if _DECIMAL_COMMA.search(text):
        raise ValueError(
            f"`{truncate(text.strip(), 40)}` is not one number here. Write decimals after a point."
        )
    if _NUMBER_QUALIFIER.search(text.strip()) or _SPREADSHEET_ERROR.fullmatch(text.strip()):
        raise ValueError(
            f"`{truncate(text.strip(), 40)}` is not one exact number. Write it in digits, or a range"
            " as `{min: 1, max: 5}`."
        )
    return text


def _is_structured(text: str) -> bool:
    text = text.lstrip()
    return text.startswith(_STRUCTURE_STARTS) and not text.startswith(_PLACEHOLDER_STARTS)


def _build_check(kind: str, text: str) -> Json:
    if kind in _SWITCH_KINDS and text.strip().lower() in _YES:
        return {kind: True}
    if kind in _ALWAYS_STRUCTURED_KINDS:
        return {kind: parse_structured(text)}
    if kind in _MAYBE_STRUCTURED_KINDS and _is_structured(text):
        return {kind: parse_structured(text)}
    if kind in _NUMERIC_KINDS and "{{" not in text:
        return {kind: parse_number(text)}
    if kind == "rubric":
        return {kind: [text]}
    if kind == "retrieved" and "{{" not in text:
        return {kind: parse_tags(text)}
    return {kind: text}


def parse_checks(text: str) -> list[Json]:
    """Parse a `checks` cell: JSON, YAML, or promptfoo's `kind:value`, in which bare text means `equals`."""
    text = text.strip()
    if not _is_structured(text):
        lines = [line.rstrip() for line in text.split("\n") if line.strip()]
        if all(_find_shorthand_kind(line) for line in lines):
            return [_parse_shorthand(line) for line in lines]
        # A line such as `equals: b` among others makes the cell one check with options, in YAML.
        is_yaml = any(_find_shorthand_kind(line) in CHECK_TYPES and _has_yaml_colon(line) for line in lines)
        if not is_yaml:
            if any(_find_shorthand_kind(line.strip()) for line in lines[1:]):
                raise ValueError("only some of its lines start with a kind of check; write a YAML list")
            return [_parse_shorthand(text)]
    value = parse_structured(text)
    if isinstance(value, list):
        return value
    return [value]


def _has_yaml_colon(line: str) -> bool:
    """Return whether the first colon is followed by a space or by nothing, as after a YAML key."""
    return line.partition(":")[2][:1] in ("", " ")


def _find_shorthand_kind(text: str) -> str | None:
    """Return the kind of check, ours or promptfoo's, that the text starts with."""
    match = _SHORTHAND.match(text)
    if not match:
        return None
    kind = match["kind"].lower().replace("-", "_")
    if kind in CHECK_TYPES or kind in _PROMPTFOO_KINDS:
        return kind
    return None


def _parse_shorthand(text: str) -> Json:
    if text in ("is-json", "is_json"):
        return {"is_json": True}
    match = _SHORTHAND.match(text)
    if not match:
        if _VALUELESS_ASSERTION.fullmatch(text):
            raise _explain_unknown_check(text)
        return {"equals": text}
    written_kind = _find_shorthand_kind(text)
    if not written_kind:
        raise _explain_unknown_check(match["kind"])
    if any(_find_shorthand_kind(rest) for rest in _NEXT_SHORTHAND.split(match["value"])[1:]):
        raise ValueError("several checks stand on one line. Give each a line, or write the one as JSON.")
    if _FILE_REFERENCE.fullmatch(match["value"].strip()):
        raise ValueError("`file://` is not read. Put the file's text here, or write the check as JSON.")
    kind, options = _PROMPTFOO_KINDS.get(written_kind, (written_kind, {}))
    if match["threshold"]:
        options = options | {"threshold": float(match["threshold"])}
    # Only a quoted value is read as YAML, which would cut an unquoted `order #12` short.
    if _has_yaml_colon(text) and match["value"].lstrip().startswith(("'", '"')):
        return {kind: parse_structured(match["value"])} | options
    return _build_check(kind, match["value"].strip()) | options


def _explain_unknown_check(name: str) -> ValueError:
    hint = suggest_name(name, [*CHECK_TYPES, *_PROMPTFOO_KINDS], "kinds")
    return ValueError(f"unknown check `{name}`. {hint} For the text itself, put `equals:` before it.")
