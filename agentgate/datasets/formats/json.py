"""Cases in JSON, whatever the file is called: a list, an object that holds one, or objects in a row."""

import json
import re

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.datasets.columns import ColumnMapping
from agentgate.datasets.objects import list_key
from agentgate.errors import Place, UsageError
from agentgate.files.jsonl import DECODER, explain_json_error, parse_jsonl
from agentgate.files.text import Rows

_MARK = re.compile(r"\S|\Z")
_ONE_ON_EACH_LINE = re.compile(r"\s*\{[^\n]*\}[ \t,]*\n\s*\S")


def json_records(text: str, name: str, columns: ColumnMapping) -> Rows:
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # The first line of a list under a key can look like a whole object: `{"cases": [{...},`.
    if (first := _ONE_ON_EACH_LINE.match(text)) and _is_balanced(first[0][:-1]):
        return parse_jsonl(text, name)
    return _Scanner(text, name).records(columns)


def _is_balanced(line: str) -> bool:
    try:
        json.JSONDecoder().raw_decode(line.strip())
    except json.JSONDecodeError as error:
        return error.pos < len(line.strip())
    except (ValueError, RecursionError):
        pass
    return True


class _Scanner:
    """Walks the outermost list itself, since the parser does not say where a value starts."""

    def __init__(self, text: str, name: str) -> None:
        self._text = text
        self._name = name
        self._at = 0
        self._line = 1

    def records(self, columns: ColumnMapping) -> Rows:
        while mark := self._peek():
            if mark == "[":
                yield from self._items()
                continue
            start = self._at, self._line
            value, place = self._value()
            key = list_key(value, columns, place) if isinstance(value, dict) else None
            if key is None:
                yield value, place
                continue
            end = self._at
            self._at, self._line = start
            self._enter(key)
            yield from self._items()
            self._move(end)

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _peek(self) -> str:
        """Go to the next character that is not a space."""
        found = _MARK.search(self._text, self._at)
        assert found
        self._move(found.start())
        return found[0]

    def _skip(self) -> None:
        self._peek()
        self._at += 1

    def _value(self) -> tuple[Json, Place]:
        self._peek()
        place = Place(self._name, self._line)
        try:
            value, end = DECODER.raw_decode(self._text, self._at)
            value = canonical.clean_if_needed(value, self._text[self._at : end])
        except json.JSONDecodeError as error:
            hint = (
                f"It is in the value that starts on line {place.line}." if error.lineno != place.line else ""
            )
            raise explain_json_error(error, Place(self._name, error.lineno), hint) from None
        except (ValueError, RecursionError) as error:
            raise explain_json_error(error, place, "") from None
        self._move(end)
        return value, place

    def _enter(self, key: str) -> None:
        """Go to the value of `key` in the object that starts here, which is known to be valid."""
        while True:
            self._skip()
            found, _ = self._value()
            self._skip()
            if found == key:
                return
            self._value()

    def _items(self) -> Rows:
        self._skip()
        opened = self._line
        while self._peek() != "]":
            yield self._value()
            mark = self._peek()
            if mark == ",":
                self._at += 1
            elif mark != "]":
                cause = "expected `,` or `]`" if mark else f"the list on line {opened} is never closed"
                raise UsageError(f"not valid JSON: {cause}", place=Place(self._name, self._line))
        self._at += 1
