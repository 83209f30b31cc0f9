"""`generate` from logs, traces, stored runs and recordings of an agent."""

import json
import shutil

import pytest

from agentgate.capture.recording import RecordedResponse, RecordedStep
from agentgate.generate.transcripts import extract_conversation
from agentgate.redact import Redactor
from tests import tau
from tests.generate.support import MODEL, generate, let_agent_accept_history, read_cases
from tests.oracles import ROOT
from tests.project import Project


def test_logged_replies_become_cases_that_allow_other_words_and_catch_other_facts(project):
    prose = "Thank you for waiting. Order 1042 was refunded: $25.50 at 12:31."
    starts = ("We have now sent you", "Here it comes:", "We have now sent you")
    rows = {
        "Refund order 1042": (
            prose,
            "I have sent back $25.50 for 1042, at 14:02.",
            prose.replace("25", "125"),
        ),
        "Sort this: my card was charged twice": ("billing", "billing\n", "sales"),
        "Triage a cough": tuple(
            {"action": action, "confidence": sure, "why": f"It is {sure} likely to be a cold"}
            for action, sure in (("observe", 0.8), ("observe", 0.7), ("refer", 0.8))
        ),
        **{
            said: tuple(f"{start} {fact}, as you asked." for start, fact in zip(starts, facts, strict=True))
            for said, facts in {
                "Refund the bell": ("$250", "$250", "$250,000"),
                "Refund the pump": ("$260", "$260", "$1,260"),
                "Refund the lamp": ("$5", "$5", "$9"),
                "Refund order 1035": ("$35", "$35", "$95"),
                "Which code?": ("AB12", "AB12", "AB12C"),
            }.items()
        },
        "Pay it": tuple({"action": "pay", "sum": amount} for amount in (25.5, 25.5, 2.55)),
        "Who are you?": ("I am the helper of this shop.", "Well, I am the helper of the shop.", "Go away."),
    }

    def answers(version):
        return [{"input": said, "output": outputs[version]} for said, outputs in rows.items()]

    project.rows("log.jsonl", [*answers(0), answers(1)[0], {"input": "Hello", "error": "timeout"}])
    result = generate(project, "--from-traces", "log.jsonl")
    assert (result.code, result.json["duplicates"], result.json["model_calls"]) == (0, 1, 0)
    ids = [case["id"] for case in read_cases(project)]
    project.config("evals/generated.yaml", agent={"type": "recorded", "file": "answers.jsonl"})
    for version, passes in enumerate([1, 1, 0]):
        project.rows(
            "answers.jsonl", [row | {"id": id} for id, row in zip(ids, answers(version), strict=True)]
        )
        assert [case["passes"] for case in project.run().cases.values()] == [passes] * len(rows)


def test_real_trajectories_become_cases_that_their_own_replies_pass(project):
    rows = [row for row in tau.runs() if row["trial"] == 0]
    project.rows("log.jsonl", rows)
    cases = generate(project, "--from-traces", "log.jsonl").json["cases"]
    lines = {case["id"]: int(case["metadata"]["source"].rpartition(":")[2]) for case in cases}
    project.rows("answers.jsonl", [rows[line - 1] | {"id": id} for id, line in lines.items()])
    project.config("evals/generated.yaml", agent={"type": "recorded", "file": "answers.jsonl"})
    assert len(cases) >= 45
    assert all(case["passes"] for case in project.run().cases.values())


def test_a_run_gives_no_case_from_a_failure_or_from_redacted_or_truncated_text(project):
    project.env["SHOP_TOKEN"] = "hunter2-hunter2"
    project.agent("""
        special = {"long": "ok " * 2000, "leak": "ok " + os.environ["SHOP_TOKEN"], "wrong": "no"}
        return special.get(text, {"many": ["ok"] * 300} if text == "wide" else "ok then")
    """)
    let_agent_accept_history(project)
    inputs = ["fine", "long", "leak", "wide", "wrong", "x" * 5000, "use hunter2-hunter2"]
    cases = [{"input": said} for said in inputs]
    cases += [{"input": "later", "history": [{"role": "user", "content": "earlier"}]}]
    cases += [{"conversation": [{"input": "one"}, {"input": "two"}], "tags": ["edge-case", "nightly"]}]
    project.config(cases, suite={"checks": [{"contains": "ok"}]})
    project.run("--runs", "1")
    refused = generate(project, "--from-run", "latest")
    assert (refused.code, refused.json["duplicates"]) == (4, 2)
    result = generate(project, "--from-run", "latest", "--again", "--exact")
    assert sorted(result.json["skipped"].values()) == [1, 1, 5]
    first, second = read_cases(project)
    assert (first["input"], first["checks"]) == ("fine", [{"equals": "ok then"}])
    assert (len(second["conversation"]), second["tags"]) == (2, ["edge-case", "recorded"])
    project.config("evals/generated.yaml")
    assert project.run().code == 0


def test_traces_become_cases_or_examples_for_the_model(project, fake):
    project.agent("""return {"output": "Done.", "tool_calls": [{"name": "pay", "args": {"to": text}}]}""")
    project.config([{"input": "a", "expected": "Done."}])
    assert project.cli("trace", "--input", "Maria").code == 0
    generate(project, "--from-traces", ".agentgate/traces")
    (case,) = read_cases(project)
    assert case["checks"][1]["tools"]["calls"] == [{"name": "pay", "args": {"to": "Maria"}}]
    assert fake.calls == []
    assert generate(project, "--from-traces", ".agentgate/traces", "--model", MODEL, "--count", "1").code == 0
    assert "user: Maria\ncall: pay(" in fake.calls[0].text


def test_recordings_become_cases_that_pass_in_replay(tmp_path, project, fake):
    shutil.copytree(ROOT / "examples/replay-python", tmp_path / "own")
    own = Project(tmp_path / "own")
    cases = generate(project, "--from-traces", own / "recordings").json["cases"]
    assert cases == generate(own, "--from-traces", "recordings", "--again").json["cases"]
    assert [case["input"] for case in cases] == ["Refund order 1042", "Refund order 2077"]
    for name, case in zip(("delivered", "in-transit"), cases, strict=True):
        case["id"] = name
    config = (own / "agentgate.yaml").read_text().partition("suites:")[0]
    own.write("agentgate.yaml", f"{config}suites: {json.dumps([{'name': 'refunds', 'cases': cases}])}")
    assert own.run("--replay").code == 0

    generate(project, "--from-traces", own / "recordings", "--model", MODEL, "--count", "1")
    assert "You handle refunds." in fake.calls[0].text and '"name": "issue_refund"' in fake.calls[0].text


def make_message(role, text):
    return {"role": role, "content": text}


_USAGE = {"input_tokens": 1, "output_tokens": 1}
_CHAT = {"choices": [{"message": {"content": "Bye"}, "finish_reason": "stop"}]}
_EXCHANGES_BY_PATH = {
    "/chat/completions": (
        {"messages": [make_message("developer", "Rules"), make_message("user", "Hi")]},
        _CHAT,
    ),
    "/v1/messages": (
        {"system": [{"type": "text", "text": "Rules"}], "messages": [make_message("user", [{"text": "Hi"}])]},
        {"content": [{"type": "text", "text": "Bye"}], "stop_reason": "end_turn", "usage": _USAGE},
    ),
    "/responses": (
        {"instructions": "Rules", "input": "Hi"},
        {
            "status": "completed",
            "output": [{"type": "message", "content": [{"type": "output_text", "text": "Bye"}]}],
        },
    ),
    "/models/m:generateContent": (
        {"systemInstruction": {"parts": [{"text": "Rules"}]}, "contents": [{"parts": [{"text": "Hi"}]}]},
        {"candidates": [{"content": {"parts": [{"text": "Bye"}]}, "finishReason": "STOP"}]},
    ),
}


def make_step(path, body, reply):
    response = RecordedResponse(status=200, body=reply)
    return RecordedStep(kind="model", name="any", request={"path": path, "body": body}, response=response)


@pytest.mark.parametrize("path", _EXCHANGES_BY_PATH)
def test_a_conversation_is_read_from_each_providers_requests(path):
    conversation = extract_conversation([make_step(path, *_EXCHANGES_BY_PATH[path])], Redactor())
    assert (conversation.prompt, conversation.turns, conversation.history, conversation.reply.output) == (
        "Rules",
        ("Hi",),
        (),
        "Bye",
    )


@pytest.mark.parametrize(
    ("requests", "turns"),
    [
        ([["a"], ["a", "b"]], ("a", "b")),
        ([["classify: a"], ["answer: a"]], ()),
        ([[[{"type": "text", "text": "What is this?"}, {"type": "image_url"}]]], ()),
    ],
)
def test_only_one_conversation_in_text_gives_an_input(requests, turns):
    bodies = [{"messages": [make_message("user", text) for text in texts]} for texts in requests]
    assert (
        extract_conversation([make_step("/chat/completions", one, _CHAT) for one in bodies], Redactor()).turns
        == turns
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"input": "a", "output": "b"}\n{"output": "b"}', "log.jsonl:2: this row has no `input`"),
        ('{"input": "a", "output": "b"}\n{"input": ', "log.jsonl:2: not valid JSON"),
        ('{"format": "agentgate-trace", "version": 2}', "Upgrade agentgate"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(project, content, words):
    result = project.cli("generate", "--from-traces", project.write("log.jsonl", content))
    assert result.code == 2 and words in result.err
    assert not (project / "evals").exists()
