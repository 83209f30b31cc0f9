"""From a case's answers to a trial. Checks see the real text; the trial holds only masked text."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from agentgate import canonical
from agentgate.agents.base import Answer, Crash, NoAnswer, Outage
from agentgate.checks.base import Examiner, Exchange, Grade, Subject, Unobservable
from agentgate.checks.contracts import broken_before_crash, evaluate_contract
from agentgate.checks.evaluate import evaluate
from agentgate.engine.storable import Storable
from agentgate.model.case import Case
from agentgate.model.checks import Rubric
from agentgate.model.contracts import Contract
from agentgate.model.reply import Usage, total
from agentgate.model.run import ON_BASE, Outcome, Role, Trial


class Grader:
    def __init__(
        self,
        contracts: Sequence[Contract],
        examiner: Examiner,
        keep: Storable,
        watch: Callable[[Exchange], None] | None,
    ) -> None:
        self._watch = watch
        self._contracts = contracts
        self._examiner = examiner
        self._keep = keep

    def contracts_for(self, case: Case, role: Role) -> list[Contract]:
        return [c for c in self._contracts if role not in ON_BASE and c.covers(case.suite)]

    async def grade(self, case: Case, role: Role, answers: Sequence[Answer]) -> Trial:
        exchange, keep = _exchange(case, answers), self._keep
        if self._watch:
            self._watch(exchange)
        grades: dict[str, Grade] = {}
        unobserved = ""
        for name, check in case.checks.items():
            try:
                grades[name] = await evaluate(check, exchange, self._examiner)
            except Unobservable as why:
                unobserved = keep.message(str(why))
        failures = tuple(
            keep.failure(grade.failure, name, case.checks[name].message)
            for name, grade in grades.items()
            if grade.failure
        )
        by_turn = _turn_scores(exchange, grades) if len(answers) > 1 else {}
        results = [
            keep.contract(await evaluate_contract(contract, exchange, self._examiner, by_turn))
            for contract in self.contracts_for(case, role)
        ]
        return Trial(
            Outcome.INCOMPLETE if unobserved else Outcome.FAILED if failures else Outcome.PASSED,
            total([answer.usage for answer in answers]),
            role,
            score=sum(grade.score for grade in grades.values()) / len(grades) if grades else 1.0,
            reply=keep.reply(answers[-1].reply),
            earlier=tuple(keep.reply(answer.reply) for answer in answers[:-1]),
            turn_scores=by_turn or None,
            marks=tuple(keep.mark(mark) for grade in grades.values() for mark in grade.marks),
            reply_id=_reply_id(answers),
            failures=failures,
            contracts=tuple(results),
            error=unobserved,
        )

    async def ungraded(
        self, case: Case, role: Role, failure: NoAnswer, earlier: Sequence[Answer] = ()
    ) -> Trial:
        """No check runs without the last answer, but a contract that was broken on the way still counts."""
        keep, seen = self._keep, failure.seen
        calls = [
            call for answer in (*earlier, *filter(None, [seen])) for call in answer.reply.tool_calls or ()
        ]
        results = [
            await broken_before_crash(contract, calls, _exchange(case, earlier), self._examiner)
            for contract in self.contracts_for(case, role)
        ]
        outcome = Outcome.OUTAGE if isinstance(failure, Outage) else Outcome.INCOMPLETE
        # Part of a conversation's cost would be compared with the whole of it.
        whole = seen.usage if seen and len(case.turns) == 1 else Usage()
        return Trial(
            Outcome.CRASHED if isinstance(failure, Crash) else outcome,
            replace(whole, calls=len(earlier) + failure.called),
            role,
            reply=keep.reply(seen.reply) if seen else None,
            earlier=tuple(keep.reply(answer.reply) for answer in earlier),
            contracts=tuple(keep.contract(result) for result in results if result),
            error=keep.message(f"in turn {len(earlier) + 1}: {failure}" if earlier else str(failure)),
            stderr=keep.tail(failure.stderr),
        )


def _exchange(case: Case, answers: Sequence[Answer]) -> Exchange:
    return Exchange(
        case, [Subject(answer.reply, answer.usage, turn) for turn, answer in enumerate(answers, 1)]
    )


def _turn_scores(exchange: Exchange, grades: Mapping[str, Grade]) -> dict[int, float]:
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


def _reply_id(answers: Sequence[Answer]) -> str:
    said = [[a.reply.output, *([call.name, call.args] for call in a.reply.tool_calls or ())] for a in answers]
    return canonical.digest(said[0][0] if len(said) == len(said[0]) == 1 else said)
