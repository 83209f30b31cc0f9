"""Turns an agent's responses into a `Trial`, by applying a case's checks and the project's contracts.

Checks see the agent's real text. The trial that is stored holds only redacted and truncated text.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING

from agentgate import canonical
from agentgate.agents.base import (
    AgentError,
    AgentResponse,
    Crash,
    MixedTrials,
    Outage,
    ReplayMismatch,
    list_current_replies,
)
from agentgate.checks.base import Check, case_checks
from agentgate.checks.context import CheckContext, CheckResult, TurnReply, Unobservable
from agentgate.checks.contracts import (
    Contract,
    evaluate_contract,
    find_violations_before_crash,
    grade_calls_so_far,
)
from agentgate.checks.judging.client import JudgeContext, TrialServices
from agentgate.checks.judging.panel import JudgeOutage
from agentgate.checks.non_answers import describe_non_answer
from agentgate.config.settings import Config
from agentgate.records.case import Case, CaseKey
from agentgate.records.environment import EndState
from agentgate.records.failure import Failure
from agentgate.records.reply import Reply, Usage, total_usage, with_token_counts
from agentgate.records.trial import BASE_ROLES, ContractResult, Outcome, Trial, TrialRole
from agentgate.runner.grading_resources import GradingResources
from agentgate.runner.latency_guard import LatencyGuard
from agentgate.runner.pricing import Pricing, merge_billed_calls
from agentgate.runner.sanitizer import Sanitizer

if TYPE_CHECKING:
    from agentgate.runner.environments import Environments


@dataclass(slots=True)
class _TrialResults:
    """The results of one trial's checks by their digests, and why any check has none."""

    results: dict[str, CheckResult] = field(default_factory=dict)
    unobserved: str = ""
    outage: JudgeOutage | None = None
    non_answer: str = ""
    """Why a reply that broke no check is no answer, and so counts as a crash."""

    @property
    def error(self) -> str:
        if self.unobserved or not self.outage:
            return self.unobserved or self.non_answer
        return f"{self.outage}. {self.outage.hint}".strip()

    @property
    def outcome(self) -> Outcome:
        if self.unobserved:
            return Outcome.INCOMPLETE
        if self.outage:
            return Outcome.OUTAGE
        if any(result.failure for result in self.results.values()):
            return Outcome.FAILED
        if self.non_answer:
            return Outcome.CRASHED
        return Outcome.PASSED

    @property
    def score(self) -> float:
        if self.non_answer:
            return 0.0
        if not self.results:
            return 1.0
        return sum(result.score for result in self.results.values()) / len(self.results)


class Grader:
    """Builds the trials of one version of a project. `watch` is shown each trial's unredacted replies."""

    def __init__(
        self,
        config: Config,
        resources: GradingResources,
        pricing: Pricing,
        sanitizer: Sanitizer,
        watch: Callable[[CheckContext], None] | None,
        environments: "Environments | None" = None,
    ) -> None:
        self.environments = environments
        """This version's, in which the commands of its checks are run."""
        self._contracts = config.contracts
        self._mean_scored_suites = {suite.name for suite in config.suites if suite.score == "mean"}
        self._resources = resources
        self._pricing = pricing
        self._sanitizer = sanitizer
        self._watch = watch
        self.simulator = resources.simulator
        limits_latency = resources.limits_latency or any(
            suite.limits.p95_latency_ms for suite in config.suites
        )
        self.latency_guard = LatencyGuard() if limits_latency else None
        self.new_checks: dict[CaseKey, set[str]] = {}
        """The checks that the baseline never ran. Failing one says nothing about those that it did run."""

    def contracts_for(self, case: Case, role: TrialRole) -> list[Contract]:
        """Return the contracts that apply. On the base commit, those are the ones whose rate is compared."""
        contracts = [contract for contract in self._contracts if contract.covers(case.suite)]
        if role in BASE_ROLES:
            return [found for found in contracts if found.failure_mode.is_gated_by_rate(found.known_failure)]
        return contracts

    async def grade(
        self,
        case: Case,
        role: TrialRole,
        responses: Sequence[AgentResponse],
        *,
        uncached: bool,
        repeat: bool,
        taped: Trial | None = None,
        end_state: EndState | None = None,
    ) -> tuple[Trial, JudgeOutage | None]:
        """Return the trial, and the judge's outage if one left it without a result.

        A replay gives the trial that was `taped`, whose judges are not asked the same question again.
        """
        if self.latency_guard:
            await self.latency_guard.wait_if_large(responses)
        responses = _apply_late_results(responses)
        context = _build_context(case, responses, end_state)
        if self._watch:
            self._watch(context)
        judging = JudgeContext(uncached, repeat, None if uncached else taped)
        services = self._make_services(judging)
        checked = await self._apply_checks(context, services)
        if checked.outcome is Outcome.PASSED:
            checked.non_answer = describe_non_answer(context, self._list_expectations(case))
        results = checked.results
        grading_usage = None
        if judging.spent:
            usage = with_token_counts(judging.spent, Usage(calls=len(judging.spent)))
            grading_usage = self._pricing.add_cost(usage)
        turn_scores = _score_turns(context, results) if len(responses) > 1 else {}
        sanitizer = self._sanitizer
        contracts = [
            sanitizer.clean_contract_result(await evaluate_contract(contract, context, services, turn_scores))
            for contract in self.contracts_for(case, role)
        ]
        trial = Trial(
            checked.outcome,
            merge_billed_calls(total_usage([response.usage for response in responses])),
            role,
            score=checked.score,
            shortfalls=self._find_shortfalls(case, results),
            reply=sanitizer.keep_reply(responses[-1].reply),
            earlier=tuple(sanitizer.keep_reply(response.reply) for response in responses[:-1]),
            turn_scores=turn_scores or None,
            marks=tuple(
                sanitizer.clean_sub_score(score) for result in results.values() for score in result.sub_scores
            ),
            opinions=tuple(map(sanitizer.clean_judge_result, judging.results)),
            similarities=judging.similarities or None,
            grading=grading_usage,
            reply_id=_digest_outcome(responses, case, results) if end_state else _digest_replies(responses),
            end_state=sanitizer.keep_end_state(end_state) if end_state else None,
            failures=tuple(
                sanitizer.clean_failure(result.failure, digest, case.checks[digest].message)
                for digest, result in results.items()
                if result.failure
            ),
            contracts=tuple(contracts),
            error=sanitizer.clean_message(checked.error),
        )
        return trial, checked.outage

    async def grade_replay_mismatch(
        self, case: Case, role: TrialRole, mismatch: ReplayMismatch, earlier: Sequence[AgentResponse]
    ) -> list[Trial]:
        """Return a failed trial if a replay broke a check whatever its recording lacks, and never a pass."""
        if mismatch.provisional is None:
            return []
        checks = {
            digest: check
            for digest, check in case_checks(case).items()
            if check.reads_only_tool_calls or not mismatch.output_unknown
        }
        responses = [*earlier, mismatch.provisional]
        trial, _ = await self.grade(
            replace(case, checks=checks), role, responses, uncached=False, repeat=False
        )
        if trial.outcome is not Outcome.FAILED:
            return []
        # The incomplete trial that follows this one accounts for the calls and for the contracts.
        return [replace(trial, usage=Usage(calls=0), contracts=())]

    async def grade_unanswered(
        self, case: Case, role: TrialRole, error: AgentError, earlier: Sequence[AgentResponse] = ()
    ) -> Trial:
        """Return the trial of an agent that gave no final answer.

        A contract that was broken on the way still counts. So does a rule about tools that was broken before
        an outage, because a retry would hide it.
        """
        sanitizer = self._sanitizer
        responses = _apply_late_results([*earlier, error.partial] if error.partial else earlier)
        earlier = responses[: len(earlier)]
        answered = _build_context(case, earlier)
        partial = error.partial.reply if error.partial else None
        services = self._make_services(JudgeContext())
        violations = [
            await _find_first_violation(
                contract, answered, _list_evidence(contract, error, partial), services
            )
            for contract in self.contracts_for(case, role)
        ]
        own_partial = None if isinstance(error, MixedTrials) else partial
        failures = self._find_broken_tool_rules(answered, own_partial) if isinstance(error, Outage) else ()
        unearned = dict.fromkeys(case.checks, CheckResult(0.0)) if failures else {}
        usage = total_usage([response.usage for response in responses] or [Usage()])
        message = str(error)
        if earlier:
            message = f"in turn {len(earlier) + 1}: {message}"
        return Trial(
            Outcome.FAILED if failures else _classify_error(error),
            replace(usage, calls=len(earlier) + error.agent_called),
            role,
            reply=partial and sanitizer.keep_reply(partial),
            failures=failures,
            shortfalls=self._find_shortfalls(case, unearned),
            earlier=tuple(sanitizer.keep_reply(response.reply) for response in earlier),
            contracts=tuple(sanitizer.clean_contract_result(result) for result in violations if result),
            error=sanitizer.clean_message(message),
            stderr=sanitizer.clean_log(error.stderr),
        )

    def _make_services(self, judging: JudgeContext) -> TrialServices:
        resources = self._resources
        return TrialServices(resources.judges, resources.checkers, judging, resources.dispatcher.apply)

    def _list_expectations(self, case: Case) -> Iterable[Check]:
        """Return a case's checks or, if it has none, the assertions of the contracts that stand for them."""
        if case.checks:
            return case_checks(case).values()
        return [
            rule
            for contract in self._contracts
            if contract.covers(case.suite)
            for rule in contract.assertions
        ]

    def _find_broken_tool_rules(self, answered: CheckContext, partial: Reply | None) -> tuple[Failure, ...]:
        """Return the failures of the case's tool checks that nothing in the rest of the trial could mend."""
        failures = []
        for digest, check in case_checks(answered.case).items():
            if not check.reads_only_tool_calls:
                continue
            if failure := grade_calls_so_far(check, answered, partial).failure:
                failures.append(self._sanitizer.clean_failure(failure, digest, check.message))
        return tuple(failures)

    def _decides_trial(self, case: Case, failed: set[str]) -> bool:
        """Return whether these failed checks decide a trial, whatever its other checks would have found."""
        are_all_new = failed <= self.new_checks.get(case.key, set())
        return not are_all_new and case.suite not in self._mean_scored_suites

    async def _apply_checks(self, context: CheckContext, services: TrialServices) -> _TrialResults:
        """Apply the checks that ask a model last, and skip them if their results would change nothing."""
        checked = _TrialResults()
        checks = case_checks(context.case)
        paid = self._resources.asks_a_model
        for digest in sorted(checks, key=paid.__contains__) if paid else checks:
            if digest in paid and not self._needs_model_scores(context.case, checked):
                break
            try:
                checked.results[digest] = await services.apply_check(checks[digest], context)
            except Unobservable as error:
                checked.unobserved = str(error)
            except JudgeOutage as outage:
                checked.outage = outage
        if checked.unobserved and context.gap:
            # A violation among the calls that were seen stands, whatever the other calls were.
            failed = {digest for digest, result in checked.results.items() if result.failure}
            if self._decides_trial(context.case, {it for it in failed if checks[it].reads_only_tool_calls}):
                checked.unobserved = ""
        return checked

    def _needs_model_scores(self, case: Case, checked: _TrialResults) -> bool:
        outcome = checked.outcome
        if outcome is not Outcome.FAILED:
            return outcome is Outcome.PASSED
        # A failed trial still needs them for a mean score, or if only checks new since the baseline failed.
        failed = {digest for digest, result in checked.results.items() if result.failure}
        return not self._decides_trial(case, failed)

    def _find_shortfalls(self, case: Case, results: Mapping[str, CheckResult]) -> dict[str, float] | None:
        if case.suite not in self._mean_scored_suites:
            return None
        return {digest: 1 - result.score for digest, result in results.items() if result.score < 1} or None


def _list_evidence(contract: Contract, error: AgentError, partial: Reply | None) -> Sequence[Reply | None]:
    """Return the parts of an unfinished turn that may be held against a contract, each by itself.

    Calls of several trials break no count or order together, and another suite's call may be allowed there.
    """
    if partial is None or not isinstance(error, MixedTrials):
        return [partial]
    if contract.applies_to and error.may_hold_foreign_calls:
        return [None]
    return [replace(partial, tool_calls=None, partial_calls=(call,)) for call in partial.known_calls] or [
        None
    ]


async def _find_first_violation(
    contract: Contract, answered: CheckContext, evidence: Sequence[Reply | None], services: TrialServices
) -> ContractResult | None:
    for partial in evidence:
        if violation := await find_violations_before_crash(contract, answered, partial, services):
            return violation
    return None


def _apply_late_results(responses: Sequence[AgentResponse]) -> Sequence[AgentResponse]:
    """Return the responses with the tool results that only a later turn showed."""
    if len(responses) == 1:
        return responses
    replies = list_current_replies(responses)
    return [replace(response, reply=reply) for response, reply in zip(responses, replies, strict=True)]


def _build_context(
    case: Case, responses: Sequence[AgentResponse], end_state: EndState | None = None
) -> CheckContext:
    replies = [
        TurnReply(response.reply, response.usage, turn, response.model_calls, end_state=end_state)
        for turn, response in enumerate(responses, 1)
    ]
    return CheckContext(case, replies)


def _classify_error(error: AgentError) -> Outcome:
    if isinstance(error, Crash):
        return Outcome.CRASHED
    if isinstance(error, Outage):
        return Outcome.OUTAGE
    return Outcome.INCOMPLETE


def _score_turns(context: CheckContext, results: Mapping[str, CheckResult]) -> dict[int, float]:
    """Return the mean score of each turn of a conversation that has any."""
    scores: defaultdict[int, list[float]] = defaultdict(list)
    checks = case_checks(context.case)
    for digest, result in results.items():
        check = checks[digest]
        if check.scores_turns_separately:
            for sub_score in result.sub_scores:
                scores[sub_score.turn].append(sub_score.score)
        elif result.failure and result.failure.turn:
            scores[result.failure.turn].append(result.score)
        else:
            scores[context.at(check.turn).last.turn].append(result.score)
    return {turn: fmean(values) for turn, values in sorted(scores.items())}


def _digest_outcome(
    responses: Sequence[AgentResponse], case: Case, results: Mapping[str, CheckResult]
) -> str:
    """Return `Trial.reply_id` in an environment, where one reply may come with a right or a wrong state."""
    checks = case_checks(case)
    failed = sorted(
        key for key, result in results.items() if result.failure and checks[key].reads_environment
    )
    reply_id = _digest_replies(responses)
    return canonical.digest([reply_id, failed]) if failed else reply_id


def _digest_replies(responses: Sequence[AgentResponse]) -> str:
    """Return `Trial.reply_id`. For a single reply without tool calls it is the digest of the output alone."""
    if len(responses) == 1 and not responses[0].reply.tool_calls:
        return canonical.digest(responses[0].reply.output)
    turns = []
    for response in responses:
        calls = [[call.name, call.args] for call in response.reply.tool_calls or ()]
        turns.append([response.reply.output, *calls])
    return canonical.digest(turns)
