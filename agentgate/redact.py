"""Removes secrets from text: known values, their usual encodings, and anything shaped like a common key."""

import base64
import html
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from urllib.parse import quote, quote_plus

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
_WORD = re.compile(r"[A-Za-z0-9]+")

_KEY_PREFIXES = (
    r"sk-[\w-]{16,}",  # OpenAI, Anthropic, OpenRouter
    r"[sr]k_(?:live|test)_\w{16,}",  # Stripe
    r"gsk_\w{20,}",  # Groq
    r"AIza[\w-]{30,}",  # Google
    r"gh[pousr]_\w{16,}",
    r"github_pat_\w{20,}",
    r"glpat-[\w-]{16,}",
    r"hf_[A-Za-z0-9]{30,}",
    r"xox[abeprs]-[\w-]{10,}",  # Slack
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",  # a JSON web token
)
# A key starts a word, or follows an escape that ends in a letter or digit: \n, %20 or a terminal's colour.
_KEY_START = r"(?<![\w-])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2})|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)"
# Each alternative has one group, which is the part to mask.
_SHAPES = (
    rf"(?:{_KEY_START})({'|'.join(_KEY_PREFIXES)})"
    r"|(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]{0,20}PRIVATE KEY-----|\Z))"
    r"|[Bb]earer (?=[a-z.-]{0,31}[0-9A-Z_]|[a-z.-]{32})([\w.~+/=-]{16,})"
    r"|[?&](?i:key|api[_-]?key|(?:access_)?token|sig|signature|secret|password)=([^&\s\"'`\[\\]{6,})"
    r"|; ?(?i:password|pwd|(?:account|sharedaccess)key)=([^;\s\"'`\[\\]{6,})"
    r"|://[^/\s:@\"]{0,100}:([^/\s@\[\"?]{1,200})(?=@)"
)
# Each starts with a plain character, which lets the regex engine skip quickly over text that holds no key.
_MAY_HOLD_A_SHAPE = re.compile(
    r"sk-|k_|AIza|gh._|pat[_-]|hf_|xox|A[KS]IA|eyJ|-----B|earer |\?\w|&\w|://|;.\w+="
)


class Redactor:
    """Call it with a text to get that text with every secret replaced by `MASK`."""

    learned = 0
    """A counter that grows when secrets are added. Text redacted before that may need redacting again."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        parts = {part for secret in secrets for part in _split_secret(secret.strip())}
        self._known = {form for part in parts for form in _list_encodings(part)}
        # An escaped secret is only looked for in a text that holds its longest word, which is never escaped.
        self._escapable = {
            part: max(_WORD.findall(part), key=len, default="")
            for part in parts
            if not _WORD.fullmatch(part) and len(part) <= _MAX_ESCAPABLE_LENGTH
        }

    def with_secrets(self, secrets: Iterable[str]) -> "Redactor":
        """Return a new redactor that also knows these secrets."""
        combined = Redactor(secrets)
        combined._known |= self._known
        combined._escapable |= self._escapable
        return combined

    def add_secrets(self, secrets: Iterable[str]) -> None:
        """Redact these too from now on, for everyone who holds this redactor."""
        more = Redactor(secrets)
        self.learned += len(more._known - self._known)
        # New objects, because another thread may be reading the old ones.
        self._known = self._known | more._known
        self._escapable = self._escapable | more._escapable

    def __call__(self, text: str) -> str:
        spans = self.spans(text)
        if not spans:
            return text
        edges = [0, *(edge for span in spans for edge in span), len(text)]
        return MASK.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Return the spans of all secrets, in order and without overlaps."""
        # All are found in the original text: masking one first could break up another that overlaps it.
        spans = self.known_spans(text)
        if _MAY_HOLD_A_SHAPE.search(text):
            spans += (found.span(found.lastindex or 0) for found in re.finditer(_SHAPES, text, re.ASCII))
        merged: list[tuple[int, int]] = []
        for start, end in sorted(spans):
            if merged and start < merged[-1][1]:
                merged[-1] = merged[-1][0], max(merged[-1][1], end)
            else:
                merged.append((start, end))
        return merged

    def known_spans(self, text: str) -> list[tuple[int, int]]:
        """Return the spans of known values. Unlike key shapes, a later reader could not find these."""
        if not self._known:
            return []
        spans = {span for form in self._known if form in text for span in _find_occurrences(form, text)}
        if "%" in text or "\\" in text or "&" in text:
            for secret, word in self._escapable.items():
                if word in text:
                    spans.update(found.span() for found in _compile_escapes(secret).finditer(text))
        if "\n" in text or "\\" in text:
            spans.update(_find_wrapped(self._known, text))
        return sorted(spans)


def _find_wrapped(forms: Iterable[str], text: str) -> Iterator[tuple[int, int]]:
    """Yield the spans of the forms that a line break runs through."""
    breaks = sorted(
        {
            line_end.span()
            for mark, pattern in _MAY_BE_WRAPPED.items()
            if mark in text
            for found in pattern.finditer(text)
            if (line_end := _WRAPPED_LINE_END.match(text, found.start()))
        }
    )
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
