"""The report as JUnit XML. It is red exactly when the verdict is: what does not block is skipped."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

from agentgate.phrase import escape_controls
from agentgate.records.verdict import CaseChange, CaseResult, CaseStatus, Decision, Reason, Verdict
from agentgate.report.json_report import messages
from agentgate.report.view_builder import find_failed_cases

_COUNTS = {"failure": "failures", "error": "errors", "skipped": "skipped"}
_MOST_CULPRITS = 100


def render(decision: Decision) -> bytes:
    run = decision.run
    root = _element(None, "testsuites", name="agentgate", time=str(run.seconds))
    suites: dict[str, Element] = {}
    # A case whose regression was accepted, or is set not to block, is in no reason.
    blamed = {index for reason in decision.reasons for index in reason.cases}
    for index, case in enumerate(decision.cases):
        if case.change is not CaseChange.REMOVED:
            if (name := case.record.suite) not in suites:
                suites[name] = _element(root, "testsuite", name=name, timestamp=run.started[:19])
            _add_case(suites[name], case, _tag(case, decision.verdict, blamed=index in blamed))
    if decision.reasons:
        gate = _element(root, "testsuite", name="gate", timestamp=run.started[:19])
        for reason in decision.reasons:
            _add_reason(gate, decision, reason)
    for suite in root:
        suite.set("time", f"{sum(float(test.get('time', 0)) for test in suite):.3f}")
    for element in (root, *root):
        for tag, attribute in {"testcase": "tests", **_COUNTS}.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True))


def _tag(case: CaseResult, verdict: Verdict, *, blamed: bool) -> str:
    if case.status is CaseStatus.NOT_RUN and verdict is not Verdict.PASS:
        return "error"
    if case.status is CaseStatus.BLOCKING:
        return "failure" if blamed else "skipped"
    return "" if case.seen.passes else "skipped"


def _add_case(suite: Element, case: CaseResult, tag: str) -> None:
    record, trials = case.record, case.record.head_trials()
    seconds = sum(trial.usage.latency_ms or 0 for trial in trials) / 1000
    place = {"file": record.place.file} | ({"line": str(record.place.line)} if record.place.line else {})
    test = _element(suite, "testcase", classname=record.suite, name=record.id, time=f"{seconds:.3f}", **place)
    if tag:
        _add_result(test, tag, case.status, messages(case) or ["it was not run"])
        if log := next((trial.stderr for trial in trials if trial.stderr), ""):
            _element(test, "system-err").text = escape_controls(log)


def _add_reason(suite: Element, decision: Decision, reason: Reason) -> None:
    test = _element(suite, "testcase", classname="gate", name=f"{reason.cause}: {reason.headline}", time="0")
    lines = [str(phrase) for phrase in (reason.headline, *reason.details)]
    if reason.contract:
        # Their own tests may be green, since a contract changes no score.
        lines += [
            f"{it.case.record.id}: {it.message}"
            for it in find_failed_cases(decision, reason)[:_MOST_CULPRITS]
        ]
    tag = "error" if reason.verdict in (Verdict.ERROR, Verdict.INCOMPLETE) else "failure"
    _add_result(test, tag, reason.cause, lines)


def _add_result(test: Element, tag: str, kind: str, lines: Sequence[str]) -> None:
    typed = {} if tag == "skipped" else {"type": kind}
    _element(test, tag, message=lines[0], **typed).text = escape_controls("\n".join(lines))


def _element(parent: Element | None, tag: str, /, **attributes: str) -> Element:
    """XML has no way to write most control characters, so they are spelled out."""
    safe = {name: escape_controls(value) for name, value in attributes.items()}
    return Element(tag, safe) if parent is None else SubElement(parent, tag, safe)
