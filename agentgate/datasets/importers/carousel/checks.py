"""Translates an AgentCarousel case's `expected` and its evaluator into our checks."""

import os
import shlex

from agentgate.canonical import Json
from agentgate.datasets.importers.base import LenientReader, build_located_list, copy_lines, locate_items
from agentgate.datasets.importers.carousel.discovery import FixtureSet
from agentgate.datasets.importers.carousel.schema import (
    CarouselAssertion,
    CarouselEvaluatorConfig,
    CarouselExpected,
    CarouselRubricItem,
    CarouselToolCall,
)
from agentgate.errors import Place, UsageError
from agentgate.files.text import LocatedValue, locate
from agentgate.record import record
from agentgate.records.field_paths import is_json_path
from agentgate.records.patterns import validate_pattern

_TOOL_ORDERS = {"strict": "exact", "subsequence": "subsequence", "unordered": "any"}
# Our thresholds must be above zero. This one is within the allowance for rounding, so any score reaches it.
_LOWEST_THRESHOLD = 1e-9
_ANY_TEXT_PATTERN = "(?s)."
_NEVER_MATCHING_PATTERN = "(?#this item was not scored)(?!)"


class _UnsatisfiableAssertion(UsageError):
    """An assertion that no answer could satisfy."""


@record
class _ItemScoring:
    """How a rubric item is scored: by a check, by the judge (if neither field is set), or not at all."""

    check: Json = None
    why_unscored: str = ""


@record
class CarouselCheckTranslator:
    """Builds the checks of one case."""

    fixture_set: FixtureSet
    reader: LenientReader
    uses_mocks: bool
    case_id: str
    raw_case: Json
    place: Place
    config: CarouselEvaluatorConfig
    evaluator: str
    effectiveness_threshold: float

    def translate(self, *, reports_tools: bool) -> list[LocatedValue]:
        """Return the checks, as written. `reports_tools` says whether the answer will have tool calls."""
        raw = self.raw_case["expected"]
        place = locate(self.raw_case, "expected", self.place)
        expected = self.reader.read(CarouselExpected, raw, place)
        checks = [
            (self._translate_assertion(assertion, assertion_place), assertion_place)
            for assertion, assertion_place in locate_items(raw, "output", place)
        ]
        if expected.tool_sequence is not None:
            checks += self._translate_tool_sequence(raw, place, reports_tools)
        rubric = self._translate_rubric(locate_items(raw, "rubric", place))
        if rubric:
            checks.append((rubric, locate(raw, "rubric", place)))
        config_place = locate(self.raw_case, "evaluator_config", self.place)
        if self.evaluator == "golden":
            checks.append((self._build_golden_check(config_place), config_place))
        elif self.evaluator == "process":
            checks.append((self._build_process_check(config_place), config_place))
        elif self.evaluator == "judge" and not rubric:
            checks.append((self._build_judge_check(config_place), config_place))
        if not checks:
            raise UsageError(
                "this case has nothing to check", place=place, hint="Add `output` or a `rubric`."
            )
        return checks

    @property
    def _threshold(self) -> float:
        return max(self.effectiveness_threshold, _LOWEST_THRESHOLD)

    def _translate_assertion(self, raw: Json, place: Place) -> Json:
        assertion = self.reader.read(CarouselAssertion, raw, place)
        kind: str = assertion.kind
        value = assertion.value
        if kind == "golden_diff":
            hint = "Use the `golden` evaluator."
            raise _UnsatisfiableAssertion("`golden_diff` never holds", place=place, hint=hint)
        if kind == "json_path":
            if assertion.field is None:
                raise _UnsatisfiableAssertion("`json_path` has no `field`", place=place, hint="Add it.")
            if value:
                kind = "contains"
            else:
                kind = "regex"
                value = _ANY_TEXT_PATTERN
        if kind == "regex":
            try:
                validate_pattern(value)
            except ValueError as error:
                raise _UnsatisfiableAssertion(str(error), place=locate(raw, "value", place)) from None
        check = {kind: value}
        if assertion.field:
            check["field"] = _translate_field(assertion.field)
        return copy_lines(raw, check, **{kind: "value"})

    def _translate_tool_sequence(
        self, expected: Json, place: Place, reports_tools: bool
    ) -> list[LocatedValue]:
        """Return one `tools` check for each `order` that the expected calls use."""
        calls_by_order: dict[str, list[Json]] = {}
        for raw, call_place in locate_items(expected, "tool_sequence", place):
            call = self.reader.read(CarouselToolCall, raw, call_place)
            name = call.tool or call.name or call.tool_name
            if name is None:
                raise UsageError("the key `tool` is missing", place=call_place, hint="Add it.")
            calls_by_order.setdefault(_TOOL_ORDERS[call.order], []).append(
                {"name": name, "args": call.args_match}
            )
        if not reports_tools:
            if not calls_by_order:
                self.reader.note("`tool_sequence: []` is not checked, since this agent has no tools to call.")
                return []
            self.reader.note(
                "This agent has no tools, so the `tool_sequence` of {} cannot hold.", self.case_id
            )
        if not calls_by_order:
            # An empty sequence means that no tool may be called.
            calls_by_order["exact"] = []
        sequence_place = locate(expected, "tool_sequence", place)
        return [
            ({"tools": {"calls": calls, "order": order}}, sequence_place)
            for order, calls in calls_by_order.items()
        ]

    def _translate_rubric(self, raw_items: list[LocatedValue]) -> Json:
        """Return a `rubric` check, or None if there are no items or the evaluator takes their place."""
        items = [self.reader.read(CarouselRubricItem, raw, place) for raw, place in raw_items]
        if not items:
            return None
        if self._evaluator_replaces(items):
            self.reader.note(
                "The evaluator of {} stands in for a rubric that would need a judge.", self.case_id
            )
            return None
        may_ask_judge = self._may_ask_judge(items)
        entries = []
        unscored_messages = []
        for item, (raw, place) in zip(items, raw_items, strict=True):
            scoring = self._choose_scoring(item, locate(raw, "auto_check", place), may_ask_judge)
            entry = {
                "id": item.id,
                "weight": item.weight,
                "critical": item.critical,
                "auto_check": scoring.check,
            }
            if scoring.why_unscored:
                unscored_messages.append(f"`{item.id}` counts as 0: {scoring.why_unscored}.")
                entry["auto_check"] = {"regex": _NEVER_MATCHING_PATTERN}
            elif scoring.check is None:
                entry["description"] = item.description.strip() or item.id
            entries.append((entry, place))
        asks_judge = any(entry["auto_check"] is None for entry, _ in entries)
        return {
            "rubric": build_located_list(entries),
            "threshold": self._threshold,
            "instructions": self.config.judge_prompt if asks_judge else "",
            "message": " ".join(unscored_messages),
        }

    def _evaluator_replaces(self, items: list[CarouselRubricItem]) -> bool:
        # A process is handed the rubric to score. A golden file says nothing about what `auto_check` tests.
        if self.evaluator == "process":
            return any(item.auto_check is None for item in items)
        if self.evaluator == "golden":
            return all(item.auto_check is None for item in items)
        return False

    def _may_ask_judge(self, items: list[CarouselRubricItem]) -> bool:
        """Mocks are meant to run without keys, so they use a judge only if they cannot pass without one.

        A rubric that passes with its judged items at 0 passes whatever the judge would say.
        """
        if not self.uses_mocks:
            return True
        judged_items = [item for item in items if item.auto_check is None]
        if any(item.critical for item in judged_items):
            return True
        total_weight = sum(item.weight for item in items) or 1
        best_score = 1 - sum(item.weight for item in judged_items) / total_weight
        return best_score == 0 or best_score < self._threshold - _LOWEST_THRESHOLD

    def _choose_scoring(self, item: CarouselRubricItem, place: Place, may_ask_judge: bool) -> _ItemScoring:
        if item.auto_check is None or self.evaluator == "judge":
            if may_ask_judge:
                return _ItemScoring()
            self.reader.note(
                "No judge is asked about the mock answers of {}: rubric items go by their `auto_check`,"
                " and count as 0 without one.",
                self.case_id,
            )
        if item.auto_check is None:
            return _ItemScoring(why_unscored="it needs a judge, and none is asked about a mock answer")
        try:
            return _ItemScoring(check=self._translate_assertion(item.auto_check, place))
        except _UnsatisfiableAssertion as error:
            self.reader.note(
                "The `auto_check` at {} is broken, so its rubric item counts as 0.", str(error.place)
            )
            return _ItemScoring(why_unscored=f"its `auto_check` is broken ({error.message})")

    def _build_judge_check(self, place: Place) -> Json:
        if not self.config.judge_prompt:
            raise UsageError("the `judge` evaluator needs a `rubric` or a `judge_prompt`", place=place)
        return {"judge": self.config.judge_prompt, "threshold": self._threshold}

    def _build_golden_check(self, place: Place) -> Json:
        if self.config.golden_path is None:
            raise UsageError("the `golden` evaluator needs `golden_path`", place=place, hint="Add it.")
        return {
            "golden": self.fixture_set.to_config_path(self.fixture_set.root / self.config.golden_path),
            "threshold": max(self.config.golden_threshold, self._threshold),
            "ignore_whitespace": self.config.golden_normalize_whitespace,
        }

    def _build_process_check(self, place: Place) -> Json:
        command = list(self.config.process_cmd)
        if not command:
            raise UsageError("the `process` evaluator needs `process_cmd`", place=place, hint="Add it.")
        root = self.fixture_set.root
        path_to_root = self.fixture_set.to_config_path(root)
        if path_to_root != ".":
            # The command runs in AgentCarousel's root. Its files are appended as paths from our own
            # folder, which is where the loader looks to see whether they have changed.
            files = [
                self.fixture_set.to_config_path(root / word)
                for word in command
                if not word.startswith("/") and os.path.isfile(root / word)  # noqa: PTH113 - accepts any text
            ]
            script = f"cd {shlex.quote(path_to_root)} && exec {shlex.join(command)}"
            command = ["/bin/sh", "-c", script, *files]
        return {
            "process": command,
            "protocol": "agentcarousel",
            "args": self.raw_case,
            "threshold": self._threshold,
        }


def _translate_field(field: str) -> str:
    """A field that is neither a JSON Pointer nor a JSONPath is a single key, even if it contains dots."""
    if field.startswith("/") or is_json_path(field):
        return field
    return "/" + field.replace("~", "~0").replace("/", "~1")
