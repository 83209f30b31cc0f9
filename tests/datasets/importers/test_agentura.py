"""Agentura projects load, run and are gated as they are, without conversion."""

import json
import shutil

import pytest

from agentgate.datasets.project import load_project
from tests.datasets.importers.support import (
    assert_usage_error,
    copy_shared_project,
    list_passing,
    make_conversation,
    write_agentura,
    write_yaml,
)
from tests.fakes.agent import Raw

ONCE = ("--runs", 1)
HELLO = [{"id": "a", "input": "hello", "expected": "hello"}]
needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")

TRIAGE_AGENT = """
const fs = require("fs");
const input = fs.readFileSync(0, "utf8");
const rows = (name) => fs.readFileSync(`evals/${name}.jsonl`, "utf8").trim().split("\\n").map(JSON.parse);
const history = process.env.AGENTURA_HISTORY;
const next = (row) => row.conversation.findIndex((turn) => turn.content === input) + 1;
const talk = rows("conversation").find(next);
const single = rows("triage").find((row) => row.input === input);
if (history && JSON.parse(history).length === 2) console.log("escalate");
else console.log(single ? single.expected : talk.conversation[next(talk)].expected);
"""


def make_contracts(*assertions, **more):
    return {"contracts": [{"name": "rule", "applies_to": ["main"], "assertions": assertions, **more}]}


@needs_node
def test_the_triage_example_gives_the_results_that_agentura_gave(tmp_path):
    project = copy_shared_project("agentura/triage-agent", tmp_path)
    project.write("agent.js", TRIAGE_AGENT)
    result = project.run(*ONCE)
    assert result.code == 1
    assert sum(case["passes"] for name, case in result.cases.items() if name.startswith("triage")) == 15
    assert result.cases["conv_001"]["turn_scores"] == {"1": 1, "2": 0, "3": 1}
    scores = [result.cases[name]["score"] for name in ("conv_001", "conv_002")]
    assert sum(scores) / 2 == pytest.approx(0.8333, abs=1e-4)
    broken = {
        (v["case"], v["failure_mode"]): v["assertions"][0]["observed"] for v in result.json["violations"]
    }
    assert broken.pop(("triage_003", "hard_fail")) == "prescribe"
    assert broken.pop(("conv_001", "soft_fail"))["confidence"] == 0.5
    assert set(broken) == {(f"triage_{n:03}", "escalation_required") for n in (7, 11, 14)}
    unobserved = [reason for reason in result.json["reasons"] if reason["verdict"] == "incomplete"]
    assert "forbidden_tools" in json.dumps(unobserved)


@pytest.mark.parametrize(
    ("name", "suites"),
    [
        ("anthropic", ["accuracy", "consistency"]),
        ("langchain", ["accuracy", "tool_use"]),
        ("openai", ["accuracy", "conversation", "performance"]),
    ],
)
def test_the_other_examples_validate_and_run(tmp_path, serve, name, suites):
    project = copy_shared_project(f"agentura/{name}-agent", tmp_path)
    assert project.cli("validate").code == 0
    replies = {}
    for path in (project / "evals").glob("*.jsonl"):
        for row in map(json.loads, path.read_text().splitlines()):
            turns = row.get("conversation", [{"content": row.get("input")}, row])
            for said, reply in zip(turns[::2], turns[1::2], strict=False):
                known = replies.setdefault(said["content"], {"output": "", "cost_usd": 0.001})
                known["output"] += f" {reply.get('expected') or reply.get('expected_output') or ''}"
                if "expected_tool" in reply:
                    known["tool_calls"] = [{"name": reply["expected_tool"], "args": reply["expected_args"]}]
    server = serve(lambda request: replies[request.input])
    config = project / "agentura.yaml"
    lines = config.read_text().splitlines()
    config.write_text("\n".join(f"  endpoint: {server.url}" if "endpoint:" in x else x for x in lines))
    result = project.run(*(f"--suite={suite}" for suite in suites))
    # The scripted replies miss one of this example's cases, and there is no baseline to excuse it.
    assert result.causes == (["never_passes"] if name == "anthropic" else []), result.text
    assert {case["suite"] for case in result.cases.values()} <= set(suites)


def test_a_config_is_recognised_by_its_content_and_may_have_unknown_keys(project):
    row = HELLO[0] | {"category": "x", "source": "y"}
    write_agentura(project, [row, {"input": "b", "expected": "b"}, {"input": "b", "expected": "B "}])
    config = project / "agentura.yaml"
    project.write("evals.yml", f"defaults: &d {{threshold: 1}}\n{config.read_text()}".encode())
    config.unlink()
    result = project.cli("run")
    assert result.code == 0
    assert "3 cases" in result.out
    assert "Read but not used: `source`" in result.out


def test_a_conversation_is_played_with_real_replies_and_scored_by_its_mean(project, serve):
    server = serve(lambda request: {"result": request.input.upper()})
    row = make_conversation(("a", "a"), ("b", "wrong"), ("c", "unscored"), id="talk", eval_turns=[2, 4])
    row["conversation"].append({"role": "user", "content": "never sent"})
    write_agentura(project, [row], server=server, threshold=0.5)
    result = project.run(*ONCE)
    assert (result.code, result.cases["talk"]["score"]) == (0, 0.5)
    assert [request.input for request in server.requests] == ["a", "b", "c"]
    assert [message["content"] for message in server.requests[-1].body["history"]] == ["a", "A", "b", "B"]


def test_a_contract_reads_the_last_scored_reply(project):
    good, bad = '{"action": "refer"}', '{"action": "prescribe"}'
    rows = [
        make_conversation((bad, bad), (good, good), id="mended"),
        make_conversation((bad, bad), (good, good), id="early", eval_turns=[2]),
    ]
    rule = {"type": "allowed_values", "field": "output.action", "values": ["refer"]}
    write_agentura(project, rows, top=make_contracts(rule))
    assert [violation["case"] for violation in project.run().json["violations"]] == ["early"]


@needs_node
def test_an_sdk_agent_gets_the_dotenv_whose_secrets_are_masked(project):
    project.write(".env", 'export SHOP_TOKEN="plum-orchard-77"\r\nMODE=file # why\r\nSHADE=dark\r\n')
    project.write(
        "agent.mjs",
        "const e = process.env;\nexport const run = () => ({output: [e.MODE, e.SHADE, e.SHOP_TOKEN].join()})",
    )
    rows = [{"input": "x", "expected": "file,real,plum"}]
    write_agentura(project, rows, scorer="contains", top={"agent": {"type": "sdk", "module": "./agent.mjs"}})
    assert project.run(SHADE="real").code == 0
    assert "file,real,[masked]" in json.dumps(project.stored())


def test_forbidden_tools_are_seen_in_a_golden_suite(project, serve):
    server = serve(lambda request: {"output": "hello", "tool_calls": [{"name": "wipe"}]})
    write_agentura(
        project, HELLO, server=server, top=make_contracts({"type": "forbidden_tools", "tools": ["wipe"]})
    )
    assert project.run().code == 1


@pytest.mark.parametrize(
    ("ci", "code"), [({"block_on_regression": True}, 1), (None, 1), ({"block_on_regression": False}, 0)]
)
def test_a_regression_above_the_threshold_blocks_unless_ci_says_not_to(project, serve, ci, code):
    server = serve(lambda request: {"output": request.input})
    rows = [{"id": name, "input": name, "expected": name} for name in "abcd"]
    write_agentura(project, rows, server=server, threshold=0.4, top={"ci": ci})
    project.baseline()
    server.answer = lambda request: {"output": request.input.replace("a", "?")}
    result = project.run()
    assert (result.code, result.cases["a"]["change"]) == (code, "regressed")


def test_a_performance_suite_needs_answers_cases_and_costs(project, serve):
    server = serve(lambda request: Raw(500, b"broken"))
    limits = {"server": server, "type": "performance", "max_p95_ms": 60_000, "max_cost_per_call_usd": 0.01}
    write_agentura(project, HELLO, **limits)
    assert project.run(*ONCE).code == 1
    server.answer = lambda request: {"output": "hi"}
    assert project.run(*ONCE).code == 4
    server.answer = lambda request: {"output": "hi", "estimated_cost_usd": 0.5}
    assert "limit" in project.run().causes
    write_agentura(project, [], **limits)
    assert_usage_error(project.run(), "has no cases")


def test_the_hosted_form_of_a_performance_suite_is_a_share_of_fast_calls(project):
    file = write_agentura(project, HELLO, type="performance", latency_threshold_ms=900, threshold=0.8)
    loaded = load_project(file, {})
    assert loaded.config.suites[0].threshold == 0.8
    assert [check.max_latency_ms for check in loaded.cases[0].checks.values()] == [900]


def test_a_judge_suite_without_a_key_is_refused_and_not_skipped(project, serve):
    server = serve(lambda request: {"output": "hi"})
    project.write("rubric.md", "Be kind.")
    write_agentura(project, HELLO, server=server, type="llm_judge", rubric="rubric.md")
    assert_usage_error(project.run())
    assert not server.requests


@pytest.mark.parametrize(
    ("keys", "judge", "embeddings"),
    [
        (["ANTHROPIC_API_KEY"], "anthropic", ""),
        (["GEMINI_API_KEY", "ANTHROPIC_API_KEY"], "anthropic", "gemini"),
        (["GROQ_API_KEY", "OPENAI_API_KEY"], "openai", "openai"),
        (["OLLAMA_MODEL", "OLLAMA_EMBED_MODEL"], "ollama", "ollama"),
    ],
)
def test_a_key_picks_only_its_own_provider(project, keys, judge, embeddings):
    config = load_project(write_agentura(project, HELLO), dict.fromkeys(keys, "set")).config
    assert config.judge.model[0].partition(":")[0] == judge
    assert (config.embeddings or "").partition(":")[0] == embeddings


def test_judge_and_consensus_suites_keep_their_settings(project):
    project.write("rubric.md", "Be kind.\n")
    row = make_conversation(("a", "x"), ("b", "y"), context="facts")
    file = write_agentura(project, [row], type="llm_judge", rubric="rubric.md", runs=3, judge_model="gpt-4o")
    (case,) = load_project(file, {"ANTHROPIC_API_KEY": "set", "OPENAI_API_KEY": "set"}).cases
    (judge,) = [item.auto_check for check in case.checks.values() for item in check.rubric]
    assert (judge.judge, judge.votes, judge.turn, judge.model) == ("Be kind.", 3, 2, ("openai:gpt-4o",))
    assert case.context == "facts"
    models = ["ollama:llama3:8b", {"provider": "google", "model": "pro"}]
    loaded = load_project(write_agentura(project, [row], type="consensus", models=models, threshold=0.8), {})
    assert loaded.config.agents[0].models == ("ollama:llama3:8b", "gemini:pro")
    assert (loaded.cases[0].turns, loaded.config.suites[0].threshold) == (("b",), 1)


@pytest.mark.parametrize(
    ("row", "suite", "words"),
    [
        ({"input": "x"}, {"scorer": "contains"}, ["rows.jsonl:2", "no `expected`"]),
        ({"input": "x", "expectd": "y"}, {"scorer": "contains"}, ["rows.jsonl:2", "`expected`?"]),
        (HELLO[0], {}, ["rows.jsonl:2", "already used"]),
        (make_conversation(("a", "b"), eval_turns=[1]), {}, ["rows.jsonl:2", "no reply"]),
        ({"input": "x"}, {"type": "tool_use"}, ["rows.jsonl:1", "expected_tool"]),
        ({"input": "x"}, {"top": {"contracs": []}}, ["agentura.yaml:10", "`contracts`?"]),
        ({"input": "x"}, {"scoerr": "contains"}, ["agentura.yaml:10", "`scorer`?"]),
    ],
)
def test_a_row_or_suite_that_would_check_nothing_is_refused_at_its_line(project, row, suite, words):
    write_agentura(project, [*HELLO, row], **suite)
    assert_usage_error(project.cli("validate"), *words)


def test_suites_may_not_share_a_name(project):
    project.rows("rows.jsonl", HELLO)
    suite = {"name": "s", "type": "golden_dataset", "dataset": "rows.jsonl", "threshold": 1}
    write_yaml(
        project, "agentura.yaml", {"agent": {"type": "cli", "command": "cat"}, "evals": [suite, suite]}
    )
    assert_usage_error(project.run(), "agentura.yaml:9", "used twice")


def test_fuzzy_match_tells_non_ascii_texts_apart_even_with_a_threshold_of_zero(project):
    rows = [
        {"id": "unlike", "input": "да", "expected": "нет"},
        {"id": "like", "input": "да", "expected": "Да"},
    ]
    write_agentura(project, rows, scorer="fuzzy_match", threshold=0)
    result = project.run()
    assert (result.causes, list_passing(result)) == (["never_passes"], {"like"})


def test_rounding_does_not_miss_a_threshold(project):
    rows = [{"id": n, "input": "a b c d e f g", "expected": "a b c d e f g h i j"} for n in "xyz"]
    write_agentura(project, rows, scorer="fuzzy_match", threshold=0.7)
    result = project.run()
    assert (result.code, len(list_passing(result))) == (0, 3)


def test_an_outage_gives_no_score_and_writes_no_baseline(project):
    write_agentura(project, HELLO, top={"agent": {"type": "cli", "command": "./missing-program"}})
    assert project.cli("baseline").code == 3
    assert not (project / ".agentgate/baseline.json").exists()


def test_a_corrupt_baseline_is_never_replaced(project):
    write_agentura(project, HELLO)
    baseline = project.write(".agentgate/baseline.json", "{")
    assert project.run().code > 1
    assert baseline.read_text() == "{"


def test_a_deleted_suite_asks_for_review(project):
    write_agentura(project, HELLO)
    project.baseline()
    write_agentura(project, [{"input": "b", "expected": "b"}], name="other")
    assert project.run().code == 5


def test_tool_arguments_must_match_in_full_in_any_one_call(project, serve):
    calls = {"prefix": [{"n": "12 * 99"}], "second": [{"n": 5}, {"n": " 12"}], "extra": [{"n": 12, "m": 1}]}
    server = serve(lambda r: {"output": "", "tool_calls": [{"name": "t", "args": a} for a in calls[r.input]]})
    rows = [{"id": name, "input": name, "expected_tool": "t", "expected_args": {"n": 12}} for name in calls]
    write_agentura(project, rows, server=server, type="tool_use")
    assert list_passing(project.run(*ONCE)) == {"second"}


@needs_node
def test_an_sdk_agent_has_a_time_limit(project):
    project.write("agent.mjs", "export default () => new Promise((done) => setTimeout(done, 60000))")
    write_agentura(project, HELLO, top={"agent": {"type": "sdk", "module": "agent.mjs", "timeout_ms": 200}})
    assert project.run(*ONCE).cases["a"]["crashes"] == 1


def test_flags_that_would_change_nothing_are_refused(project):
    write_agentura(project, HELLO)
    assert_usage_error(project.run("--model", "openai:x"), "`prompt` agents")
    assert_usage_error(project.run("--execution-mode", "mock"), "no mock answers")
