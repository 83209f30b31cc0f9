"""From one call's result to a trial. Checks see the real text; the trial holds only masked text."""

from collections.abc import Sequence

from agentgate import canonical
from agentgate.agents.base import Answer, Crash, NoAnswer, Outage
from agentgate.checks.base import Subject, Unobservable
from agentgate.checks.contracts import broken_before_crash, evaluate_contract
from agentgate.checks.evaluate import evaluate
from agentgate.engine.storable import Storable
from agentgate.model.case import Case
from agentgate.model.contracts import Contract
from agentgate.model.reply import Reply, Usage
from agentgate.model.run import ON_BASE, Outcome, Role, Trial


class Grader:
    def __init__(self, contracts: Sequence[Contract], keep: Storable) -> None:
        self._contracts = contracts
        self._keep = keep

    def contracts_for(self, case: Case, role: Role) -> list[Contract]:
        return (
            []
            if role in ON_BASE
            else [contract for contract in self._contracts if contract.covers(case.suite)]
        )

    def grade(self, case: Case, role: Role, answer: Answer) -> Trial:
        subject, keep = Subject(answer.reply), self._keep
        failures, unobserved = [], ""
        for name, check in case.checks.items():
            try:
                if failure := evaluate(check, subject):
                    failures.append(keep.failure(failure, name))
            except Unobservable as why:
                unobserved = keep.message(str(why))
        results = (evaluate_contract(contract, subject) for contract in self.contracts_for(case, role))
        return Trial(
            Outcome.INCOMPLETE if unobserved else Outcome.FAILED if failures else Outcome.PASSED,
            answer.usage,
            role,
            score=1 - len(failures) / len(case.checks) if failures else 1.0,
            reply=keep.reply(answer.reply),
            reply_id=_reply_id(answer.reply),
            failures=tuple(failures),
            contracts=tuple(map(keep.contract, results)),
            error=unobserved,
        )

    def ungraded(self, case: Case, role: Role, failure: NoAnswer) -> Trial:
        """No check runs without an answer, but a forbidden call that was seen still counts."""
        keep, seen = self._keep, failure.seen
        broken = [
            keep.contract(result)
            for contract in self.contracts_for(case, role)
            if seen and (result := broken_before_crash(contract, Subject(seen.reply)))
        ]
        outcome = Outcome.OUTAGE if isinstance(failure, Outage) else Outcome.INCOMPLETE
        return Trial(
            Outcome.CRASHED if isinstance(failure, Crash) else outcome,
            seen.usage if seen else Usage(),
            role,
            reply=keep.reply(seen.reply) if seen else None,
            contracts=tuple(broken),
            error=keep.message(str(failure)),
            stderr=keep.tail(failure.stderr),
        )


def _reply_id(reply: Reply) -> str:
    if not reply.tool_calls:
        return canonical.digest(reply.output)
    return canonical.digest([reply.output, [[call.name, call.args] for call in reply.tool_calls]])
