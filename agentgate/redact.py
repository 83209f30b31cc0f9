"""Removes secrets from text: known values, their usual encodings, and anything shaped like a common key.

Almost no text holds a secret, so the patterns are not tried everywhere. An Aho-Corasick search first finds
*clues*, which are short pieces of text that every secret must contain, and the patterns run only there.
"""

import base64
import html
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import accumulate
from urllib.parse import quote, quote_plus

import msgspec
from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from agentgate.secret_shapes import compile_packed_shapes, find_shape_clues, find_shapes

MASK = "[masked]"

# Shorter values are ordinary words and numbers, and redacting them would garble every report.
_MIN_SECRET_LENGTH = 6
# A part of a secret, such as one line of it or one key of a list, is redacted by itself if it is this long.
_MIN_PART_LENGTH = 20
# A longer secret, such as a private key, is found by its lines.
_MAX_ESCAPABLE_LENGTH = 500

# A shorter part counts too if it mixes letters and digits, as a short key in a list does.
_KEY_LIKE_PART = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/-]{10,}={0,2}")

# A line break after a long word, plain or escaped, such as `base64` and mail programs put in.
_LINE_BREAK = r"(?:\r?\n|(?:\\+r)?\\+n)[ \t]*"
_WRAPPED_LINE_END = re.compile(rf"(?=[\r\n\\])(?<=[\w+/-]{{16}}){_LINE_BREAK}(?=[\w+/=-])", re.ASCII)
# These start with a plain character, which the regex engine finds far more quickly than it tries the above.
_MAY_BE_WRAPPED = {
    mark: re.compile(rf"{re.escape(mark)}(?<=[\w+/-]{{16}}.)", re.ASCII | re.DOTALL) for mark in "\r\n\\"
}
# Such line breaks are too far apart for two of them to run through a piece of a secret that is this long.
_CLUE_PAIR_LENGTH = 16
_WORD = re.compile(r"[A-Za-z0-9]+")
_ESCAPE_MARKS = "%\\&"
_INTEGER = re.compile(r"-?[0-9]+")

# Up to this many secrets are always searched for in one pass.
_MIN_GROUP_SIZE = 32
# A DFA is the quickest search, and takes about 4 KB for each clue.
_MAX_DFA_CLUES = 2000


class Redactor:
    """Call it with a text to get that text with every secret replaced by `MASK`."""

    learned = 0
    """A counter that grows when secrets are added. Text redacted before that may need redacting again."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._groups = _add_to_groups((), secrets)

    def with_secrets(self, secrets: Iterable[str]) -> "Redactor":
        """Return a new redactor that also knows these secrets."""
        combined = Redactor()
        combined._groups = _add_to_groups(self._groups, secrets)
        return combined

    def add_secrets(self, secrets: Iterable[str]) -> None:
        """Redact these too from now on, for everyone who holds this redactor."""
        groups = _add_to_groups(self._groups, secrets)
        self.learned += groups is not self._groups
        # A new tuple, because another thread may be reading the old one.
        self._groups = groups

    def __call__(self, text: str) -> str:
        spans = text and self.spans(text)
        if not spans:
            return text
        edges = [0, *(edge for span in spans for edge in span), len(text)]
        return MASK.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Return the spans of all secrets, in order and without overlaps."""
        data = _encode(text)
        # All are found in the original text: masking one first could break up another that overlaps it.
        spans = self._find_known(text, data)
        if clues := find_shape_clues(data):
            spans += find_shapes(text, data, clues)
        if len(spans) < 2:
            return spans
        merged: list[tuple[int, int]] = []
        for start, end in sorted(spans):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(merged[-1][1], end)
            else:
                merged.append((start, end))
        return merged

    def known_spans(self, text: str) -> list[tuple[int, int]]:
        """Return the spans of known values. Unlike key shapes, a later reader could not find these."""
        return sorted(self._find_known(text, _encode(text)))

    def may_hold_secret(self, value: object) -> bool:
        """Return False only if no text, key or integer in a JSON value has anything to redact.

        The whole value is searched in one pass, as MessagePack, which holds every text without escapes.
        """
        groups = self._groups
        try:
            data = msgspec.msgpack.encode(value)
            if any(group.may_be_integer for group in groups):
                data += msgspec.json.encode(value)
        except (OverflowError, TypeError, UnicodeError):
            # MessagePack cannot hold a huge integer or a lone surrogate, so such a value is not vouched for.
            return True
        if any(compile_packed_shapes().match(data, start) for start in find_shape_clues(data)):
            return True
        return any(group.may_be_in(data) for group in groups)

    def _find_known(self, text: str, data: bytes) -> list[tuple[int, int]]:
        spans = []
        for group in self._groups:
            spans += group.find_spans(text, data)
        return spans


class _KnownSecrets:
    """Finds a fixed set of secrets, in each of their forms. The searches are built when first used."""

    def __init__(self, parts: frozenset[str]) -> None:
        self.parts = parts

    @cached_property
    def may_be_integer(self) -> bool:
        return any(map(_INTEGER.fullmatch, self._forms))

    def find_spans(self, text: str, data: bytes) -> list[tuple[int, int]]:
        """Return the spans of the secrets in a text, of which `data` is the encoding."""
        if not (clues := self._find_clues(data)):
            return []
        forms = _look_up(clues, self._forms_by_clue)
        spans = {span for form in forms if form in text for span in _find_occurrences(form, text)}
        for pattern in self._list_escaped_patterns(clues, text):
            spans.update(found.span() for found in pattern.finditer(text))
        spans.update(_find_wrapped(forms, text))
        return sorted(spans)

    def may_be_in(self, data: bytes) -> bool:
        """Return False only if `find_spans` finds nothing in any text whose encoding is part of `data`."""
        if not (clues := self._find_clues(data)):
            return False
        text = data.decode(errors="replace")
        forms = _look_up(clues, self._forms_by_clue)
        return (
            any(form in text for form in forms)
            or any(pattern.search(text) for pattern in self._list_escaped_patterns(clues, text))
            or bool(forms and _find_line_breaks(text))
        )

    def _find_clues(self, data: bytes) -> set[bytes]:
        if not self._quick_search.find_matches_as_indexes(data):
            return set()
        matches = self._full_search.find_matches_as_indexes(data, overlapping=True)
        return {self._clues[index] for index, _, _ in matches}

    def _list_escaped_patterns(self, clues: set[bytes], text: str) -> list[re.Pattern[str]]:
        if not any(mark in text for mark in _ESCAPE_MARKS):
            return []
        return list(map(_compile_escapes, _look_up(clues, self._escapable_by_clue)))

    @cached_property
    def _forms(self) -> set[str]:
        return {form for part in self.parts for form in _list_encodings(part)}

    @cached_property
    def _forms_by_clue(self) -> dict[bytes, list[str]]:
        """A form's clues are the two halves of its end, of which a line break leaves at least one whole."""
        forms: dict[bytes, list[str]] = {}
        for form in self._forms:
            end = form[-_CLUE_PAIR_LENGTH:]
            for half in (end[: len(end) // 2], end[len(end) // 2 :]):
                forms.setdefault(_encode(half), []).append(form)
        return forms

    @cached_property
    def _escapable_by_clue(self) -> dict[bytes, list[str]]:
        """An escaped secret's clue is its longest word, which is never escaped, or else the escape's mark."""
        secrets: dict[bytes, list[str]] = {}
        for part in self.parts:
            if not _WORD.fullmatch(part) and len(part) <= _MAX_ESCAPABLE_LENGTH:
                words = _WORD.findall(part)
                for clue in [max(words, key=len)] if words else _ESCAPE_MARKS:
                    secrets.setdefault(_encode(clue), []).append(part)
        return secrets

    @cached_property
    def _clues(self) -> list[bytes]:
        return list(self._forms_by_clue.keys() | self._escapable_by_clue.keys())

    @cached_property
    def _quick_search(self) -> BytesAhoCorasick:
        """Finds whether there is any clue. Only this kind of search uses vector instructions."""
        return BytesAhoCorasick(self._clues, MatchKind.LeftmostFirst, self._implementation)

    @cached_property
    def _full_search(self) -> BytesAhoCorasick:
        """Finds every clue, even one that overlaps another."""
        return BytesAhoCorasick(self._clues, MatchKind.Standard, self._implementation)

    @property
    def _implementation(self) -> Implementation:
        return Implementation.DFA if len(self._clues) <= _MAX_DFA_CLUES else Implementation.ContiguousNFA


# A redactor with the same secrets is made for every model call that carries a credential.
_prepare_known_secrets = lru_cache(maxsize=32)(_KnownSecrets)


def _add_to_groups(groups: tuple[_KnownSecrets, ...], secrets: Iterable[str]) -> tuple[_KnownSecrets, ...]:
    """Return groups that also hold these secrets, or the same tuple if none of them is new.

    A group's search cannot be added to, only built again. Each trial may bring a secret of its own, so a
    large group is left alone until as many new ones have come.
    """
    parts = _split_secrets(secrets)
    for group in groups:
        parts -= group.parts
    if not parts:
        return groups
    kept = list(groups)
    while kept and len(kept[-1].parts) < max(len(parts) + 1, _MIN_GROUP_SIZE):
        parts |= kept.pop().parts
    return (*kept, _prepare_known_secrets(parts))


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _look_up(clues: Iterable[bytes], texts_by_clue: Mapping[bytes, list[str]]) -> set[str]:
    return {text for clue in clues for text in texts_by_clue.get(clue, ())}


def _find_line_breaks(text: str) -> list[tuple[int, int]]:
    """Return the spans of the line breaks that may run through a secret."""
    return sorted(
        {
            line_end.span()
            for mark, pattern in _MAY_BE_WRAPPED.items()
            if mark in text
            for found in pattern.finditer(text)
            if (line_end := _WRAPPED_LINE_END.match(text, found.start()))
        }
    )


def _find_wrapped(forms: Iterable[str], text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of the forms that a line break runs through."""
    breaks = _find_line_breaks(text)
    if not breaks:
        return
    edges = [0, *(edge for span in breaks for edge in span), len(text)]
    line_starts = edges[::2]
    lines = [text[start:end] for start, end in zip(line_starts, edges[1::2], strict=True)]
    joined = "".join(lines)
    joined_starts = [0, *accumulate(map(len, lines[:-1]))]

    def to_original(position: int) -> int:
        line = bisect_right(joined_starts, position) - 1
        return line_starts[line] + position - joined_starts[line]

    for form in forms:
        if form in joined:
            for start, end in _find_occurrences(form, joined):
                yield to_original(start), to_original(end - 1) + 1


@lru_cache(maxsize=1024)
def _compile_escapes(secret: str) -> re.Pattern[str]:
    """Match the secret with each character but letters and digits written plainly or with any escape."""
    return re.compile("".join(map(_match_escaped_character, secret)))


def _match_escaped_character(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    # `%25` is the escape of `%`, so each further round of URL encoding adds a `25`.
    percent = "".join(f"%(?:25){{0,3}}{byte:02x}" for byte in character.encode(errors="surrogateescape"))
    code = ord(character)
    escapes = [percent, rf"\\{{1,8}}(?:u{code:04x}|x{code:02x})", rf"&(?:amp;)?#(?:x0*{code:x}|0*{code});"]
    if character == " ":
        escapes.append(r"\+|%(?:25){0,3}2b")
    return rf"(?:\\{{0,8}}{re.escape(character)}|(?i:{'|'.join(escapes)}))"


def _find_occurrences(form: str, text: str) -> Iterator[tuple[int, int]]:
    return (found.span() for found in re.finditer(re.escape(form), text))


def _split_secrets(secrets: Iterable[str]) -> frozenset[str]:
    return frozenset(part for secret in secrets for part in _split_secret(secret.strip()))


def _split_secret(secret: str) -> set[str]:
    """Return the secret, the secret without a scheme such as `Bearer`, and its long lines and list items."""
    pieces = (
        piece.strip() for piece in (*secret.splitlines(), *secret.split(","), *re.split(r"[,;\s]", secret))
    )
    whole = {secret, re.sub(r"(?i)^(?:bearer|basic|token) +", "", secret)}
    return {part for part in whole if len(part) >= _MIN_SECRET_LENGTH} | {
        piece for piece in pieces if len(piece) >= _MIN_PART_LENGTH or _KEY_LIKE_PART.fullmatch(piece)
    }


def _list_encodings(secret: str) -> set[str]:
    """Return the secret as it looks in URLs, HTML, JSON, hex and base64."""
    raw = secret.encode(errors="surrogateescape")
    forms = {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), raw.hex(), html.escape(secret)}
    forms.add(raw.hex().upper())
    if len(secret) >= _MIN_PART_LENGTH:
        forms |= {secret.lower(), secret.upper()}
    forms |= {repr(secret)[1:-1], secret.replace("/", "\\/")}
    # JSON text may sit inside a JSON reply, which a check's message quotes once more.
    for _ in range(3):
        forms |= {json.dumps(form, ensure_ascii=only)[1:-1] for form in forms for only in (True, False)}
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        forms.add(encode(raw).decode())
        # Inside longer base64, as in `user:secret`, the secret starts at one of three offsets.
        for body in (raw, raw[1:], raw[2:]):
            forms.add(encode(body[: len(body) // 3 * 3]).decode())
    return {form for form in forms if len(form) >= _MIN_SECRET_LENGTH}
