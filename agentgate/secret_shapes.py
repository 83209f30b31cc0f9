"""Finds text that is shaped like a secret, such as a provider's key, a bearer token or a URL's password.

A search for the few bytes that each shape begins with, its *clues*, says where the patterns need to run.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from ahocorasick_rs import BytesAhoCorasick, MatchKind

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
_QUERY_NAME = r"(?i:key|api[_-]?key|(?:access_)?token|sig|signature|secret|password)="
_SETTING_NAME = r" ?(?i:password|pwd|(?:account|sharedaccess)key)="
# Every shape begins with one of these clues, or with one of the labels below.
_SHAPE_CLUES = (
    b"sk-", b"sk_live_", b"sk_test_", b"rk_live_", b"rk_test_", b"gsk_", b"AIza", b"ghp_", b"gho_", b"ghu_",
    b"ghs_", b"ghr_", b"github_pat_", b"glpat-", b"hf_", b"xox", b"AKIA", b"ASIA", b"eyJ", b"-----BEGIN ",
    b"Bearer ", b"bearer ", b"://",
)  # fmt: skip
_LONGEST_SHAPE_CLUE = max(map(len, _SHAPE_CLUES))
_SHAPE_SEARCH = BytesAhoCorasick(_SHAPE_CLUES, MatchKind.LeftmostFirst)
_LABELS = {b"?": _QUERY_NAME, b"&": _QUERY_NAME, b";": _SETTING_NAME}
_MAX_UTF8_BYTES = 4


def _write_shapes(key: str, units_per_character: int) -> str:
    """Return the pattern of all shapes. Each alternative has one group, which is the part to mask."""
    user_length = 100 * units_per_character
    password_length = 200 * units_per_character
    return (
        rf"{key}"
        r"|(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]{0,20}PRIVATE KEY-----|\Z))"
        r"|[Bb]earer (?=[a-z.-]{0,31}[0-9A-Z_]|[a-z.-]{32})([\w.~+/=-]{16,})"
        rf"|[?&]{_QUERY_NAME}([^&\s\"'`\[\\]{{6,}})"
        rf"|;{_SETTING_NAME}([^;\s\"'`\[\\]{{6,}})"
        rf"|://[^/\s:@\"]{{0,{user_length}}}:([^/\s@\[\"?]{{1,{password_length}}})(?=@)"
    )


def _start_within_clue(pattern: str) -> str:
    """Let a match start anywhere in a clue, since the search skips a clue that overlaps the one before."""
    return rf"(?s:.{{0,{_LONGEST_SHAPE_CLUE - 1}}}?)(?:{pattern})"


@cache
def _compile_shapes() -> re.Pattern[str]:
    key = rf"(?:{_KEY_START})({'|'.join(_KEY_PREFIXES)})"
    return re.compile(_start_within_clue(_write_shapes(key, 1)), re.ASCII)


@cache
def compile_packed_shapes() -> re.Pattern[bytes]:
    """Match the shapes in MessagePack, where any byte may stand before a text, and lengths are in bytes."""
    # A web token's start is enough. Looking for its dots from every clue of one word would be quadratic.
    key = "|".join((r"eyJ[\w-]{8}", *_KEY_PREFIXES))
    return re.compile(_start_within_clue(_write_shapes(key, _MAX_UTF8_BYTES)).encode())


@cache
def _compile_label(mark: bytes) -> re.Pattern[bytes]:
    return re.compile(re.escape(mark) + _LABELS[mark].encode())


def find_shape_clues(data: bytes) -> list[int]:
    """Return, in order, the offsets at or shortly after which a shape may begin."""
    matches = _SHAPE_SEARCH.find_matches_as_indexes(data)
    starts = [start for _, start, _ in matches] if matches else []
    if ord("=") in data:
        for mark in _LABELS:
            if mark in data:
                starts += (found.start() for found in _compile_label(mark).finditer(data))
        starts.sort()
    return starts


def find_shapes(text: str, data: bytes, clues: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Yield the spans to mask in a text, given the offsets of the clues in its encoding."""
    shapes = _compile_shapes()
    offset = position = matched_to = 0
    for clue in clues:
        position += len(data[offset:clue].decode(errors="surrogatepass"))
        offset = clue
        while matched_to < position + _LONGEST_SHAPE_CLUE:
            found = shapes.match(text, max(position, matched_to))
            if not found:
                break
            matched_to = found.end()
            yield found.span(found.lastindex or 0)
