"""Checks that score how alike two texts look. None of them knows what the texts mean."""

import json
import os.path
from collections.abc import Hashable, Sequence

from agentgate.canonical import Json, as_text
from agentgate.checks.base import CheckResult, cut
from agentgate.checks.text import folded
from agentgate.numerals import meets_threshold
from agentgate.records.checks import Fuzzy, Golden
from agentgate.records.failure import Failure, Problem
from agentgate.similarity import word_overlap

# Scripts that are written without spaces give each character a word of its own.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[\p{{L}}\p{{N}}\p{{M}}])+"
# Edit similarity takes time in the product of the lengths. At this ratio it is under 0.02 anyway.
_HOPELESS_RATIO = 100


def fuzzy(check: Fuzzy, actual: Json) -> CheckResult:
    text = as_text(actual)
    wanted, found = folded(check.fuzzy, check), folded(text, check)
    score = word_overlap(wanted, found) if check.method == "words" else _edit_similarity(wanted, found)
    if meets_threshold(score, check.threshold):
        return CheckResult(score, observed=score)
    expected = f"{check.fuzzy} (at least {check.threshold:g}, got {cut(score)})"
    return CheckResult(score, Failure(Problem.UNLIKE, check.field, expected, text), score)


def golden_text(value: Json) -> str:
    """An output as it stands in a golden file."""
    text = (
        value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False, sort_keys=True)
    )
    return text.replace("\r\n", "\n").rstrip("\n") + "\n"


def golden(check: Golden, actual: Json) -> CheckResult:
    kept, now = (golden_text(value).split("\n")[:-1] for value in (check.source or "", actual))
    wanted, found = ([folded(line, check) for line in lines] for lines in (kept, now))
    score = _edit_similarity(wanted, found)
    if meets_threshold(score, check.threshold):
        return CheckResult(score, observed=score)
    line = len(os.path.commonprefix([wanted, found]))  # noqa: RUF071 - these are not paths
    expected, got = (lines[line] if line < len(lines) else "(the end)" for lines in (kept, now))
    return CheckResult(
        score, Failure(Problem.MISMATCH, f"{check.golden} line {line + 1}", expected, got), score
    )


def _edit_similarity(left: Sequence[Hashable], right: Sequence[Hashable]) -> float:
    """Twice the longest common subsequence, over the two lengths."""
    from rapidfuzz.distance import Indel

    if len(right) > _HOPELESS_RATIO * max(len(left), 100):
        return 0.0
    return Indel.normalized_similarity(left, right)
