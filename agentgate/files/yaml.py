"""YAML read as people mean it: `no` and `010` are text, and a repeated key is an error.

Values are built from the parser's events. That gives every value its line, and lets the limits
on nesting and aliases refuse a file before it is held in memory.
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
_WORDS: dict[str, Json] = {"": None, "~": None} | {
    spelling(word): value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (str.lower, str.title, str.upper)
}
_NUMBER_SIGN = re.compile(r" +(#[0-9]\S{0,20})")
_TOO_DEEP = f"nested more than {limits.MAX_NESTING} levels deep"
_TEXT_TAGS = (None, "!", "tag:yaml.org,2002:str")


def parse_yaml(text: str, name: str) -> Json:
    try:
        return _Builder(yaml.parse(text, Loader=yaml.CBaseLoader), text, name).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place, began = Place(name, mark.line + 1 if mark else None), error.context_mark
        if "nesting depth" in (error.problem or ""):
            raise UsageError(_TOO_DEEP, place=place, hint="Flatten it.") from None
        context = f" ({error.context} that starts on line {began.line + 1})" if began else ""
        raise UsageError(
            f"not valid YAML: {error.problem}{context}",
            place=place,
            hint=_likely_cause(text, mark.line if mark else 0)
            or "Indent with spaces, and put quotes around text that holds `: ` or starts with a symbol.",
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise UsageError(
            f"not valid YAML: {error.reason}",
            place=Place(name, line),
            hint="Save the file as plain UTF-8 text.",
        ) from None


def _likely_cause(text: str, index: int) -> str:
    """What copying and pasting may have left on the line of an error, or on the one before it."""
    for number, line in list(enumerate(text.splitlines(), start=1))[max(index - 1, 0) : index + 1]:
        if line.startswith("```"):
            return f"Line {number} is a Markdown code fence. Remove it."
        if re.match(r" *\t", line):
            return f"Line {number} is indented with a tab. Use spaces."
        if re.search(r"(?:^[ -]*|:)\u00a0", line):
            return f"Line {number} has a no-break space, as text copied from a web page does. Retype it."
    return ""


def _scalar(text: str) -> Json:
    """The value of an unquoted scalar."""
    if text in _WORDS:
        value = _WORDS[text]
    elif (number := _NUMBER.fullmatch(text)) and math.isfinite(float(text)):
        value = int(text) if number["whole"] else float(text)
    else:
        return text
    if value is None or canonical.to_json(value) == text:
        return value
    typed = YamlScalar(text)
    typed.value = value
    return typed


@record
class _Anchored:
    value: Json
    size: int
    height: int


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], text: str, name: str) -> None:
        self._text = text
        self._events = events
        self._name = name
        self._anchors: dict[str, _Anchored] = {}
        self._values = 0
        self._aliased = 0
        self._deepest = 0

    def document(self) -> Json:
        found: Json = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, 0)) is not None:
                if found is not None:
                    raise self._error(
                        event, "a second YAML document starts here", "Remove the `---` above it."
                    )
                found = value
        return found

    def _node(self, event: yaml.Event, depth: int) -> Json:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, depth)
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.tag not in _TEXT_TAGS:
            raise self._error(event, f"the tag `{event.tag}` is not supported", "Put quotes around the text.")
        values, deepest = self._values, self._deepest
        self._values += 1
        self._deepest = depth
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else self._unquoted(event)
        else:
            self._reach(event, depth + 1)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            value = self._sequence(depth + 1) if is_list else self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(value, self._values - values, self._deepest - depth)
        self._deepest = max(deepest, self._deepest)
        return value

    def _unquoted(self, event: yaml.ScalarEvent) -> Json:
        value = _scalar(event.value)
        # To YAML, `order #1042` is `order` and a comment, which nobody means.
        if (
            type(value) is str
            and event.end_mark
            and (cut := _NUMBER_SIGN.match(self._text, event.end_mark.index))
        ):
            raise self._error(
                event,
                f"`{cut[1]}` starts a comment, which cuts the text short",
                "Put quotes around the text. If it is a comment, put a space after the #.",
            )
        return value

    def _alias(self, event: yaml.AliasEvent, depth: int) -> Json:
        anchored = self._anchors.get(event.anchor or "")
        if anchored is None:
            raise self._error(
                event,
                f"no anchor `&{event.anchor}` is defined above",
                "Put quotes around text that starts with *.",
            )
        self._values += anchored.size
        self._aliased += anchored.size
        if self._aliased > limits.MAX_ALIASED_VALUES:
            raise self._error(
                event, f"aliases add more than {limits.MAX_ALIASED_VALUES:,} values", "Use fewer."
            )
        self._reach(event, depth + anchored.height)
        return anchored.value

    def _reach(self, event: yaml.Event, depth: int) -> None:
        if depth > limits.MAX_NESTING:
            raise self._error(event, _TOO_DEEP, "Flatten it.")
        self._deepest = max(self._deepest, depth)

    def _sequence(self, depth: int) -> LocatedList:
        items = LocatedList()
        items.lines = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines[len(items)] = _line(event)
            items.append(self._node(event, depth))
        return items

    def _mapping(self, depth: int) -> LocatedDict:
        mapping = LocatedDict()
        mapping.lines = {}
        merged: list[Json] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(
                    event, "a key must be text", 'Put quotes around placeholders: "{{expected}}".'
                )
            key, value = event.value, self._node(next(self._events), depth)
            if key == "<<" and not event.style:
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(other, LocatedDict) for other in merged):
                    raise self._error(event, "`<<` merges mappings only", "Give it the alias of a mapping.")
            elif key in mapping:
                raise self._error(
                    event, f"the key `{key}` is already on line {mapping.lines[key]}", "Keep one of the two."
                )
            else:
                mapping[key], mapping.lines[key] = value, _line(event)
        for other in merged:
            for key, value in other.items():
                mapping.setdefault(key, value)
                mapping.lines.setdefault(key, other.lines[key])
        return mapping

    def _error(self, event: yaml.Event, message: str, hint: str) -> UsageError:
        return UsageError(message, place=Place(self._name, _line(event)), hint=hint)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
