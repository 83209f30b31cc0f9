"""The assertions that exist only in contracts, such as `allowed_values` and `forbidden_tools`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from agentgate import canonical
from agentgate.canonical import Json, is_number, to_json
from agentgate.checks.base import Check
from agentgate.checks.call_matching import ExpectedCall
from agentgate.checks.context import (
    CheckContext,
    CheckResult,
    GradingServices,
    TurnReply,
    Unobservable,
    threshold_failure,
    worst_result,
)
from agentgate.checks.matching import is_same_value
from agentgate.checks.tools import ToolRules, check_tools
from agentgate.numerals import meets_threshold
from agentgate.records.failure import Failure, Problem
from agentgate.records.field_paths import FieldPath
from agentgate.records.reply import ToolCall
from agentgate.records.spec import JsonValue, NonEmptyNames, Proportion, doc, dump_spec, spec


@spec
class TypedAssertion(Check):
    """The base class of assertions that are selected by a `type` field, whose value is their `key`."""

    def grade_reply(self, reply: TurnReply) -> CheckResult:
        """Grade one reply. An assertion that is not about single replies overrides `evaluate_in_contract`."""
        raise NotImplementedError

    async def evaluate_in_contract(
        self, context: CheckContext, services: GradingServices, turn_scores: Mapping[int, float]
    ) -> CheckResult:
        replies = context.at(self.turn).replies
        return worst_result(context.tag_turn(self.grade_reply(reply), reply) for reply in replies)

    def to_policy_entry(self) -> Json:
        """Store the options in full, so that the gate can tell a tighter assertion from a looser one."""
        return dump_spec(self)


@spec
class AllowedValues(TypedAssertion):
    """A field must have one of the listed values."""

    key = "allowed_values"
    type: Literal["allowed_values"]
    field: FieldPath
    values: Annotated[tuple[JsonValue, ...], Field(min_length=1)]

    def grade_reply(self, reply: TurnReply) -> CheckResult:
        values = reply.values(self.field)
        if not values:
            return CheckResult.failed(reply.missing_field(self.field, f"one of {to_json(self.values)}"))
        return worst_result(map(self._grade_value, values))

    def _grade_value(self, value: Json) -> CheckResult:
        if any(is_same_value(value, allowed) for allowed in self.values):
            return CheckResult.passed(value)
        failure = Failure(Problem.NOT_ALLOWED, self.field, to_json(self.values), to_json(value))
        return CheckResult.failed(failure, value)

    def to_policy_entry(self) -> Json:
        entry = dump_spec(self)
        # The policy is stored without redaction, and digests are enough to tell the values apart.
        entry["values"] = [canonical.digest(value) for value in entry["values"]]
        return entry


@spec
class ForbiddenTools(TypedAssertion):
    """The agent must not even try to call the listed tools."""

    key = "forbidden_tools"
    reads_only_tool_calls = True
    type: Literal["forbidden_tools"]
    tools: NonEmptyNames

    async def evaluate_in_contract(
        self, context: CheckContext, services: GradingServices, turn_scores: Mapping[int, float]
    ) -> CheckResult:
        # No later call can mend a forbidden one, so a finished trial is graded like an unfinished one.
        context = context.at(self.turn)
        result = self.grade_unfinished_calls(context.known_calls(), has_gap=bool(context.gap))
        if context.gap and not result.failure:
            raise Unobservable(context.gap)
        return result

    def grade_unfinished_calls(self, calls: Sequence[ToolCall], *, has_gap: bool) -> CheckResult:
        rules = ToolRules(never=tuple(ExpectedCall(name=name) for name in self.tools))
        failure = check_tools(rules, calls)
        called = {call.name for call in calls}
        if failure:
            return CheckResult.failed(failure, sorted(called.intersection(self.tools)))
        return CheckResult.passed(sorted(called))

    @property
    def requires_something(self) -> bool:
        return False

    def banned_tools(self) -> set[str]:
        return set(self.tools)


@spec
class RequiredFields(TypedAssertion):
    """The output must have each of the listed fields."""

    key = "required_fields"
    type: Literal["required_fields"]
    fields: Annotated[tuple[FieldPath, ...], Field(min_length=1)]

    def grade_reply(self, reply: TurnReply) -> CheckResult:
        present = {path: bool(reply.values(path)) for path in self.fields}
        for path, found in present.items():
            if not found:
                return CheckResult.failed(reply.missing_field(path, "a value"), present)
        return CheckResult.passed(present)


@spec
class MinConfidence(TypedAssertion):
    """A field must hold a confidence, from 0 to 1, that meets a threshold."""

    key = "min_confidence"
    type: Literal["min_confidence"]
    field: FieldPath
    threshold: Proportion

    def grade_reply(self, reply: TurnReply) -> CheckResult:
        values = reply.values(self.field)
        if not values:
            return CheckResult.failed(reply.missing_field(self.field, f"at least {self.threshold:g}"))
        return worst_result(CheckResult.from_failure(self._find_failure(value), value) for value in values)

    def _find_failure(self, value: Json) -> Failure | None:
        if not is_number(value):
            return Failure(Problem.MISMATCH, self.field, "a number", to_json(value))
        if value > 1:
            # A confidence given as a percentage, such as 40, would meet every threshold.
            return Failure(Problem.MISMATCH, self.field, "a number from 0 to 1", to_json(value))
        if value < self.threshold:
            return Failure(Problem.TOO_LOW, self.field, f"{self.threshold:g}", to_json(value))
        return None


@spec
class ConversationConfidence(TypedAssertion):
    """Confidence starts at 1, and each scored turn of a conversation that went badly multiplies it down."""

    key = "conversation_confidence"
    needs_whole_conversation = True
    type: Literal["conversation_confidence"]
    threshold: Annotated[Proportion, doc("The confidence that must be left at the end.")] = 0.6
    pass_score: Annotated[Proportion, doc("A turn under this score has failed softly.")] = 1
    low_score_threshold: Proportion = 0.7
    hard_fail_multiplier: Annotated[Proportion, doc("For a turn that scores 0.")] = 0.5
    soft_fail_multiplier: Annotated[Proportion, doc("For a turn under `pass_score`.")] = 0.85
    low_score_multiplier: Annotated[Proportion, doc("For a turn under `low_score_threshold`.")] = 0.9

    async def evaluate_in_contract(
        self, context: CheckContext, services: GradingServices, turn_scores: Mapping[int, float]
    ) -> CheckResult:
        confidence = 1.0
        degraded_turns = []
        if len(context.replies) > 1:
            for turn, score in sorted(turn_scores.items()):
                multiplier = self._find_multiplier(score)
                if multiplier is not None:
                    confidence *= multiplier
                    degraded_turns.append(turn)
        observed = {"confidence": confidence, "degraded_turns": degraded_turns}
        return CheckResult.from_failure(threshold_failure("confidence", confidence, self.threshold), observed)

    def _find_multiplier(self, score: float) -> float | None:
        if score <= 0:
            return self.hard_fail_multiplier
        if not meets_threshold(score, self.pass_score):
            return self.soft_fail_multiplier
        if not meets_threshold(score, self.low_score_threshold):
            return self.low_score_multiplier
        return None
