"""`retrieved` and `grounded`, on an agent whose reply is given by its input."""

import json
import re

import pytest

from tests.models.names import OPENAI, verdict


def search(result, name="search", **more):
    return {"name": name, "args": {"query": "refunds.md"}, "result": result, **more}


def make_case(name, check, calls, output="It takes five days.", **more):
    reply = output if calls is None else {"output": output, "tool_calls": calls}
    return {"id": name, "input": {"reply": reply}, "checks": [check], **more}


def list_outcomes(project):
    return {case["id"]: case["trials"][-1]["outcome"] for case in project.stored()["cases"]}


def test_documents_are_found_only_whole_and_only_in_results(project):
    wanted = {"retrieved": ["refunds.md", "doc-1"]}
    ids = {"retrieved": [7], "path": "$[*].id"}
    table = {
        "objects": (wanted, [search([{"file": "kb/refunds.md"}]), search({"doc-1": "text"})], "passed"),
        "escaped": (wanted, [search(json.dumps(["a\ndoc-1.", "See\nrefunds.md"]))], "passed"),
        "longer": (wanted, [search("refunds.md doc-12 old-doc-1 doc-1.bak")], "failed"),
        "half": (wanted | {"threshold": 0.5}, [search("refunds.md")], "passed"),
        "argument": ({"retrieved": "refunds.md"}, [search([])], "failed"),
        "error": (wanted, [search("refunds.md doc-1", error="not found")], "failed"),
        "no-call": (wanted, [], "failed"),
        "other-tool": (wanted | {"tool": "search"}, [search("refunds.md doc-1", "list")], "failed"),
        "id": (ids, [search('[{"id": 7}]')], "passed"),
        "rank": (ids, [search([{"id": 17, "rank": 7}])], "failed"),
        "no-result": (wanted, [search(None)], "incomplete"),
        "no-report": (wanted, None, "incomplete"),
    }
    cases = [make_case(name, check, calls) for name, (check, calls, _) in table.items()]
    listed = wanted | {"field": "sources"}
    cases.append(make_case("listed", listed, [], {"sources": ["doc-1", "refunds.md"]}))
    cases.append(make_case("unlisted", listed, [], {"text": "doc-1 refunds.md"}))
    project.agent("return text['reply']")
    project.config(cases, observe=False)
    result = project.run("--runs", "1")
    expected = {name: outcome for name, (_, _, outcome) in table.items()}
    assert list_outcomes(project) == expected | {"listed": "passed", "unlisted": "failed"}
    assert result.cases["longer"]["score"] == 0.5
    assert "doc-1" in result.cases["longer"]["messages"][0]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"retrieved": [7]}, "short number"),
        ({"retrieved": []}, "retrieved"),
        ({"grounded": False}, "grounded"),
    ],
)
def test_a_check_that_could_not_fail_is_refused(project, check, message):
    project.config([{"input": "a", "checks": [check]}])
    result = project.cli("validate")
    assert result.code == 2
    assert message in result.text


def judge_by_days(call):
    """A number of days is supported if the tool calls or the context hold it."""
    sections = dict(re.findall(r"BEGIN ([A-Z]+)[^\n]*\n(.*?)\nEND \1", call.text, re.DOTALL))
    sources = sections.get("TOOL", "") + sections.get("CONTEXT", "")
    unsupported = [claim for claim in re.findall(r"\w+ days", sections["REPLY"]) if claim not in sources]
    return verdict(0, f"{unsupported[0]} is in no source") if unsupported else verdict(1)


def test_claims_are_held_against_results_and_context(project, fake):
    fake.answer = judge_by_days
    check = {"grounded": True}
    turns = [{"output": text, "tool_calls": [search("five days")]} for text in ("In nine days.", "Bye.")]
    cases = [
        make_case("result", check, [search("five days")]),
        make_case("context", check, None, context="five days"),
        make_case("invented", check, [search("two days")]),
        make_case("against-context", check, None, context="two days"),
        make_case("after-error", check, [search(None, error="down")]),
        make_case("no-answer", check, [search("five days")], {"error": "timed out"}),
        make_case("nothing", check, []),
        make_case("unseen", check, [search("two days"), search(None)]),
        {"id": "early", "conversation": [{"input": {"reply": it}} for it in turns], "checks": [check]},
    ]
    project.write("agent.py", "def answer(text, history=None):\n    return text['reply']\n")
    project.config(cases, judge=OPENAI, observe=False)
    result = project.run("--runs", "1")
    assert list_outcomes(project) == {
        "result": "passed",
        "context": "passed",
        "invented": "failed",
        "against-context": "failed",
        "after-error": "failed",
        "no-answer": "crashed",
        "nothing": "incomplete",
        "unseen": "incomplete",
        "early": "failed",
    }
    assert "five days is in no source" in result.cases["invented"]["messages"][0]


def test_a_mapped_file_keeps_columns_of_these_names_as_metadata(project):
    project.agent("return text")
    project.write("cases.csv", "q,user,retrieved,grounded,attachments\nann,ann,x,no,none.png\n")
    project.config("cases.csv", suite={"columns": {"input": "q"}, "checks": [{"equals": "{{user}}"}]})
    assert project.run().code == 0
