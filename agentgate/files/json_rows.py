"""Reads the rows of a JSON or JSON Lines file, each with its line, whatever its suffix is."""

import json
import re
from collections.abc import Callable

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.errors import Place, UsageError
from agentgate.files.jsonl import STRICT_DECODER, explain_json_error, parse_jsonl
from agentgate.files.text import LocatedValue, Rows

ListKeyFinder = Callable[[dict[str, Json], Place], str | None]
"""Returns the key under which an outermost object lists the rows, or None if it is a row itself."""

_NEXT_TOKEN = re.compile(r"\S|\Z")
# A first line that looks like a whole object, and the first character after it.
_OBJECT_LINE_THEN_MORE = re.compile(r"\s*\{[^\n]*\}[ \t,]*\n\s*\S")


def parse_json_rows(text: str, name: str, find_list_key: ListKeyFinder | None = None) -> Rows:
    """Yield the items of a list, or values that follow one another. Raises `UsageError`."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if _is_json_lines(text):
        return parse_jsonl(text, name)
    return _JsonScanner(text, name).scan_rows(find_list_key)


def _is_json_lines(text: str) -> bool:
    match = _OBJECT_LINE_THEN_MORE.match(text)
    if not match:
        return False
    first_line = match[0][:-1].strip()
    try:
        json.JSONDecoder().raw_decode(first_line)
    except json.JSONDecodeError as error:
        # An error at the very end means that the value continues, as after `{"cases": [{...},`.
        return error.pos < len(first_line)
    except (ValueError, RecursionError):
        pass
    return True


class _JsonScanner:
    """Steps through the outermost values itself, because the parser does not say where each one starts."""

    def __init__(self, text: str, name: str) -> None:
        self._text = text
        self._name = name
        self._position = 0
        self._line = 1

    def scan_rows(self, find_list_key: ListKeyFinder | None) -> Rows:
        while token := self._peek():
            if token == "[":
                yield from self._read_list()
            else:
                yield from self._read_row_or_wrapper(find_list_key)

    def _read_row_or_wrapper(self, find_list_key: ListKeyFinder | None) -> Rows:
        start_position = self._position
        start_line = self._line
        value, place = self._read_value()
        key = find_list_key(value, place) if find_list_key and isinstance(value, dict) else None
        if key is None:
            yield value, place
            return
        # The object wraps a list of rows. Read that list a second time, to learn each row's line.
        end_position = self._position
        self._position = start_position
        self._line = start_line
        self._seek_key(key)
        yield from self._read_list()
        self._advance_to(end_position)

    def _advance_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _peek(self) -> str:
        """Skip white space and return the next character, or an empty string at the end."""
        match = _NEXT_TOKEN.search(self._text, self._position)
        assert match
        self._advance_to(match.start())
        return match[0]

    def _skip_punctuation(self) -> None:
        self._peek()
        self._position += 1

    def _read_value(self) -> LocatedValue:
        self._peek()
        place = Place(self._name, self._line)
        try:
            value, end = STRICT_DECODER.raw_decode(self._text, self._position)
            value = canonical.clean_if_needed(value, self._text[self._position : end])
        except json.JSONDecodeError as error:
            hint = ""
            if error.lineno != place.line:
                hint = f"It is in the value that starts on line {place.line}."
            raise explain_json_error(error, Place(self._name, error.lineno), hint) from None
        except (ValueError, RecursionError) as error:
            raise explain_json_error(error, place) from None
        self._advance_to(end)
        return value, place

    def _seek_key(self, key: str) -> None:
        """Move to the value of `key` in the object that starts here, which is known to be valid."""
        while True:
            self._skip_punctuation()
            found, _ = self._read_value()
            self._skip_punctuation()
            if found == key:
                return
            self._read_value()

    def _read_list(self) -> Rows:
        self._skip_punctuation()
        opening_line = self._line
        while self._peek() != "]":
            yield self._read_value()
            token = self._peek()
            if token == ",":
                self._position += 1
            elif token != "]":
                cause = "expected `,` or `]`"
                if not token:
                    cause = f"the list on line {opening_line} is never closed"
                raise UsageError(f"not valid JSON: {cause}", place=Place(self._name, self._line))
        self._position += 1
