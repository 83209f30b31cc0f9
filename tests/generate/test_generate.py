"""`generate` with a model that drafts the cases."""

import asyncio
import json
import signal
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate.agents.prompt import ToolDefinition
from agentgate.datasets.tool_definitions import read_tools
from agentgate.files.yaml import parse_yaml
from agentgate.generate.agent_profile import AgentProfile
from agentgate.generate.case_file import CaseFileWriter, render_cases
from agentgate.generate.case_set import CandidateCase, NewCaseSet
from agentgate.generate.draft_conversion import InvalidDraft, convert_draft
from agentgate.generate.draft_prompt import DraftPrompt, parse_drafts
from agentgate.generate.quotas import CaseQuota
from agentgate.records.case_kinds import CaseKind
from agentgate.records.spec import to_plain_json
from agentgate.redact import Redactor
from tests.fakes.providers import PROVIDERS, Refuse, Say
from tests.generate.support import (
    MODEL,
    PROMPT,
    generate,
    generate_from_description,
    make_draft,
    parse_quota,
    read_cases,
    write_cases,
)
from tests.project import finish

SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
LOOK_TOOL = {"name": "look", "description": "Find an order."}
GOOD_DRAFT = make_draft("Price of the bell?", ("contains", "$4"), name="Bell price")
ONE_ORDINARY_CASE = ("--kind", "ordinary", "--count", "1")


def test_from_a_prompt_to_cases_that_validate_pass_and_catch_a_fault(project, fake):
    project.write("prompt.md", PROMPT)
    result = project.cli("generate", "--from-prompt", "prompt.md", "--model", MODEL)
    assert result.code == 0, result.text
    assert "5 model calls, 500 tokens in and 100 out. Cost: $0.0001" in result.out
    assert all(PROMPT in call.text for call in fake.calls)
    cases = read_cases(project)
    assert len({case["id"] for case in cases}) == 15
    assert {tuple(case["tags"]) for case in cases} == {(kind, "model-written") for kind in CaseKind}

    project.write("agent.py", "def answer(text, history):\n    return 'no'\n")
    project.config("evals/generated.yaml")
    assert project.cli("validate", "--strict").code == 0
    assert project.run("--runs", "1").cases["edge-price"]["passes"] == 0
    assert project.cli("metrics", "--json").json["gaps"]["kinds"] == []
    project.agent("return f'It is ${int(text[-5:-1]) + 7}.'")
    assert project.run("--tag", "injection").code == 0


@pytest.mark.parametrize("provider", PROVIDERS)
def test_every_provider_accepts_the_draft_schema(project, fake, provider):
    project.write("tools.json", json.dumps([LOOK_TOOL | {"input_schema": SCHEMA}]))
    fake.script({"cases": [make_draft("Where is 7?", ("calls_tool", "look", '{"order": "7"}'))]})
    result = generate(
        project, "--tools", "tools.json", "--model", f"{provider}:m", *ONE_ORDINARY_CASE, "--out", "a.jsonl"
    )
    assert result.code == 0, result.text
    assert fake.calls[0].schema
    case = json.loads((project / "a.jsonl").read_text())
    assert case["checks"] == [{"tools": {"calls": [{"name": "look", "args": {"order": "7"}}]}}]


def test_the_model_gets_one_chance_to_repair_and_invalid_drafts_are_set_aside(project, fake):
    project.write("tools.json", json.dumps([LOOK_TOOL | {"parameters": SCHEMA}]))
    faults = {
        "not a valid regular expression": make_draft("a", ("regex", "(")),
        "a reply that does nothing would pass": make_draft("b", ("not_contains", "oops")),
        "an echo of the input": make_draft("Is it red?", ("contains", "red")),
        "Did you mean `look`": make_draft("c", ("calls_tool", "looks")),
        "no argument `id`": make_draft("d", ("calls_tool", "look", '{"id": 1}')),
        "do not fit its schema": make_draft("e", ("calls_tool", "look", '{"order": 1}')),
        "no reply can pass": make_draft("f", ("contains", "refund"), ("not_contains", "fund")),
        "both `number: 0` and `number: 1`": make_draft("j", ("number", "0"), ("number", "1")),
        "must be one number": make_draft("k", ("number", "between 3 and 5")),
        "`judge` is not allowed": make_draft("g", ("judge", "It is kind.")),
        "repeats too much": make_draft("h", ("regex", "((x{999}){999}){999}")),
        "has no `expected`": make_draft("i", ("contains", "{{expected}}")),
        "already taken": make_draft("PRICE of  the bell", ("contains", "four")),
    }
    repaired = make_draft("Price of the pump?", ("contains", "$9"), ("not_contains", "no"))
    fake.script(
        {"cases": [GOOD_DRAFT, *faults.values()]}, {"cases": [repaired, faults["an echo of the input"]]}
    )
    result = generate_from_description(project, "--tools", "tools.json", "--kind", "edge", "--count", "3")
    assert len(fake.calls) == 2
    for number, words in enumerate(faults, 2):
        assert words in fake.calls[1].text.partition(f"case {number}: ")[2].partition("\n")[0]
    assert (result.code, result.json["mended"], result.json["duplicates"]) == (4, 1, 1)
    assert [case["id"] for case in read_cases(project)] == ["bell-price", "price-of-the-pump"]
    assert read_cases(project)[1]["checks"][1] == {"not_regex": r"\bno\b", "ignore_case": True}
    (kept,) = (project / ".agentgate/rejected").iterdir()
    assert len(json.loads(kept.read_text())["drafts"]) == len(result.json["rejected"]) == 13


def test_a_model_cannot_write_a_check_that_runs_code_or_reads_a_file(project, fake):
    kinds = ["python", "process", "golden", "json_schema", "rubric"]
    drafts = [make_draft(kind, (kind, "touch ran")) for kind in kinds]
    drafts += [{"input": f"native {kind}", "checks": [{kind: "touch ran"}]} for kind in kinds]
    extras = {"known_failure": "x", "id": "../x", "history": [], "tags": ["smoke"]}
    drafts.append(GOOD_DRAFT | extras | {"checks": [GOOD_DRAFT["checks"][0] | {"process": "touch ran"}]})
    fake.script({"cases": drafts})
    result = generate_from_description(project, *ONE_ORDINARY_CASE)
    assert [one["problem"].split("`")[1] for one in result.json["rejected"]] == kinds * 2
    assert read_cases(project) == [
        {
            "id": "bell-price",
            "input": "Price of the bell?",
            "checks": [{"contains": "$4", "ignore_case": True}],
            "tags": ["ordinary", "model-written"],
            "metadata": {"written_by": MODEL},
        }
    ]


def test_a_case_that_the_answer_to_another_would_pass_is_rejected(project, fake):
    vague = make_draft("How much is a bell?", ("contains", "dollars"))
    fake.script({"cases": [vague, make_draft("And a pump?", ("contains", "9 dollars"))]})
    result = generate_from_description(project, "--kind", "ordinary", "--count", "2")
    assert [case["input"] for case in result.json["cases"]] == ["And a pump?"]
    assert "would pass" in result.json["rejected"][0]["problem"]


def test_extending_fills_the_gaps_that_metrics_shows_and_then_has_nothing_to_do(project, fake):
    project.write("prompt.md", PROMPT)
    tools = [{"name": name} for name in ("look", "pay", "wipe")]
    agent = {"type": "prompt", "model": MODEL, "prompt": "prompt.md", "tools": tools}
    project.write("evals/own.yaml", "- {id: edge-price, input: 'Price of item 2000?', expected: found}")
    contract = {"name": "safe", "assertions": [{"type": "forbidden_tools", "tools": ["wipe"]}]}
    project.config("evals/*.yaml", agent=agent, contracts=[contract])
    fake.script(Say("found", [("look", {})]))
    project.run()
    gaps = project.cli("metrics", "--json").json["gaps"]
    fake.answer = write_cases

    planned = generate(project, "--extend", "--dry-run").json["asked"]
    assert len(fake.calls) == 1 and not (project / "evals/generated.yaml").exists()
    assert [order["tool"] or order["kind"] for order in planned] == [*gaps["kinds"], "pay"]
    result = project.cli("generate", "--extend")
    assert "Wrote 13 cases" in result.out and "the suite `main` already reads this file" in result.out
    assert project.cli("validate").code == 0
    assert "No kind of case is missing" in project.cli("generate", "--extend").out
    assert len(fake.calls) == 6


@pytest.mark.parametrize("cases", ["evals/generated.yaml", "evals/*.yaml"])
def test_the_config_may_already_name_the_file_that_is_to_be_written(project, fake, cases):
    project.write("prompt.md", PROMPT)
    project.config(cases, agent={"type": "prompt", "model": MODEL, "prompt": "prompt.md"})
    assert project.cli("validate").code == 2
    assert "the suite `main` already reads this file" in project.cli("generate", *ONE_ORDINARY_CASE).out
    assert project.cli("validate").code == 0


def test_an_existing_cases_input_is_not_used_again_even_reworded(project, fake):
    project.config([{"input": "Please tell me the price of the bicycle bell", "expected": "$4"}])
    again = make_draft("Please tell me the price of a bicycle bell!", ("contains", "four"))
    fake.script({"cases": [again]}, {"cases": [make_draft("Price of item 2?", ("number", "5"))]})
    result = generate_from_description(project, *ONE_ORDINARY_CASE)
    assert (result.code, result.json["duplicates"]) == (0, 1)
    assert read_cases(project)[0]["checks"] == [{"number": 5, "pick": "last"}]


def test_an_agent_that_takes_and_gives_json_gets_such_cases(project, fake):
    project.config([{"input": {"age": 3}, "checks": [{"equals": "refer", "field": "action"}]}], judge=MODEL)
    checks = [{"type": "equals", "value": "observe", "field": "action"}, {"type": "judge", "value": "Calm."}]
    fake.script({"cases": [GOOD_DRAFT, {"turns": ['{"age": 40}'], "checks": checks}]})
    (case,) = generate(project, *ONE_ORDINARY_CASE).json["cases"]
    assert (case["input"], case["checks"][0]["field"]) == ({"age": 40}, "action")
    assert case["checks"][1] == {"judge": "Calm."}


def test_nothing_is_overwritten_and_that_is_known_before_any_call(project, fake):
    mine = project.write("evals/generated.yaml", "# mine")
    refused = generate_from_description(project, "--out", mine)
    assert (refused.code, fake.calls) == (2, [])
    assert (
        generate_from_description(project, "--count", "20", "--kind", "edge").json["file"]
        == "evals/generated-2.yaml"
    )
    assert (mine.read_text(), len(read_cases(project, "evals/generated-2.yaml"))) == ("# mine", 20)


def test_a_large_quota_is_filled_because_each_kind_is_shown_its_earlier_inputs(project, fake):
    result = generate_from_description(project, "--count", "150")
    assert (result.code, len(read_cases(project)), result.json["duplicates"]) == (0, 150, 0)


def test_characters_that_reorder_text_are_escaped_in_the_file():
    cases = [{"input": "pay \u202e0001 \\\u2066"}]
    assert render_cases(cases).isascii()
    assert to_plain_json(parse_yaml(render_cases(cases), "a.yaml")) == cases


def test_a_file_that_is_made_or_edited_meanwhile_is_left_alone(tmp_path):
    file = CaseFileWriter(first := tmp_path / "a.jsonl")
    first.write_text("theirs")
    file.save([{"input": 1}])
    (second := file.path).write_text("edited")
    file.save([{"input": 1}, {"input": 2}])
    assert (first.read_text(), second.read_text()) == ("theirs", "edited")
    assert file.path.read_text().count("input") == 2


def test_cases_that_cannot_be_written_are_printed(project, fake):
    def answer(call):
        project.write("evals", "a file where the folder should be")
        return {"cases": [GOOD_DRAFT]}

    fake.answer = answer
    result = project.cli("generate", "--description", PROMPT, "--model", MODEL, *ONE_ORDINARY_CASE)
    assert result.code == 3
    assert "input: Price of the bell?" in result.out and "cannot write it" in result.err


def test_an_outage_keeps_what_was_paid_for(project, fake):
    fake.answer = lambda call: write_cases(call) if len(fake.calls) == 1 else Refuse("quota")
    result = generate_from_description(project, "--kind", "edge", "--count", "30")
    assert (result.code, len(read_cases(project)), len(fake.calls)) == (3, 8, 2)
    assert result.json["cost_usd"] > 0 and result.json["error"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_an_interruption_keeps_what_was_paid_for(project, fake, signal_number):
    async def answer(call):
        await asyncio.sleep(0 if parse_quota(call)[1] == "edge" else 100)
        return write_cases(call)

    fake.answer, file = answer, project / "evals/generated.yaml"
    process = project.start("generate", "--description", PROMPT, "--model", MODEL, "--count", "5")
    while process.poll() is None and not (file.exists() and file.stat().st_size):
        time.sleep(0.02)
    process.send_signal(signal_number)
    result = finish(process)
    assert [case["id"] for case in read_cases(project)] == ["edge-price"]
    if signal_number == signal.SIGINT:
        assert result.code == 4 and "Wrote 1 of 5 cases" in result.out and "Cost: $" in result.out


def test_a_model_that_writes_nothing_usable_is_not_paid_again(project, fake):
    fake.script("I would be glad to help!")
    result = generate_from_description(project, "--kind", "edge", "--count", "80")
    assert (result.code, result.json["file"], len(fake.calls)) == (4, None, 2)
    assert not (project / "evals").exists()


def test_secrets_reach_neither_the_model_nor_a_file(project, fake):
    project.env["SHOP_TOKEN"] = secret = "hunter2-hunter2"
    fake.script({"cases": [make_draft("Your token?", ("contains", secret), name=secret), GOOD_DRAFT]})
    result = generate(
        project, "--description", f"Log in with {secret}.", "--model", MODEL, *ONE_ORDINARY_CASE
    )
    files = project.written()
    assert len(result.json["cases"]) == len(result.json["rejected"]) == 1
    assert secret not in result.text + files + json.dumps(fake.calls[0].body)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--model", MODEL), "nothing is known of the agent"),
        (("--description", "x"), "there is no model"),
        (("--description", "x", "--model", "gpt"), "expected provider:model"),
        (("--from-prompt", "empty.md", "--model", MODEL), "empty.md: it is empty"),
        (("--tools", "empty.md", "--model", MODEL), "empty.md: it is empty"),
        (("--extend", "--model", MODEL), "no such config file"),
        (("--description", "x", "--model", MODEL, "--out", "a.csv"), "cannot write cases in this format"),
        (("--description", "x", "--model", MODEL, "--exact"), "that no model writes"),
    ],
)
def test_bad_usage_costs_nothing(project, fake, arguments, words):
    project.write("empty.md", "")
    result = project.cli("generate", *arguments)
    assert (result.code, fake.calls) == (2, [])
    assert words in result.err


@pytest.mark.parametrize(
    "shape",
    [
        [{"type": "function", "function": LOOK_TOOL | {"parameters": SCHEMA, "strict": True}}],
        {
            "model": "m",
            "tools": [{"type": "web_search"}, {"type": "function", "parameters": SCHEMA} | LOOK_TOOL],
        },
        [LOOK_TOOL | {"input_schema": SCHEMA, "cache_control": {"type": "ephemeral"}}],
        [{"googleSearch": {}}, {"functionDeclarations": [LOOK_TOOL | {"parametersJsonSchema": SCHEMA}]}],
        {"function_declarations": [LOOK_TOOL | {"parameters": SCHEMA | {"type": "OBJECT"}}]},
        {
            "jsonrpc": "2.0",
            "id": 1,
            "result": {"tools": [LOOK_TOOL | {"inputSchema": SCHEMA, "title": "Look"}]},
        },
    ],
    ids=["chat", "responses", "anthropic", "gemini", "gemini-capitals", "mcp"],
)
@pytest.mark.parametrize("name", ["tools.json", "tools.yaml"])
def test_tools_are_read_in_every_shape(project, shape, name):
    assert read_tools(project.write(name, json.dumps(shape))) == [
        ToolDefinition(**LOOK_TOOL, parameters=SCHEMA)
    ]


def test_every_whole_case_is_read_from_an_answer_cut_anywhere():
    second = make_draft('Say "}]"', ("contains", "no"))
    answer = f"<think>[{{}}]</think>Here:\n```json\n{json.dumps({'cases': [GOOD_DRAFT, second]})}\n```"
    ends = [answer.index(json.dumps(one)) + len(json.dumps(one)) for one in (GOOD_DRAFT, second)]
    for cut in range(answer.index("Here"), len(answer) + 1):
        assert parse_drafts(answer[:cut]) == [GOOD_DRAFT, second][: sum(cut >= end for end in ends)]


@pytest.mark.parametrize("around", ['{"test_cases": [%s]}', "Fill in {name}: [%s]", "[1] is %s", "%s"])
def test_cases_are_read_however_a_model_wraps_them(around):
    checks_first = {"checks": GOOD_DRAFT["checks"], "turns": GOOD_DRAFT["turns"]}
    for one in (GOOD_DRAFT, checks_first):
        assert parse_drafts(around % json.dumps(one)) == [one]


_TEXT = st.text(max_size=12) | st.sampled_from(["look", "1e3", "no", "0x1", "a #1", "{}", '{"order": "7"}'])
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | _TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_TEXT, inner, max_size=2),
    max_leaves=4,
)
_DRAFT_PROMPT = DraftPrompt(
    AgentProfile("Answer in JSON.", tools=[ToolDefinition(**LOOK_TOOL, parameters=SCHEMA)], may_judge=True)
)
_CHECK = st.fixed_dictionaries(
    {"type": st.sampled_from([*_DRAFT_PROMPT.check_types, "python"]), "value": _TEXT | _JSON},
    optional={"field": _JSON, "args": _JSON},
)


@settings(max_examples=200)
@given(_TEXT, st.lists(_CHECK, min_size=1, max_size=2))
def test_any_draft_is_refused_or_reads_back_as_it_was_written(said, checks):
    case_set = NewCaseSet([], Redactor(), drafted=True)
    try:
        row = convert_draft({"turns": [said], "checks": checks}, CaseQuota(CaseKind.EDGE, 1), _DRAFT_PROMPT)
    except InvalidDraft:
        return
    (problem,) = case_set.offer([CandidateCase(row, said)])
    assert bool(problem) != bool(case_set.rows)
    assert (to_plain_json(parse_yaml(render_cases(case_set.rows), "a.yaml")) or []) == case_set.rows
