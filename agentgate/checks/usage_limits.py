"""The `max_latency_ms`, `max_tokens` and `max_cost_usd` checks, which limit what one trial may use."""

import math

from agentgate.checks.base import Check
from agentgate.checks.context import CheckContext, CheckResult, GradingServices, Unobservable
from agentgate.numerals import format_number
from agentgate.records.failure import Failure, Problem
from agentgate.records.spec import NonNegative, Positive, spec


@spec
class MaxLatency(Check):
    """The agent must answer within this many milliseconds."""

    key = "max_latency_ms"
    limits_latency = True
    is_usage_limit = True
    max_latency_ms: Positive

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        latency = _require_reported(context.usage().latency_ms, "latency_ms")
        if _exceeds(latency, self.max_latency_ms):
            failure = _over_limit("latency_ms", self.max_latency_ms, math.ceil(latency))
            return CheckResult.failed(failure, latency)
        return CheckResult.passed(latency)


@spec
class MaxTokens(Check):
    """The agent may use at most this many input and output tokens together."""

    key = "max_tokens"
    is_usage_limit = True
    max_tokens: Positive

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        usage = context.usage()
        tokens = _require_reported(usage.tokens, "usage")
        if _exceeds(tokens, self.max_tokens):
            return CheckResult.failed(_over_limit("tokens", self.max_tokens, tokens), tokens)
        # A partial count can show that the limit was exceeded, but not that it was kept.
        if usage.input_tokens is None or usage.output_tokens is None:
            raise Unobservable("the agent reported only part of its `usage`, so its limit cannot be checked")
        return CheckResult.passed(tokens)


@spec
class MaxCost(Check):
    """The agent may spend at most this many US dollars."""

    key = "max_cost_usd"
    is_usage_limit = True
    max_cost_usd: NonNegative

    async def grade(self, context: CheckContext, services: GradingServices) -> CheckResult:
        cost = _require_reported(context.usage().cost_usd, "cost_usd")
        if _exceeds(cost, self.max_cost_usd):
            return CheckResult.failed(_over_limit("cost_usd", self.max_cost_usd, cost), cost)
        return CheckResult.passed(cost)


def _require_reported(used: float | None, name: str) -> float:
    if used is None:
        raise Unobservable(f"the agent did not report `{name}`, so its limit cannot be checked")
    return used


def _exceeds(used: float, limit: float) -> bool:
    """Compare with room for the rounding error of a sum."""
    return used > limit * (1 + 1e-12)


def _over_limit(subject: str, limit: float, used: float) -> Failure:
    return Failure(Problem.TOO_HIGH, subject, format_number(limit), format_number(used))
