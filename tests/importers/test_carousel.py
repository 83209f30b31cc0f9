import json

import pytest

from agentgate.config.project import LoadOptions
from agentgate.datasets.importers.providers import infer_provider
from agentgate.datasets.project import find_config, load_project
from agentgate.records.checks import needs_a_model
from tests.importers.support import MOCK, carousel, case, copy_of, dump, has, passing, refused

# The predictions are for `rules` forced on every case. These three name `golden` as their own evaluator,
# which we honour, and their mock answers share under 30% of their lines with their golden files.
UNLIKE_THEIR_GOLDEN = {
    "accessibility-auditor/positive-missing-alt-and-div-button",
    "ci-failure-triager/positive-oom-kill",
    "error-message-improver/positive-null-pointer-with-context",
}


def item(name, weight, check=None, **more):
    return {"id": name, "description": f"About {name}", "weight": weight, "auto_check": check, **more}


def evaluator(name, **settings):
    return {"evaluator_config": {"evaluator": name, **settings}}


def loaded(path, environment=(), **options):
    return load_project(find_config(path), dict(environment), LoadOptions(**options))


def test_the_six_examples_get_the_predicted_verdicts(tmp_path):
    project = copy_of("agentcarousel", tmp_path)
    predicted = json.loads((project / "predicted-verdicts.json").read_text())
    seen = {}
    for name in {row["fixture"] for row in predicted}:
        result = project.run(project / "fixtures" / name, *MOCK, cwd=tmp_path)
        assert result.code == (0 if len(passing(result)) == len(result.cases) else 1)
        seen |= result.cases
    assert len(seen) == len(predicted) == 30
    for row in predicted:
        ours = seen[row["id"]]
        if row["id"] in UNLIKE_THEIR_GOLDEN:
            assert ["/golden/" in f"/{message.lstrip('`')}" for message in ours["messages"]] == [True]
        else:
            assert ours["passes"] == (row["eval_rules"] == "passed"), row["id"]
    together = project.run(*MOCK).cases
    assert {name: one["score"] for name, one in together.items()} == {n: c["score"] for n, c in seen.items()}
    # A case's score is the mean over its checks: its rubric, and `output` assertions that all hold here.
    checks = {one["id"]: one["checks"] for one in project.cli("validate", "--json", *MOCK).json["cases"]}
    for row in predicted:
        if row["id"] not in UNLIKE_THEIR_GOLDEN:
            rubric = 1 - (1 - seen[row["id"]]["score"]) * checks[row["id"]]
            assert rubric == pytest.approx(row["effectiveness"]), row["id"]


def test_mock_answers_must_be_asked_for_and_are_called_what_they_are(project):
    file = carousel(project, [case("a", has("hi"))], {"a": "hi"})
    refused(project.run(), "--model", "--execution-mode mock")
    refused(project.run(*MOCK, "--model", "gpt-4o"), "contradict")
    assert project.cli("validate", file).code == 0
    result = project.cli("run", *MOCK)
    assert result.code == 0
    assert "they test the cases, not the agent" in result.out


def test_tool_calls_are_never_copied_from_the_expectation(project):
    wanted = [{"tool": "find", "args_match": {"id": 1}}]
    calls = {"content": "hi", "tool_calls": [{"name": "find", "args": {"id": 1, "more": 2}}]}
    carousel(project, [case("a", tool_sequence=wanted)], {"a": "hi"})
    assert project.run(*MOCK).code == 4
    cases = [case("a", tool_sequence=wanted), case("none", tool_sequence=[])]
    carousel(project, cases, {"a": calls, "none": calls})
    assert passing(project.run(*MOCK)) == {"a"}
    carousel(project, [case("a", tool_sequence=[])], {"a": "hi"})
    refused(project.run(*MOCK), "nothing to check")


def test_no_cases_and_no_answer_are_no_pass(project):
    carousel(project, [case("a", has("x", "not_contains"))])
    (project / "empty").mkdir()
    refused(project.run("empty", *MOCK))
    refused(project.run(*MOCK, "--tag", "smoke"))
    assert project.run(*MOCK).code == 4


def test_evaluators_do_not_switch_off_assertions_or_their_own_verdicts(project):
    project.write("fixtures/skill/golden/a.txt", "one\ntwo\nthree\nfour\n")
    project.write(
        "tools/grade.py",
        """
        import json, os, sys
        given = json.load(sys.stdin)
        assert "OPENAI_API_KEY" not in os.environ and os.path.isdir("mocks")
        fine = given["case"]["id"] == "skill/" + given["result"]["trace"]["final_output"]
        print(json.dumps({"passed": fine, "scores": [{"rubric_id": "r", "score": 1}]}))
        """,
    )
    golden = {"golden_path": "fixtures/skill/golden/a.txt", "effectiveness_threshold": 0.5}
    process = evaluator("process", process_cmd=["python3", "tools/grade.py"])
    cases = [
        case("near", more=evaluator("golden", golden_threshold=0.75, **golden)),
        case("far", more=evaluator("golden", golden_threshold=0.8, **golden)),
        case(
            "guarded", has("five", "not_contains"), more=evaluator("golden", golden_threshold=0.7, **golden)
        ),
        case("approved", more=process),
        case("rejected", more=process),
    ]
    answers = dict.fromkeys(["near", "far", "guarded"], "one\ntwo\nthree\nfive")
    file = carousel(project, cases, answers | {"approved": "approved", "rejected": "no"})
    result = project.run(*MOCK, OPENAI_API_KEY="not-a-real-key")
    assert (result.code, passing(result)) == (1, {"near", "approved"})
    before = loaded(file, mock=True).cases[-1].checks.keys()
    project.write("tools/grade.py", "print('true')")
    assert loaded(file, mock=True).cases[-1].checks.keys() != before


def test_assertions_see_leaked_keys_and_real_fields(project):
    key, document = "sk-" + "a1" * 12, {"a": {"b": "deep"}, "a.b": "flat", "n": 25}
    cases = [
        case("leak", has("sk-", "not_contains")),
        case("absent", has("x", "not_contains", field="nothing")),
        case("path", has("deep", "json_path", field="$.a.b"), has("deep", "equals", field="/a/b")),
        case("key", has("flat", "equals", field="a.b"), has(25, "equals", field="n")),
    ]
    carousel(project, cases, {"leak": key} | dict.fromkeys(["absent", "path", "key"], document))
    result = project.run(*MOCK)
    assert passing(result) == {"path", "key"}
    assert key not in result.text


def test_an_item_that_nothing_scores_is_named_and_earns_nothing(project):
    cases = [
        case("enough", rubric=[item("a", 0.8, has("hi")), item("tone", 0.2)]),
        case("short", rubric=[item("a", 0.6, has("hi")), item("b", 0.2, has("no")), item("tone", 0.2)]),
        case("broken", rubric=[item("a", 0.6, has("hi")), item("b", 0.4, has("[", "regex"))]),
        case("critical", rubric=[item("a", 0.9, has("hi")), item("b", 0.1, has("no"), critical=True)]),
    ]
    file = carousel(project, cases, dict.fromkeys(["enough", "short", "broken", "critical"], "hi"))
    assert passing(project.run(*MOCK)) == {"enough"}
    notes = " ".join(loaded(file, mock=True).notes)
    assert "`skill/enough`, `skill/short`" in notes
    assert "is broken" in notes
    live = loaded(file, model="gpt-4o")
    assert all(map(needs_a_model, live.cases[0].checks.values()))
    assert "`openai:gpt-4o` judges its own answers" in " ".join(live.notes)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (case("a", has("[", "regex")), ["cases.yaml:12", "regular expression"]),
        (case("a", has("x"), rubrics=[]), ["cases.yaml:13", "`rubric`?"]),
        (case("a", has("x", "golden_diff")), ["cases.yaml:11", "never holds"]),
        (case("a", rubric=[item("a", 0.5, has("hi")), item("tone", 0.5)]), ["cases.yaml:4"]),
    ],
)
def test_what_cannot_be_checked_is_refused_at_its_line(project, broken, words):
    carousel(project, [broken], {"a": "hi"})
    refused(project.run(*MOCK), *words)


def test_a_malformed_mock_file_is_named(project):
    carousel(project, [case("a", has("hi"))], {"a": "hi"})
    project.write("mocks/other.json", "[\n{]")
    refused(project.run(*MOCK), "other.json:2")


def test_inherited_tags_select_cases(project):
    cases = [case("plain", has("hi")), case("own", has("hi"), more={"tags": ["slow"]})]
    carousel(project, cases, {"plain": "hi", "own": "hi"}, defaults={"tags": ["smoke"]})
    assert set(project.run(*MOCK, "--tag", "smoke").cases) == {"skill/plain"}


def test_a_case_that_was_removed_or_lost_its_answer_is_no_pass(project):
    cases = [case("a", has("hi")), case("b", has("hi"))]
    carousel(project, cases, {"a": "hi", "b": "hi"})
    project.baseline(*MOCK)
    carousel(project, cases, {"a": "hi"})
    assert project.run(*MOCK).code == 4
    carousel(project, cases[:1], {"a": "hi"})
    assert project.run(*MOCK).code == 5


def test_toml_fixtures_and_settings(project):
    project.write("agentcarousel.toml", '[runner]\nmock_dir = "stubs"\n[eval]\neffectiveness_threshold = 0.5')
    project.write("stubs/all.json", '[{"tool": "search"}, {"tool": "agent_response", "response": "hi"}]')
    project.write(
        "fixtures/deep/er/cases.toml",
        """
        schema_version = 1
        skill_or_agent = "skill"
        [[cases]]
        id = "skill/half"
        input.messages = [{role = "user", content = "Hello"}]
        expected.rubric = [
          {id = "a", description = "", weight = 1, auto_check = {kind = "contains", value = "hi"}},
          {id = "b", description = "", weight = 1, auto_check = {kind = "contains", value = "no"}},
        ]
        """,
    )
    assert project.run(*MOCK).code == 0
    assert project.stored()["cases"][0]["place"]["line"] == 3


def test_a_live_run_gets_the_prompt_the_messages_and_the_time_limit(project):
    said = [("system", "Be terse."), ("user", "a"), ("model", "b"), ("user", "c")]
    given = {"messages": [{"role": role, "content": text} for role, text in said], "context": {"plan": "pro"}}
    more = {"input": given, "timeout_secs": 5} | evaluator("judge", judge_prompt="Be strict.")
    file = carousel(project, [case("a", has("x"), rubric=[item("a", 1, has("y"))], more=more)])
    project.write("fixtures/skill/prompt.md", "Be kind.")
    project.write("agentcarousel.toml", '[generator]\nmodel = "claude-x"\n[judge]\nmodel = "gpt-y"')
    live = loaded(file)
    agent, (one,) = live.config.agents[0], live.cases
    assert (agent.model, live.config.judge.model) == ("anthropic:claude-x", ("openai:gpt-y",))
    assert (live.root / agent.prompt).read_text() == "Be kind."
    assert [message.role for message in one.history] == ["system", "user", "assistant"]
    assert (one.input, one.timeout) == ('c\n\nContext:\n{"plan": "pro"}', 5)
    contains, rubric = one.checks.values()
    assert (contains.contains, rubric.instructions, needs_a_model(rubric)) == ("x", "Be strict.", True)
    assert loaded(project.folder, model="o3").config.agents[0].model == "openai:o3"


@pytest.mark.parametrize(
    ("name", "ours"),
    [
        ("gemini-pro", "gemini:gemini-pro"),
        ("groq:llama", "groq:llama"),
        ("ollama/llama3:8b", "ollama:llama3:8b"),
        ("anthropic/claude-x", "openrouter:anthropic/claude-x"),
        ("openrouter/a/b:free", "openrouter:a/b:free"),
        ("openrouter/auto", "openrouter:openrouter/auto"),
    ],
)
def test_a_model_name_says_its_provider(name, ours):
    assert infer_provider(name) == ours


def test_the_model_flag_replaces_the_model_of_our_own_prompt_agents(project):
    suites = [{"name": "s", "cases": [{"input": "a", "expected": "b"}]}]
    config = {"version": 1, "agent": {"type": "prompt", "model": "openai:a"}, "suites": suites}
    file = dump(project, "agentgate.yaml", config)
    assert loaded(file, model="groq:b").config.agent.model == "groq:b"
    refused(project.cli("validate", "--model", "bare"), "provider:model")
