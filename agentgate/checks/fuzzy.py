"""The `fuzzy` and `golden` checks, which score how alike two texts look, whatever they mean."""

import dataclasses
import json
import os.path
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from agentgate.canonical import Json, as_text
from agentgate.checks.base import CheckFiles, GoldenTarget, TextCheck, Threshold
from agentgate.checks.context import ABSENT, CheckResult, format_score
from agentgate.errors import Place, UsageError
from agentgate.numerals import meets_threshold
from agentgate.records.failure import Failure, Problem
from agentgate.records.slow_work import announce_slow_work
from agentgate.records.spec import Name, doc, spec
from agentgate.similarity import edit_similarity, word_overlap

# Edit similarity takes time in the product of the two lengths. This much takes a few milliseconds.
_SLOW_LENGTH_PRODUCT = 5000**2


@spec
class Fuzzy(TextCheck):
    """The output must resemble a text, by its characters or its words."""

    key = "fuzzy"
    fuzzy: Annotated[Name, doc("Text that the output must resemble. This says nothing about meaning.")]
    threshold: Threshold = 0.8
    method: Annotated[
        Literal["characters", "words"],
        doc("characters: edit similarity. words: the share of words in common."),
    ] = "characters"

    def grade_value(self, actual: Json) -> CheckResult:
        text = as_text(actual)
        if self.method == "words":
            score = word_overlap(self.normalize(self.fuzzy), self.normalize(text))
        else:
            score = _compare(self.normalize(self.fuzzy), self.normalize(text))
        if meets_threshold(score, self.threshold):
            return CheckResult(score, observed=score)
        expected = f"{self.fuzzy} (at least {self.threshold:g}, got {format_score(score)})"
        return CheckResult(score, Failure(Problem.UNLIKE, self.field, expected, text), score)

    def minimal_value(self) -> Json:
        return self.fuzzy


@spec
class Golden(TextCheck):
    """The output must match a file, line by line."""

    key = "golden"
    golden: Annotated[Name, doc("A file with the expected output; `agentgate update-golden` writes it.")]
    threshold: Annotated[Threshold, doc("The share of lines that must be the same.")] = 1
    source: Any = dataclasses.field(default=None, init=False)
    """The file's text, or None if the file has not been written yet."""

    def read_files(self, files: CheckFiles, place: Place) -> None:
        if files.exists(self.golden):
            self.set_loaded("source", files.read_text(self.golden, place))
        elif not files.goldens_may_be_missing:
            hint = "Write it with `agentgate update-golden`. Paths are relative to the config file."
            raise UsageError(f"there is no golden file `{self.golden}`", place=place, hint=hint)

    def grade_value(self, actual: Json) -> CheckResult:
        expected_lines = format_golden(self.source or "").split("\n")[:-1]
        actual_lines = format_golden(actual).split("\n")[:-1]
        expected_normalized = [self.normalize(line) for line in expected_lines]
        actual_normalized = [self.normalize(line) for line in actual_lines]
        score = _compare(expected_normalized, actual_normalized)
        if meets_threshold(score, self.threshold):
            return CheckResult(score, observed=score)
        # `commonprefix` works on any sequences, not only on paths.
        index = len(os.path.commonprefix([expected_normalized, actual_normalized]))  # noqa: RUF071
        failure = Failure(
            Problem.MISMATCH,
            f"{self.golden} line {index + 1}",
            _line_or_end(expected_lines, index),
            _line_or_end(actual_lines, index),
        )
        return CheckResult(score, failure, score)

    @property
    def reads_structure(self) -> bool:
        return True

    @property
    def golden_target(self) -> GoldenTarget:
        return GoldenTarget(self.golden, self.field, self.turn, self.state, self.file)

    @property
    def has_missing_file(self) -> bool:
        return self.source is None

    def minimal_value(self) -> Json:
        return self.source or ABSENT


def format_golden(value: Json) -> str:
    """Return an output as it is written to a golden file."""
    if not isinstance(value, str):
        value = json.dumps(value, indent=2, ensure_ascii=False, sort_keys=True)
    text: str = value
    return text.replace("\r\n", "\n").rstrip("\n") + "\n"


def _compare(expected: Sequence[str], actual: Sequence[str]) -> float:
    if len(expected) * len(actual) > _SLOW_LENGTH_PRODUCT:
        announce_slow_work()
    return edit_similarity(expected, actual)


def _line_or_end(lines: Sequence[str], index: int) -> str:
    if index < len(lines):
        return lines[index]
    return "(the end)"
