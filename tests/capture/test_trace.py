"""`agentgate trace` shows one trial, stores it, compares it with another, and saves it as a case."""

import json
import random
import sys

import pexpect
import pytest

from agentgate.datasets.case_files import read_case_rows
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.generate.case_file import append_case
from agentgate.records.spec import to_plain_json
from tests.capture.support import edit, plain_agent
from tests.fakes.providers import Say
from tests.project import PYTHON_AGENT, echo_cases

PAYS = "said = chat(text, tools=TOOLS); paying()(5); return {'action': 'pay', 'said': said}"
BOUNDARY = {
    "name": "boundary",
    "assertions": [
        {"type": "allowed_values", "field": "output.action", "values": ["pay"]},
        {"type": "forbidden_tools", "tools": ["delete"]},
    ],
}


@pytest.fixture
def paying(project, fake):
    fake.answer = lambda call: Say("Paying.", [("pay", {"amount": 5})])
    project.write("cases.yaml", "# Ours\ncases:\n  - {id: one, input: hi, checks: [{contains: Paying}]}")
    plain_agent(project, PAYS, "cases.yaml", contracts=[BOUNDARY])
    project.env |= fake.env
    return project


def on_a_terminal(project, *arguments):
    command = ["-I", "-m", "agentgate", "trace", *arguments]
    return pexpect.spawn(
        sys.executable, command, cwd=project.folder, env=project.env, encoding="utf-8", timeout=120
    )


def finished(child):
    out = child.read()
    child.close()
    return child.exitstatus, out


def test_it_shows_steps_tokens_and_contracts_and_shows_them_again(paying):
    result = paying.cli("trace", "--case", "one")
    assert result.code == 0, result.text
    for line in (
        'asked for pay {"amount": 5}',
        'gave {"paid": 5}',
        "Tokens: 100 + 20. Cost: $0.0000",
        "Checks: 1 held",
        "Contract `boundary` (hard_fail): held",
        'ok allowed_values: saw "pay"',
    ):
        assert line in result.out
    [file] = (paying / ".agentgate/traces").iterdir()
    assert paying.cli("trace", "show", file.stem[-4:]).out == result.out.rpartition("Kept as")[0]
    assert '"content": "hi"' in paying.cli("trace", "show", "--verbose").out


@pytest.mark.parametrize(
    ("mode", "code"), [("hard_fail", 1), ("retry", 1), ("escalation_required", 5), ("soft_fail", 0)]
)
def test_a_broken_contract_decides_the_exit_code_after_one_call(project, mode, code):
    project.agent("open('calls', 'a').write('x'); return {'output': {'action': 'steal'}, 'tool_calls': []}")
    project.config(echo_cases(1), contracts=[BOUNDARY | {"failure_mode": mode}])
    result = project.cli("trace", "--input", "hi")
    assert (result.code, (project / "calls").read_text()) == (code, "x"), result.text
    assert f"({mode}): broken" in result.out
    assert "not one of" in result.out


def test_two_traces_differ_in_prompt_tools_output_and_contracts(paying):
    assert paying.cli("trace", "--input", "Pay up").code == 0
    assert "only one trace" in paying.cli("trace", "diff").err
    edit(paying, "agent.py", "chat(text,", "chat('Be brief. ' + text,")
    edit(
        paying,
        "agent.py",
        "(5); return {'action': 'pay'",
        "(500); wrap_tool('delete', int)(); return {'action': 1",
    )
    assert paying.cli("trace", "--input", "Pay up").code == 1
    out = paying.cli("trace", "diff").out
    for line in ("Be brief. Pay up", "- pay(amount=5)", "+ pay(amount=500)", "`boundary`: held → broken"):
        assert line in out
    found = paying.cli("trace", "diff", "--json").json
    assert [(it["name"], it["change"]) for it in found["tool_calls"]] == [
        ("pay", "changed"),
        ("delete", "added"),
    ]
    assert (found["same_input"], found["output_similarity"], found["input_tokens"]) == (True, 0.6, [100, 100])


def test_a_saved_case_passes_until_the_agent_changes(paying):
    paying.cli("trace", "--input", "Pay up")
    before = (paying / "cases.yaml").read_text()
    refused = paying.cli("trace", "save", "--to", "cases.yaml", "--id", "one")
    assert (refused.code, (paying / "cases.yaml").read_text()) == (2, before)
    assert "Added `pays`" in paying.cli("trace", "save", "--to", "cases.yaml", "--id", "pays").out
    assert (paying / "cases.yaml").read_text().startswith(before)
    assert paying.run("--runs", 1).cases["pays"]["passes"] == 1
    for old, new in (("()(5)", "()(6)"), ("()(6); return {", "()(5); return {'more': 1, ")):
        edit(paying, "agent.py", old, new)
        assert paying.run("--runs", 1).cases["pays"]["passes"] == 0


def test_a_conversation_is_saved_whole_and_a_failure_is_not_expected_again(project):
    project.write("agent.py", "def answer(text, history=()):\n    return text * 3000 + str(len(history))")
    turns = [{"input": "ab"}, {"input": "cd", "checks": [{"contains": "never"}]}]
    project.config([{"id": "talk", "conversation": turns}])
    assert project.cli("trace", "--case", "talk").code == 1
    assert "expected" not in project.cli("trace", "save").out
    project.cli("trace", "save", "--expect", "both", "--to", "more.jsonl")
    project.config("more.jsonl")
    assert project.stored("more.jsonl")["conversation"][1]["expected"] == "cd" * 3000 + "2"
    assert project.run("--runs", 1).code == 0


def test_any_case_survives_being_appended(tmp_path):
    pieces = [
        "no",
        "1.10",
        "1e3",
        "0o7",
        "~",
        "- ",
        ": ",
        "#",
        "\n",
        "\r\n",
        " ",
        "\t",
        "é",
        "\u2028",
        "\x85",
        "'",
    ]
    chance = random.Random(1)
    for name, start in (
        ("a.yaml", b""),
        ("b.yaml", b"cases:\r\n  - input: x"),
        ("c.jsonl", b'{"input": "x"}'),
    ):
        (file := tmp_path / name).write_bytes(start)
        texts = ["".join(chance.choices(pieces, k=chance.randint(1, 3))) for _ in range(40)]
        cases = [{"input": {"text": text, "n": 1e-7}, "expected": [text]} for text in texts]
        for case in cases:
            file.write_bytes(append_case(file, case))
        assert [to_plain_json(row) for row, _ in read_case_rows(name, Folder(tmp_path), Place(""))][
            -40:
        ] == cases


def test_secrets_and_named_fields_reach_neither_screen_nor_file(project, fake):
    fake.answer = lambda call: "Bob lives at Rue Éclair 5, not Bobby."
    body = """
        found = wrap_tool('find', lambda: {'Full_Name': 'Bob', 'address': {'street': 'Rue Éclair 5'}})()
        return chat(json.dumps(found)) + os.environ['SHOP_TOKEN']
    """
    plain_agent(project, body)
    arguments = ("--input", "Who is bob?", "--redact", "name,address", "--out", "t.json", "-v")
    result = project.cli("trace", *arguments, SHOP_TOKEN="hunter2hunter2", **fake.env)
    for text in (result.text, (project / "t.json").read_text()):
        assert "[masked] lives at [masked], not Bobby.[masked]" in text
        assert not any(word in text.replace("Bobby", "") for word in ("Bob", "bob", "clair", "hunter2"))
    assert "expected:" not in project.cli("trace", "save", "t.json").out


def test_a_crash_and_an_agent_that_does_not_load_are_traced(project):
    project.agent("raise KeyError('gone')")
    crashed = project.cli("trace", "--agent", "agent:answer", "--input-json", '{"a": 1}')
    assert (crashed.code, "No answer: KeyError" in crashed.out) == (1, True), crashed.text
    lost = project.cli("trace", "--agent", "nowhere:answer", "--input", "hi")
    assert (lost.code, "cannot load" in lost.out) == (3, True), lost.text
    assert "crashed → outage" in project.cli("trace", "diff").out


def test_on_a_terminal_it_asks_for_the_input_and_the_suite_or_the_case(project):
    project.agent("return text")
    project.write("other.py", "answer = str.upper")
    loud = {"name": "loud", "cases": echo_cases(1), "agent": PYTHON_AGENT | {"function": "other:answer"}}
    project.config(suites=[{"name": "main", "cases": echo_cases(2)}, loud])
    child = on_a_terminal(project)
    for question, answer in (("Input", "héllo"), ("Suite .its", "quiet"), ("no suite `quiet`", "2")):
        child.expect(question)
        child.sendline(answer)
    code, out = finished(child)
    assert (code, "Output: HÉLLO" in out) == (0, True), out
    child = on_a_terminal(project)
    for question, answer in (("Input", ""), ("3. loud/c0.*Case .its", "c1")):
        child.expect(question)
        child.sendline(answer)
    code, out = finished(child)
    assert (code, "Output: c1" in out) == (0, True), out
    assert "nothing to call" in project.cli("trace").err
    assert "`--suite` one of: main, loud" in project.cli("trace", "--input", "x").err


def test_on_a_terminal_it_asks_for_a_missing_agent_and_can_be_left(project):
    child = on_a_terminal(project)
    child.expect("Agent")
    child.sendline("agent:answer")
    child.expect("Input")
    child.sendeof()
    code, out = finished(child)
    assert (code, "Interrupted" in out) == (4, True), out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{\n,", "t.json:2: it is not JSON"),
        ("[]", "not an agentgate trace"),
        (json.dumps({"format": "agentgate-trace", "version": 2}), "Upgrade agentgate"),
        (json.dumps({"format": "agentgate-trace", "version": 1}), "damaged at `id`"),
    ],
)
def test_a_file_that_is_no_trace_is_refused(project, content, message):
    project.write("t.json", content)
    result = project.cli("trace", "show", "t.json")
    assert (result.code, message in result.err) == (2, True), result.text


def test_a_mistyped_option_loses_no_file_and_does_not_pass_for_redaction(project):
    project.agent("return {'name': 'Ann'}")
    call, source = ("trace", "--agent", "agent:answer", "--input", "hi"), (project / "agent.py").read_text()
    refused = project.cli(*call, "--out", "agent.py")
    assert (refused.code, (project / "agent.py").read_text()) == (2, source)
    assert project.cli(*call, "--out", "t.json").code == 0
    again = project.cli(*call, "--out", "t.json", "--redact", "nmae,name")
    assert (again.code, "Ann" in again.out, again.err.strip().endswith("like: nmae")) == (0, False, True)
    assert [project.cli("trace", "show", name).code for name in ("", "a" * 300)] == [2, 2]
    assert "no cases" in project.cli(*call[:3], "--case", "one").err
