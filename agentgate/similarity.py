"""Scores from 0 to 1 for how alike two texts look. They say nothing about what the texts mean."""

import functools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

# In scripts that are written without spaces, each character counts as a word.
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[{_UNSPACED_SCRIPTS}]|(?:(?![{_UNSPACED_SCRIPTS}])[\p{{L}}\p{{N}}\p{{M}}])+"
# Edit similarity takes time in the product of the two lengths. Beyond this ratio it is under 0.02 anyway.
_MAX_LENGTH_RATIO = 100


def word_overlap(left: str, right: str) -> float:
    """Return the Jaccard index of the two sets of words. Texts without words are alike only if equal."""
    left_words = set(_word_pattern().findall(left.lower()))
    right_words = set(_word_pattern().findall(right.lower()))
    if not left_words and not right_words:
        return float(left.strip() == right.strip())
    return len(left_words & right_words) / len(left_words | right_words)


def edit_similarity(expected: Sequence[Hashable], actual: Sequence[Hashable]) -> float:
    """Return twice the length of the longest common subsequence, divided by the sum of the two lengths."""
    from rapidfuzz.distance import Indel

    if len(actual) > _MAX_LENGTH_RATIO * max(len(expected), 100):
        return 0.0
    return Indel.normalized_similarity(expected, actual)


@functools.cache
def _word_pattern() -> "regex.Pattern[str]":
    # Imported late, because `regex` is slow to import and most runs never need it.
    import regex

    return regex.compile(_WORD)
