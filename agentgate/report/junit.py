"""The report as JUnit XML. It is red exactly when the verdict is: what does not block is skipped."""

from xml.etree import ElementTree

from agentgate.model.verdict import CaseResult, Change, Decision, Status, Verdict
from agentgate.phrase import visible
from agentgate.report.data import messages

_TAGS = ("failure", "error", "skipped")
_COUNTS = ("failures", "errors", "skipped")


def render(decision: Decision) -> bytes:
    root = ElementTree.Element("testsuites", name="agentgate", time=str(decision.run.seconds))
    suites: dict[str, ElementTree.Element] = {}

    def add(suite: str, name: str, tag: str = "", lines: list[str] | None = None) -> None:
        if suite not in suites:
            suites[suite] = ElementTree.SubElement(root, "testsuite", name=visible(suite))
        test = ElementTree.SubElement(suites[suite], "testcase", classname=visible(suite), name=visible(name))
        if tag and lines:
            ElementTree.SubElement(test, tag, message=visible(lines[0])).text = visible("\n".join(lines))

    for case in decision.cases:
        if case.change is not Change.REMOVED:
            add(case.record.suite, case.record.id, _tag(case), messages(case) or ["it was not run"])
    for reason in decision.reasons:
        tag = "error" if reason.verdict in (Verdict.ERROR, Verdict.INCOMPLETE) else "failure"
        add(
            "gate",
            f"{reason.cause}: {reason.headline}",
            tag,
            list(map(str, (reason.headline, *reason.details))),
        )
    for element in (root, *suites.values()):
        element.set("tests", str(sum(1 for _ in element.iter("testcase"))))
        for tag, attribute in zip(_TAGS, _COUNTS, strict=True):
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _tag(case: CaseResult) -> str:
    if case.status is Status.NOT_RUN:
        return "error"
    if case.status is Status.BLOCKING:
        return "failure"
    return "" if case.seen.passes else "skipped"
