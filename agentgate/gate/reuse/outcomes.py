"""Compares a replay that played to its end with the live trial that made the tape."""

import math
from enum import Enum, auto

from agentgate.gate.pairing import CasePair, RunPairing
from agentgate.gate.reuse.tapes import list_new_violations
from agentgate.records.contracts import FailureMode
from agentgate.records.policy import Policy, SuitePolicy
from agentgate.records.reply import Usage
from agentgate.records.trial import COMPLETED_OUTCOMES, Trial

# Where latency is limited, a replay counts as slower past this factor and this many milliseconds more.
_SLOWER_FACTOR = 1.1
_SLOWER_MS = 100.0


class ReplayOutcome(Enum):
    """How a replay compares with its tape."""

    SAME = auto()
    WORSE = auto()
    BETTER = auto()
    NEEDS_LIVE = auto()
    """Something moved that only the ordinary rules can weigh, such as a score or a cost."""


class OutcomeComparer:
    """Compares the replays of one run with their tapes."""

    def __init__(self, pairing: RunPairing, *, is_merge: bool) -> None:
        assert pairing.baseline is not None
        self._is_merge = is_merge
        self._suites = {suite.name: suite for suite in pairing.run.policy.suites}
        self._old_suites = {suite.name: suite for suite in pairing.baseline.policy.suites}
        self._decided_by_one = list_contracts_decided_by_one(pairing.run.policy)

    def can_settle(self, pair: CasePair) -> bool:
        """Return whether tapes could settle the case, if its replays all came out the same."""
        if pair.previous is None or pair.previous.input_id != pair.current.input_id:
            return False
        suite = self._suites[pair.current.suite]
        old_suite = self._old_suites.get(suite.name, SuitePolicy(suite.name))
        if _list_measured(suite) != _list_measured(old_suite):
            return False
        if pair.baseline and not pair.added_checks:
            return True
        # With other checks, the baseline's counts and scores no longer describe the case.
        has_totals = suite.threshold is not None or any(_list_measured(suite))
        return not self._is_merge and not has_totals

    def compare(self, pair: CasePair, taped: Trial, replayed: Trial) -> ReplayOutcome:
        if replayed.outcome not in COMPLETED_OUTCOMES or self._needs_live_for_contracts(taped, replayed):
            return ReplayOutcome.NEEDS_LIVE
        if pair.baseline is None:
            # Its checks were edited, so it is held to the rule for new cases, which a pass satisfies.
            is_settled = replayed.passed and _uses_the_same(taped.usage, replayed.usage)
            return ReplayOutcome.SAME if is_settled else ReplayOutcome.NEEDS_LIVE
        passes = pair.passes_old_checks(replayed)
        if taped.passed and not passes:
            return ReplayOutcome.WORSE
        fails_added_check = any(failure.check in pair.added_checks for failure in replayed.failures)
        if fails_added_check or (pair.added_checks and not replayed.passed):
            return ReplayOutcome.NEEDS_LIVE
        if self._has_moved(self._suites[pair.current.suite], taped, replayed):
            return ReplayOutcome.NEEDS_LIVE
        return ReplayOutcome.SAME if passes == taped.passed else ReplayOutcome.BETTER

    def _needs_live_for_contracts(self, taped: Trial, replayed: Trial) -> bool:
        if any(result.unobserved for result in replayed.contracts):
            return True
        violated = {result.contract for result in list_new_violations(taped, replayed)}
        if self._is_merge:
            # A violation that has gone must leave the history too, or it would excuse its return.
            return bool(violated or list_new_violations(replayed, taped))
        return not violated <= self._decided_by_one

    def _has_moved(self, suite: SuitePolicy, taped: Trial, replayed: Trial) -> bool:
        if suite.graded and not math.isclose(taped.score, replayed.score):
            return True
        if suite.p95_latency_ms is not None and _is_slower(taped.usage, replayed.usage):
            return True
        return not _uses_the_same(taped.usage, replayed.usage)


def list_contracts_decided_by_one(policy: Policy) -> set[str]:
    """Return the contracts for which one new violation is all the evidence needed, replayed or live."""
    return {
        contract.name
        for contract in policy.contracts
        if contract.failure_mode in (FailureMode.HARD_FAIL, FailureMode.SOFT_FAIL)
        and not contract.is_gated_by_rate
    }


def _list_measured(suite: SuitePolicy) -> tuple[float | None, float | None, bool]:
    return suite.p95_latency_ms, suite.cost_per_call_usd, suite.graded


def _is_slower(before: Usage, now: Usage) -> bool:
    if before.latency_ms is None or now.latency_ms is None:
        return before.latency_ms != now.latency_ms
    return now.latency_ms > _SLOWER_FACTOR * before.latency_ms + _SLOWER_MS


def _uses_the_same(before: Usage, now: Usage) -> bool:
    """A cost that was computed from tokens follows the price table, so only a stated one is compared."""
    if before.tokens != now.tokens or bool(before.billed) != bool(now.billed):
        return False
    if before.billed:
        return {tokens.model for tokens in before.billed} == {tokens.model for tokens in now.billed}
    if before.cost_usd is None or now.cost_usd is None:
        return before.cost_usd == now.cost_usd
    return math.isclose(before.cost_usd, now.cost_usd)
