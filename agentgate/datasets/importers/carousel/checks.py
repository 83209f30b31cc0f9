"""What an AgentCarousel case expects, as our checks."""

import os
import shlex

from agentgate.canonical import Json
from agentgate.datasets.importers.base import LenientReader, Placed, entries, like, lined
from agentgate.datasets.importers.carousel import schema as theirs
from agentgate.datasets.importers.carousel.discovery import Tree
from agentgate.errors import Place, UsageError
from agentgate.files.text import locate
from agentgate.record import record
from agentgate.records.field_paths import is_json_path
from agentgate.records.patterns import validate_pattern

_ORDERS = {"strict": "exact", "subsequence": "subsequence", "unordered": "any"}
# Our thresholds are above zero. This one is within the rounding allowance, so any score reaches it.
_ANY_SCORE = 1e-9


class _NeverHolds(UsageError):
    """An assertion that no answer could satisfy."""


@record
class Expectations:
    """Of one case."""

    tree: Tree
    reader: LenientReader
    mock: bool
    id: str
    raw: Json
    place: Place
    config: theirs.EvaluatorConfig
    evaluator: str
    threshold: float

    def checks(self, *, reports_tools: bool) -> list[Placed]:
        raw, place = self.raw["expected"], locate(self.raw, "expected", self.place)
        expected = self.reader.read(theirs.Expected, raw, place)
        checks = [(self._assertion(item, at), at) for item, at in entries(raw, "output", place)]
        if expected.tool_sequence is not None:
            checks += self._tools(raw, place, reports_tools)
        if rubric := self._rubric(entries(raw, "rubric", place)):
            checks.append((rubric, locate(raw, "rubric", place)))
        at = locate(self.raw, "evaluator_config", self.place)
        if self.evaluator == "golden":
            checks.append((self._golden(at), at))
        elif self.evaluator == "process":
            checks.append((self._process(at), at))
        elif self.evaluator == "judge" and not rubric:
            if not self.config.judge_prompt:
                raise UsageError("the `judge` evaluator needs a `rubric` or a `judge_prompt`", place=at)
            checks.append(({"judge": self.config.judge_prompt, "threshold": self._mark}, at))
        if not checks:
            raise UsageError(
                "this case has nothing to check", place=place, hint="Add `output` or a `rubric`."
            )
        return checks

    @property
    def _mark(self) -> float:
        return max(self.threshold, _ANY_SCORE)

    def _assertion(self, raw: Json, place: Place) -> Json:
        rule = self.reader.read(theirs.Assertion, raw, place)
        kind, value = str(rule.kind), rule.value
        if kind == "golden_diff":
            raise _NeverHolds("`golden_diff` never holds", place=place, hint="Use the `golden` evaluator.")
        if kind == "json_path":
            if rule.field is None:
                raise _NeverHolds("`json_path` has no `field`", place=place, hint="Add it.")
            kind, value = ("contains", value) if value else ("regex", "(?s).")
        if kind == "regex":
            try:
                validate_pattern(value)
            except ValueError as error:
                raise _NeverHolds(str(error), place=locate(raw, "value", place)) from None
        field = {"field": _field(rule.field)} if rule.field else {}
        return like(raw, {kind: value, **field}, **{kind: "value"})

    def _tools(self, expected: Json, around: Place, reported: bool) -> list[Placed]:
        place = locate(expected, "tool_sequence", around)
        groups: dict[str, list[Json]] = {}
        for raw, at in entries(expected, "tool_sequence", around):
            call = self.reader.read(theirs.ToolCall, raw, at)
            if (name := call.tool or call.name or call.tool_name) is None:
                raise UsageError("the key `tool` is missing", place=at, hint="Add it.")
            groups.setdefault(_ORDERS[call.order], []).append({"name": name, "args": call.args_match})
        if not reported:
            if not groups:
                self.reader.note("`tool_sequence: []` is not checked, since this agent has no tools to call.")
                return []
            self.reader.note("This agent has no tools, so the `tool_sequence` of {} cannot hold.", self.id)
        groups = groups or {"exact": []}
        return [({"tools": {"calls": calls, "order": order}}, place) for order, calls in groups.items()]

    def _rubric(self, written: list[Placed]) -> Json:
        items = [self.reader.read(theirs.RubricItem, raw, at) for raw, at in written]
        if not items:
            return None
        unchecked = [item for item in items if item.auto_check is None]
        # A process is handed the rubric to score. A golden file says nothing about what `auto_check` tests.
        if unchecked and (self.evaluator == "process" or (self.evaluator == "golden" and unchecked == items)):
            self.reader.note("The evaluator of {} stands in for a rubric that would need a judge.", self.id)
            return None
        # Mocks are meant to run without keys. A rubric that holds with these items at 0 holds with any score.
        within_reach = 1 - sum(item.weight for item in unchecked) / (sum(item.weight for item in items) or 1)
        judged = not self.mock or within_reach < self._mark - _ANY_SCORE or not within_reach
        judged = judged or any(item.critical for item in unchecked)
        ours, unscored = [], []
        for item, (raw, at) in zip(items, written, strict=True):
            check, why = self._auto_check(item, locate(raw, "auto_check", at), judged)
            if why:
                unscored.append(f"`{item.id}` counts as 0: {why}.")
                check = {"regex": "(?#this item was not scored)(?!)"}
            entry = {"id": item.id, "weight": item.weight, "critical": item.critical, "auto_check": check}
            description = item.description.strip() or item.id
            ours.append((entry if check else entry | {"description": description}, at))
        asks = any(entry["auto_check"] is None for entry, _ in ours)
        return {
            "rubric": lined(ours),
            "threshold": self._mark,
            "instructions": self.config.judge_prompt if asks else "",
            "message": " ".join(unscored),
        }

    def _auto_check(self, item: theirs.RubricItem, place: Place, judged: bool) -> tuple[Json, str]:
        """The item's check, None for the judge; or why nothing can score it."""
        if judged and (item.auto_check is None or self.evaluator == "judge"):
            return None, ""
        if self.evaluator == "judge" or item.auto_check is None:
            self.reader.note(
                "No judge is asked about the mock answers of {}: rubric items go by their `auto_check`,"
                " and count as 0 without one.",
                self.id,
            )
        if item.auto_check is None:
            return None, "it needs a judge, and none is asked about a mock answer"
        try:
            return self._assertion(item.auto_check, place), ""
        except _NeverHolds as error:
            self.reader.note(
                "The `auto_check` at {} is broken, so its rubric item counts as 0.", str(error.place)
            )
            return None, f"its `auto_check` is broken ({error.message})"

    def _golden(self, place: Place) -> Json:
        if self.config.golden_path is None:
            raise UsageError("the `golden` evaluator needs `golden_path`", place=place, hint="Add it.")
        return {
            "golden": self.tree.ours(self.tree.root / self.config.golden_path),
            "threshold": max(self.config.golden_threshold, self._mark),
            "ignore_whitespace": self.config.golden_normalize_whitespace,
        }

    def _process(self, place: Place) -> Json:
        tree, command = self.tree, list(self.config.process_cmd)
        if not command:
            raise UsageError("the `process` evaluator needs `process_cmd`", place=place, hint="Add it.")
        if (root := tree.ours(tree.root)) != ".":
            # Its files are named again from our folder, where the loader looks to see whether they changed.
            files = [
                tree.ours(tree.root / word)
                for word in command
                if not word.startswith("/") and os.path.isfile(tree.root / word)  # noqa: PTH113 - any text
            ]
            command = ["/bin/sh", "-c", f"cd {shlex.quote(root)} && exec {shlex.join(command)}", *files]
        return {"process": command, "protocol": "agentcarousel", "args": self.raw, "threshold": self._mark}


def _field(field: str) -> str:
    """Other than a pointer or a JSONPath, a field is one key, whatever dots it holds."""
    if field.startswith("/") or is_json_path(field):
        return field
    return "/" + field.replace("~", "~0").replace("/", "~1")
