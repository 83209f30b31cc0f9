"""Renders a decision as JUnit XML, with one test for each case and one for each reason for the verdict.

The file is red exactly when the verdict is, so a failed case that does not block is marked as skipped.
"""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from agentgate.phrase import escape_controls
from agentgate.records.verdict import CaseChange, CaseResult, CaseStatus, Decision, Reason, Verdict
from agentgate.report.json_report import list_failure_messages
from agentgate.report.view_builder import find_failed_cases

_COUNT_ATTRIBUTE_BY_TAG = {
    "testcase": "tests",
    "failure": "failures",
    "error": "errors",
    "skipped": "skipped",
}
_MAX_LISTED_VIOLATIONS = 100


def render(decision: Decision) -> bytes:
    run = decision.run
    timestamp = run.started[:19]
    root = Element("testsuites", name="agentgate", time=str(run.seconds))
    suites: dict[str, Element] = {}
    # A case whose regression was accepted, or is set not to block, appears in no reason.
    in_reasons = {index for reason in decision.reasons for index in reason.cases}
    for index, case in enumerate(decision.cases):
        if case.change is CaseChange.REMOVED:
            continue
        name = case.record.suite
        if name not in suites:
            suites[name] = _add_element(root, "testsuite", name=name, timestamp=timestamp)
        result_tag = _choose_result_tag(case, decision.verdict, in_reason=index in in_reasons)
        _add_case(suites[name], case, result_tag)
    if decision.reasons:
        gate_suite = _add_element(root, "testsuite", name="gate", timestamp=timestamp)
        for reason in decision.reasons:
            _add_reason(gate_suite, decision, reason)
    _add_totals(root)
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _add_totals(root: Element) -> None:
    for suite in root:
        suite.set("time", f"{sum(float(test.get('time', 0)) for test in suite):.3f}")
    for element in (root, *root):
        for tag, attribute in _COUNT_ATTRIBUTE_BY_TAG.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))


def _choose_result_tag(case: CaseResult, verdict: Verdict, *, in_reason: bool) -> str | None:
    """Return "error", "failure" or "skipped", or None for a test that passed."""
    if case.status is CaseStatus.NOT_RUN and verdict is not Verdict.PASS:
        return "error"
    if case.status is CaseStatus.BLOCKING and in_reason:
        return "failure"
    if case.status is CaseStatus.BLOCKING or not case.seen.passes:
        return "skipped"
    return None


def _add_case(suite: Element, case: CaseResult, result_tag: str | None) -> None:
    record = case.record
    trials = record.head_trials()
    seconds = sum(trial.usage.latency_ms or 0 for trial in trials) / 1000
    location = {"file": record.place.file}
    if record.place.line:
        location["line"] = str(record.place.line)
    test = _add_element(
        suite, "testcase", classname=record.suite, name=record.id, time=f"{seconds:.3f}", **location
    )
    if result_tag:
        _add_result(test, result_tag, case.status, list_failure_messages(case) or ["it was not run"])
        if log := next((trial.stderr for trial in trials if trial.stderr), ""):
            _add_element(test, "system-err").text = escape_controls(log)


def _add_reason(suite: Element, decision: Decision, reason: Reason) -> None:
    name = f"{reason.cause}: {reason.headline}"
    test = _add_element(suite, "testcase", classname="gate", name=name, time="0")
    lines = [str(phrase) for phrase in (reason.headline, *reason.details)]
    if reason.contract:
        # These cases' own tests may be green, because a contract changes no score.
        for failed in find_failed_cases(decision, reason)[:_MAX_LISTED_VIOLATIONS]:
            lines.append(f"{failed.case.record.id}: {failed.message}")
    result_tag = "error" if reason.verdict in (Verdict.ERROR, Verdict.INCOMPLETE) else "failure"
    _add_result(test, result_tag, reason.cause, lines)


def _add_result(test: Element, tag: str, result_type: str, lines: Sequence[str]) -> None:
    attributes = {"message": lines[0]}
    if tag != "skipped":
        attributes["type"] = result_type
    _add_element(test, tag, **attributes).text = escape_controls("\n".join(lines))


def _add_element(parent: Element, tag: str, /, **attributes: str) -> Element:
    """XML has no way to write most control characters, so they are escaped."""
    return SubElement(parent, tag, {name: escape_controls(value) for name, value in attributes.items()})
