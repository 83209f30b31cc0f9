"""Removes secrets from text: known values, their usual encodings, and anything shaped like a common key."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

MASK = "[masked]"

# Shorter values are ordinary words and numbers, and redacting them would garble every report.
_MIN_SECRET_LENGTH = 6
# A part of a secret, such as one line of it or one key of a list, is redacted by itself if it is this long.
_MIN_PART_LENGTH = 20

_SECRET_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|AUTHORIZATION"
    r"|(?<![A-Z])(?:KEYS|SECRETS|CREDENTIALS|PASS|PAT|AUTH|DSN|BEARER)|_PWD)(?![A-Z])"
)
# Variables with these names only describe a secret, or count a model's tokens.
_SETTING_NAME = re.compile(
    r"(?:^|_)(?:MAX|MIN|NUM)_TOKEN|_(?:FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|TYPE|MODE|METHOD|PROVIDER|ENABLED"
    r"|LIMIT|BUDGET|COUNT|LENGTH|SIZE|RATE|THRESHOLD|TTL|TIMEOUT|SECONDS)$"
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")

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
    r"|://[^/\s:@\"]{0,100}:([^/\s@\[\"?]{1,200})(?=@)"
)
# Each starts with a plain character, which lets the regex engine skip quickly over text that holds no key.
_MAY_HOLD_A_SHAPE = re.compile(r"sk-|k_|AIza|gh._|pat[_-]|hf_|xox|A[KS]IA|eyJ|-----B|earer |\?\w|&\w|://")


class Redactor:
    """Call it with a text to get that text with every secret replaced by `MASK`."""

    learned = 0
    """A counter that grows when secrets are added. Text redacted before that may need redacting again."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._known = {
            form
            for secret in secrets
            for part in _split_secret(secret.strip())
            for form in _list_encodings(part)
        }

    def with_secrets(self, secrets: Iterable[str]) -> "Redactor":
        """Return a new redactor that also knows these secrets."""
        combined = Redactor(secrets)
        combined._known |= self._known
        return combined

    def add_secrets(self, secrets: Iterable[str]) -> None:
        """Redact these too from now on, for everyone who holds this redactor."""
        more = Redactor(secrets)._known - self._known
        self._known |= more
        self.learned += len(more)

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
        return sorted(
            [span for form in self._known if form in text for span in _find_occurrences(form, text)]
        )


def find_secrets(environment: Mapping[str, str]) -> list[str]:
    """Return the values of variables that are named like secrets, and the passwords inside URLs."""
    named = [
        value
        for name, value in environment.items()
        if _SECRET_NAME.search(name.upper()) and not _SETTING_NAME.search(name.upper())
    ]
    passwords = [password for value in environment.values() for password in _URL_PASSWORD.findall(value)]
    return [*named, *passwords, *map(unquote, passwords)]


def _find_occurrences(form: str, text: str) -> Iterator[tuple[int, int]]:
    return (found.span() for found in re.finditer(re.escape(form), text))


def _split_secret(secret: str) -> set[str]:
    """Return the secret, the secret without a scheme such as `Bearer`, and its long lines and list items."""
    pieces = (piece.strip() for piece in (*secret.splitlines(), *secret.split(",")))
    whole = {secret, re.sub(r"(?i)^(?:bearer|basic|token) +", "", secret)}
    return {part for part in whole if len(part) >= _MIN_SECRET_LENGTH} | {
        piece for piece in pieces if len(piece) >= _MIN_PART_LENGTH
    }


def _list_encodings(secret: str) -> set[str]:
    """Return the secret as it looks in URLs, HTML, JSON, hex and base64."""
    raw = secret.encode(errors="surrogateescape")
    forms = {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), raw.hex(), html.escape(secret)}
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
