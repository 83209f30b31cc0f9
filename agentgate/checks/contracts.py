"""Evaluating contracts, keeping what each assertion saw."""

from agentgate.canonical import Json, is_number, same, show
from agentgate.checks.base import ABSENT, Subject, Unobservable
from agentgate.checks.tools import written_call
from agentgate.model.contracts import (
    AllowedValues,
    Assertion,
    Contract,
    ForbiddenTools,
    MinConfidence,
    RequiredFields,
)
from agentgate.model.failure import Failure, Problem, ToolScope
from agentgate.model.run import ContractResult, Observation

_Seen = tuple[Json, Failure | None]


def evaluate_contract(contract: Contract, subject: Subject) -> ContractResult:
    return ContractResult(
        contract.name, tuple(_observe(contract, assertion, subject) for assertion in contract.assertions)
    )


def broken_before_crash(contract: Contract, subject: Subject) -> ContractResult | None:
    """The violations among the calls of a trial that gave no answer. Its other rules say nothing."""
    about_tools = (assertion for assertion in contract.assertions if isinstance(assertion, ForbiddenTools))
    seen = (_observe(contract, assertion, subject) for assertion in about_tools)
    broken = tuple(observation for observation in seen if observation.held is False)
    return ContractResult(contract.name, broken) if broken else None


def _observe(contract: Contract, assertion: Assertion, subject: Subject) -> Observation:
    try:
        observed, failure = _look(assertion, subject)
    except Unobservable as why:
        return Observation(assertion.type, None, message=str(why))
    message = (assertion.message or contract.message) if failure else ""
    return Observation(assertion.type, failure is None, observed, failure, message)


def _look(assertion: Assertion, subject: Subject) -> _Seen:
    match assertion:
        case AllowedValues():
            return _allowed_values(assertion, subject)
        case ForbiddenTools():
            return _forbidden_tools(assertion, subject)
        case RequiredFields():
            return _required_fields(assertion, subject)
        case MinConfidence():
            return _min_confidence(assertion, subject)


def _allowed_values(rule: AllowedValues, subject: Subject) -> _Seen:
    value = subject.field(rule.field)
    if value is ABSENT:
        return None, subject.absent(rule.field, f"one of {show(rule.values)}")
    if any(same(value, allowed) for allowed in rule.values):
        return value, None
    return value, Failure(Problem.NOT_ALLOWED, rule.field, show(rule.values), show(value))


def _forbidden_tools(rule: ForbiddenTools, subject: Subject) -> _Seen:
    # A call that ended in an error counts too: the agent tried.
    calls = subject.tool_calls()
    forbidden = [call for call in calls if call.name in rule.tools]
    if not forbidden:
        return sorted({call.name for call in calls}), None
    first, every = forbidden[0], ToolScope(include_errors=True)
    failure = Failure(Problem.FORBIDDEN_CALL, first.name, actual=written_call(first), scope=every)
    return sorted({call.name for call in forbidden}), failure


def _required_fields(rule: RequiredFields, subject: Subject) -> _Seen:
    present = {path: subject.field(path) is not ABSENT for path in rule.fields}
    missing = [path for path, found in present.items() if not found]
    return present, subject.absent(missing[0], "a value") if missing else None


def _min_confidence(rule: MinConfidence, subject: Subject) -> _Seen:
    value = subject.field(rule.field)
    if value is ABSENT:
        return None, subject.absent(rule.field, f"at least {rule.threshold:g}")
    if not is_number(value):
        return value, Failure(Problem.MISMATCH, rule.field, "a number", show(value))
    if value < rule.threshold:
        return value, Failure(Problem.TOO_LOW, rule.field, f"{rule.threshold:g}", show(value))
    return value, None
