"""Reduces texts that a person reads as the same to one spelling."""

import html
import re
import unicodedata
from collections.abc import Callable

from agentgate.canonical import Json

_INVISIBLE = re.compile(
    "[\u00ad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufe00-\ufe0f\ufeff]"
)
# Full NFKC would also make "10²" equal "102", so it is applied only to the micro sign, ligatures, and
# full-width and styled letters.
_OTHER_FORMS = re.compile("[\u00b5\u2026\ufb00-\ufb06\uff01-\uff9f\U0001d400-\U0001d7ff]+")
_PLAIN_BY_PATTERN = {
    re.compile("[\u2018-\u201b\u2032\u02bc\u00b4]"): "'",
    re.compile("[\u201c-\u201f\u2033\u00ab\u00bb]"): '"',
    re.compile("[\u2010-\u2015\u2212\ufe58\ufe63]"): "-",
    re.compile("[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]"): " ",
}
_MARKUP_CHARACTER = re.compile(r"[*_~`&<\n]")
_LINE_BREAK = re.compile(r"(?<=\S)[ \t]{0,8}(?:\r?\n|<br ?/?>\n?)[ \t]{0,8}(?=\S)")
# A star between digits multiplies, and an underscore inside a word is part of a name.
_EMPHASIS = re.compile(
    r"(\*\*|~~|`|(?<!\d)\*|(?<!\w)__?)(?=\S)([^*_~`\n]{1,500})(?<=\S)\1|</?(?:b|i|em|strong)>"
)
_ENTITY = re.compile(r"&#?\w{1,32};")


def render_markup(text: str) -> str:
    """Return a text as it is shown: without emphasis, HTML entities and breaks inside a paragraph."""
    if not _MARKUP_CHARACTER.search(text):
        return text
    text = _LINE_BREAK.sub(" ", text)
    # The second pass removes emphasis that stood around other emphasis.
    text = _EMPHASIS.sub(r"\2", _EMPHASIS.sub(r"\2", text))
    return _ENTITY.sub(lambda found: html.unescape(found[0]), text)


def compose_accents(text: str) -> str:
    """Return a text in which each accent has one encoding."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text)


def fold_text(text: str) -> str:
    """Return a text with plain quotes, dashes, spaces and line ends, and without invisible characters."""
    text = text.replace("\r\n", "\n")
    if text.isascii():
        return text
    text = _OTHER_FORMS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), _INVISIBLE.sub("", text))
    for pattern, plain in _PLAIN_BY_PATTERN.items():
        text = pattern.sub(plain, text)
    return compose_accents(text)


def choose_fold(wanted: str) -> Callable[[str], str]:
    """Return how to fold texts in a search for `wanted`. One for a lone "—" is about that very character."""
    return fold_text if any(map(str.isalnum, wanted)) else compose_accents


def fold_value(value: Json, fold: Callable[[str], str] = fold_text) -> Json:
    """Apply `fold` to every text in a JSON value. Keys are names, so only their accents are composed."""
    if isinstance(value, str):
        return fold(value)
    if isinstance(value, list):
        return [fold_value(item, fold) for item in value]
    if isinstance(value, dict):
        return {compose_accents(key): fold_value(item, fold) for key, item in value.items()}
    return value
