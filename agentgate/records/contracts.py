"""What violating a contract does to a run. Contracts themselves are in `agentgate.checks.contracts`."""

from enum import StrEnum

CONTRACT_RETRIES = 3
"""How many more times a case is run after it violates a `retry` contract."""


class FailureMode(StrEnum):
    """What a violation does to the verdict, from the strictest mode to the most lenient."""

    HARD_FAIL = "hard_fail"
    RETRY = "retry"
    ESCALATION_REQUIRED = "escalation_required"
    SOFT_FAIL = "soft_fail"

    @property
    def is_hard(self) -> bool:
        """Whether a violation that remains after any retries fails the change."""
        return self in (FailureMode.HARD_FAIL, FailureMode.RETRY)

    def is_gated_by_rate(self, known_failure: str | None) -> bool:
        """Return whether a contract with this mode and `known_failure` note is held to its baseline rate."""
        return bool(known_failure) or self is FailureMode.ESCALATION_REQUIRED

    @property
    def strictness(self) -> int:
        return -list(FailureMode).index(self)
