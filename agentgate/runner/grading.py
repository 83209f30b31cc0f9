"""From a case's answers to a trial. Checks see the real text; the trial holds only masked text."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from agentgate import canonical
from agentgate.agents.base import AgentError, AgentResponse, Crash, Outage, ReplayMismatch
from agentgate.checks.base import CheckContext, CheckResult, TurnReply, Unobservable
from agentgate.checks.contracts import broken_before_crash, evaluate_contract
from agentgate.checks.evaluate import evaluate
from agentgate.checks.judging.client import JudgeContext
from agentgate.checks.judging.panel import JudgeOutage
from agentgate.config.settings import Config
from agentgate.records.case import Case, CaseKey
from agentgate.records.checks import Rubric, Tools
from agentgate.records.contracts import Contract
from agentgate.records.reply import Usage, total_usage, with_token_counts
from agentgate.records.trial import BASE_ROLES, Outcome, Trial, TrialRole
from agentgate.runner.examiner import GradingResources, TrialGradingServices
from agentgate.runner.pricing import Pricing
from agentgate.runner.sanitizer import Sanitizer


@dataclass(slots=True)
class _Sheet:
    """What the checks made of one trial."""

    grades: dict[str, CheckResult] = field(default_factory=dict)
    unobserved: str = ""
    ungraded: JudgeOutage | None = None

    @property
    def error(self) -> str:
        if self.unobserved or not self.ungraded:
            return self.unobserved
        return f"{self.ungraded}. {self.ungraded.hint}".strip()

    @property
    def outcome(self) -> Outcome:
        if self.unobserved:
            return Outcome.INCOMPLETE
        if self.ungraded:
            return Outcome.OUTAGE
        return Outcome.FAILED if any(grade.failure for grade in self.grades.values()) else Outcome.PASSED


class Grader:
    def __init__(
        self,
        config: Config,
        examiners: GradingResources,
        pricing: Pricing,
        keep: Sanitizer,
        watch: Callable[[CheckContext], None] | None,
    ) -> None:
        self._contracts = config.contracts
        self._scored_suites = {suite.name for suite in config.suites if suite.score == "mean"}
        self._examiners = examiners
        self._pricing = pricing
        self._keep = keep
        self._watch = watch
        self.new_checks: dict[CaseKey, set[str]] = {}
        """Checks that the baseline never ran. Failing one says nothing about those that it did."""

    def contracts_for(self, case: Case, role: TrialRole) -> list[Contract]:
        return [c for c in self._contracts if role not in BASE_ROLES and c.covers(case.suite)]

    async def grade(
        self, case: Case, role: TrialRole, answers: Sequence[AgentResponse], *, afresh: bool, repeat: bool
    ) -> tuple[Trial, JudgeOutage | None]:
        """The trial, and why a judge left it without a result if one did."""
        exchange, keep = _exchange(case, answers), self._keep
        if self._watch:
            self._watch(exchange)
        sitting = TrialGradingServices(self._examiners, JudgeContext(afresh, repeat))
        sheet = await self._apply_checks(exchange, sitting)
        grades, calls = sheet.grades, sitting.hearing.bill.calls
        by_turn = _turn_scores(exchange, grades) if len(answers) > 1 else {}
        results = [
            keep.clean_contract_result(await evaluate_contract(contract, exchange, sitting, by_turn))
            for contract in self.contracts_for(case, role)
        ]
        trial = Trial(
            sheet.outcome,
            total_usage([answer.usage for answer in answers]),
            role,
            score=sum(grade.score for grade in grades.values()) / len(grades) if grades else 1.0,
            shortfalls=_shortfalls(grades) if case.suite in self._scored_suites else None,
            reply=keep.clean_reply(answers[-1].reply),
            earlier=tuple(keep.clean_reply(answer.reply) for answer in answers[:-1]),
            turn_scores=by_turn or None,
            marks=tuple(keep.clean_sub_score(mark) for grade in grades.values() for mark in grade.marks),
            opinions=tuple(map(keep.clean_judge_result, sitting.hearing.opinions)),
            grading=self._pricing.add_cost(with_token_counts(calls, Usage(calls=len(calls))))
            if calls
            else None,
            reply_id=_reply_id(answers),
            failures=tuple(
                keep.clean_failure(grade.failure, name, case.checks[name].message)
                for name, grade in grades.items()
                if grade.failure
            ),
            contracts=tuple(results),
            error=keep.clean_message(sheet.error),
        )
        return trial, sheet.ungraded

    async def _apply_checks(self, exchange: CheckContext, sitting: TrialGradingServices) -> _Sheet:
        """Models come last, and are not paid to confirm a failure unless their score is needed."""
        sheet, case, costly = _Sheet(), exchange.case, self._examiners.asks_a_model
        for name in sorted(case.checks, key=costly.__contains__) if costly else case.checks:
            if name in costly and sheet.outcome is not Outcome.PASSED:
                failed = {name for name, grade in sheet.grades.items() if grade.failure}
                needed = case.suite in self._scored_suites or failed <= self.new_checks.get(case.key, set())
                if not (needed and sheet.outcome is Outcome.FAILED):
                    break
            try:
                sheet.grades[name] = await evaluate(case.checks[name], exchange, sitting)
            except Unobservable as why:
                sheet.unobserved = str(why)
            except JudgeOutage as why:
                sheet.ungraded = why
        return sheet

    async def broken_anyway(
        self, case: Case, role: TrialRole, strayed: ReplayMismatch, earlier: Sequence[AgentResponse]
    ) -> list[Trial]:
        """A failed trial, if a replay broke a check whatever its recording lacks. It is never a pass."""
        if strayed.provisional is None:
            return []
        checks = {
            name: check
            for name, check in case.checks.items()
            if isinstance(check, Tools) or not strayed.output_unknown
        }
        answers = [*earlier, strayed.provisional]
        trial, _ = await self.grade(replace(case, checks=checks), role, answers, afresh=False, repeat=False)
        if trial.outcome is not Outcome.FAILED:
            return []
        # The incomplete trial that follows accounts for the calls, and for the contracts.
        return [replace(trial, usage=Usage(calls=0), contracts=())]

    async def ungraded(
        self, case: Case, role: TrialRole, failure: AgentError, earlier: Sequence[AgentResponse] = ()
    ) -> Trial:
        """No check runs without the last answer, but a contract that was broken on the way still counts."""
        keep, seen = self._keep, failure.partial
        calls = [
            call for answer in (*earlier, *filter(None, [seen])) for call in answer.reply.tool_calls or ()
        ]
        sitting = TrialGradingServices(self._examiners, JudgeContext(afresh=False))
        results = [
            await broken_before_crash(contract, calls, _exchange(case, earlier), sitting)
            for contract in self.contracts_for(case, role)
        ]
        outcome = Outcome.OUTAGE if isinstance(failure, Outage) else Outcome.INCOMPLETE
        spent = [answer.usage for answer in (*earlier, *filter(None, [seen]))]
        return Trial(
            Outcome.CRASHED if isinstance(failure, Crash) else outcome,
            replace(total_usage(spent) if spent else Usage(), calls=len(earlier) + failure.agent_called),
            role,
            reply=keep.clean_reply(seen.reply) if seen else None,
            earlier=tuple(keep.clean_reply(answer.reply) for answer in earlier),
            contracts=tuple(keep.clean_contract_result(result) for result in results if result),
            error=keep.clean_message(f"in turn {len(earlier) + 1}: {failure}" if earlier else str(failure)),
            stderr=keep.clean_log(failure.stderr),
        )


def _exchange(case: Case, answers: Sequence[AgentResponse]) -> CheckContext:
    return CheckContext(
        case, [TurnReply(answer.reply, answer.usage, turn) for turn, answer in enumerate(answers, 1)]
    )


def _shortfalls(grades: Mapping[str, CheckResult]) -> dict[str, float] | None:
    return {name: 1 - grade.score for name, grade in grades.items() if grade.score < 1} or None


def _turn_scores(exchange: CheckContext, grades: Mapping[str, CheckResult]) -> dict[int, float]:
    scores: defaultdict[int, list[float]] = defaultdict(list)
    for name, grade in grades.items():
        check = exchange.case.checks[name]
        if isinstance(check, Rubric) and any(
            item.auto_check and item.auto_check.turn for item in check.rubric
        ):
            for mark in grade.marks:
                scores[mark.turn].append(mark.score)
        else:
            turn = (grade.failure.turn if grade.failure else 0) or exchange.at(check.turn).last.turn
            scores[turn].append(grade.score)
    return {turn: fmean(values) for turn, values in sorted(scores.items())}


def _reply_id(answers: Sequence[AgentResponse]) -> str:
    said = [[a.reply.output, *([call.name, call.args] for call in a.reply.tool_calls or ())] for a in answers]
    return canonical.digest(said[0][0] if len(said) == len(said[0]) == 1 else said)
