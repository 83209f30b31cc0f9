"""Parses YAML into JSON values that know their lines, without YAML's usual surprises.

`no` and `010` are text, and a repeated key is an error. Values are built from the parser's events,
which gives each its line and lets the limits on nesting and aliases refuse a file before it fills memory.
"""

import math
import re
from collections.abc import Iterator

import yaml

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.text import LocatedDict, LocatedList
from agentgate.record import record
from agentgate.records.spec import YamlScalar

_NUMBER = re.compile(
    r"[-+]?(?:(?P<whole>0|[1-9][0-9]{0,300})|(?:(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
)
_KEYWORDS: dict[str, Json] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), None),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_HASH_BEFORE_DIGIT = re.compile(r" +(#[0-9]\S{0,20})")
_TOO_DEEP = f"nested more than {limits.MAX_NESTING} levels deep"
_SUPPORTED_TAGS = (None, "!", "tag:yaml.org,2002:str")


def parse_yaml(text: str, name: str) -> Json:
    """Return the value of a file's only YAML document. Raises a `UsageError` about `name`."""
    try:
        return _DocumentBuilder(yaml.parse(text, Loader=yaml.CBaseLoader), text, name).build()
    except yaml.MarkedYAMLError as error:
        raise _explain_syntax_error(error, text, name) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise UsageError(
            f"not valid YAML: {error.reason}",
            place=Place(name, line),
            hint="Save the file as plain UTF-8 text.",
        ) from None


def _explain_syntax_error(error: yaml.MarkedYAMLError, text: str, name: str) -> UsageError:
    place = Place(name)
    if error.problem_mark:
        place = Place(name, error.problem_mark.line + 1)
    if "nesting depth" in (error.problem or ""):
        return UsageError(_TOO_DEEP, place=place, hint="Flatten it.")
    message = f"not valid YAML: {error.problem}"
    if error.context_mark:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    hint = (
        _find_paste_damage(text, place.line or 1)
        or "Indent with spaces, and put quotes around text that holds `: ` or starts with a symbol."
    )
    return UsageError(message, place=place, hint=hint)


def _find_paste_damage(text: str, error_line: int) -> str | None:
    """Describe what copying and pasting has left on the line of an error, or on the line before it."""
    first = max(error_line - 1, 1)
    for number, line in enumerate(text.splitlines()[first - 1 : error_line], start=first):
        if line.startswith("```"):
            return f"Line {number} is a Markdown code fence. Remove it."
        if re.match(r" *\t", line):
            return f"Line {number} is indented with a tab. Use spaces."
        if re.search(r"(?:^[ -]*|:)\u00a0", line):
            return f"Line {number} has a no-break space, as text copied from a web page does. Retype it."
    return None


def _resolve_scalar(text: str) -> Json:
    """Return the value of an unquoted scalar. If JSON would spell it differently, the spelling is kept."""
    if text in _KEYWORDS:
        value = _KEYWORDS[text]
    elif (number := _NUMBER.fullmatch(text)) and math.isfinite(float(text)):
        value = int(text) if number["whole"] else float(text)
    else:
        return text
    if value is None or canonical.to_json(value) == text:
        return value
    scalar = YamlScalar(text)
    scalar.value = value
    return scalar


@record
class _Anchor:
    """An anchored value, with what each alias of it counts towards the limits."""

    value: Json
    value_count: int
    nesting: int


class _DocumentBuilder:
    """Builds a document's value from the parser's stream of events."""

    def __init__(self, events: Iterator[yaml.Event], text: str, name: str) -> None:
        self._text = text
        self._events = events
        self._name = name
        self._anchors: dict[str, _Anchor] = {}
        self._value_count = 0
        self._aliased_count = 0
        self._deepest = 0

    def build(self) -> Json:
        document: Json = None
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            value = self._build_node(event, 0)
            if value is None:
                continue
            if document is not None:
                raise self._error(event, "a second YAML document starts here", "Remove the `---` above it.")
            document = value
        return document

    def _build_node(self, event: yaml.Event, depth: int) -> Json:
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event, depth)
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.tag not in _SUPPORTED_TAGS:
            raise self._error(event, f"the tag `{event.tag}` is not supported", "Put quotes around the text.")
        # The counters are compared before and after the node, to measure it in case it has an anchor.
        count_before = self._value_count
        deepest_before = self._deepest
        self._value_count += 1
        self._deepest = depth
        if isinstance(event, yaml.ScalarEvent):
            value = self._build_scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._build_sequence(event, depth + 1)
        else:
            value = self._build_mapping(event, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(
                value, self._value_count - count_before, self._deepest - depth
            )
        self._deepest = max(deepest_before, self._deepest)
        return value

    def _build_scalar(self, event: yaml.ScalarEvent) -> Json:
        if event.style or event.tag:
            return event.value
        value = _resolve_scalar(event.value)
        # YAML reads `order #1042` as `order` and a comment, which is never what the writer meant.
        if type(value) is str and event.end_mark:
            comment = _HASH_BEFORE_DIGIT.match(self._text, event.end_mark.index)
            if comment:
                raise self._error(
                    event,
                    f"`{comment[1]}` starts a comment, which cuts the text short",
                    "Put quotes around the text. If it is a comment, put a space after the #.",
                )
        return value

    def _resolve_alias(self, event: yaml.AliasEvent, depth: int) -> Json:
        anchor = self._anchors.get(event.anchor or "")
        if anchor is None:
            raise self._error(
                event,
                f"no anchor `&{event.anchor}` is defined above",
                "Put quotes around text that starts with *.",
            )
        self._value_count += anchor.value_count
        self._aliased_count += anchor.value_count
        if self._aliased_count > limits.MAX_ALIASED_VALUES:
            message = f"aliases add more than {limits.MAX_ALIASED_VALUES:,} values"
            raise self._error(event, message, "Use fewer.")
        self._track_depth(event, depth + anchor.nesting)
        return anchor.value

    def _track_depth(self, event: yaml.Event, depth: int) -> None:
        if depth > limits.MAX_NESTING:
            raise self._error(event, _TOO_DEEP, "Flatten it.")
        self._deepest = max(self._deepest, depth)

    def _build_sequence(self, start: yaml.Event, depth: int) -> LocatedList:
        self._track_depth(start, depth)
        items = LocatedList()
        items.lines = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines[len(items)] = _get_line(event)
            items.append(self._build_node(event, depth))
        return items

    def _build_mapping(self, start: yaml.Event, depth: int) -> LocatedDict:
        self._track_depth(start, depth)
        mapping = LocatedDict()
        mapping.lines = {}
        merged: list[LocatedDict] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                hint = 'Put quotes around placeholders: "{{expected}}".'
                raise self._error(event, "a key must be text", hint)
            key = event.value
            value = self._build_node(next(self._events), depth)
            if key == "<<" and not event.style:
                merged += self._require_mappings(event, value)
            elif key in mapping:
                message = f"the key `{key}` is already on line {mapping.lines[key]}"
                raise self._error(event, message, "Keep one of the two.")
            else:
                mapping[key] = value
                mapping.lines[key] = _get_line(event)
        # A mapping's own keys win over merged ones, wherever the `<<` stands.
        for other in merged:
            for key, value in other.items():
                mapping.setdefault(key, value)
                mapping.lines.setdefault(key, other.lines[key])
        return mapping

    def _require_mappings(self, event: yaml.Event, value: Json) -> list[LocatedDict]:
        """Return the mappings that the value of a `<<` key names."""
        mappings = value if isinstance(value, list) else [value]
        if not all(isinstance(mapping, LocatedDict) for mapping in mappings):
            raise self._error(event, "`<<` merges mappings only", "Give it the alias of a mapping.")
        return mappings

    def _error(self, event: yaml.Event, message: str, hint: str) -> UsageError:
        return UsageError(message, place=Place(self._name, _get_line(event)), hint=hint)


def _get_line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
