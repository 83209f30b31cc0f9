"""AgentCarousel fixtures load, run and are gated as they are, without conversion."""

import json

import pytest

from agentgate.config.project import LoadOptions
from agentgate.datasets.importers.providers import infer_provider
from agentgate.datasets.project import find_config, load_project
from tests.datasets.importers.support import (
    MOCK,
    assert_usage_error,
    copy_shared_project,
    list_passing,
    make_assertion,
    make_case,
    write_carousel,
    write_yaml,
)

# The predictions are for `rules` forced on every case. These three name `golden` as their own evaluator,
# which we honour, and their mock answers share under 30% of their lines with their golden files.
UNLIKE_THEIR_GOLDEN = {
    "accessibility-auditor/positive-missing-alt-and-div-button",
    "ci-failure-triager/positive-oom-kill",
    "error-message-improver/positive-null-pointer-with-context",
}


def make_rubric_item(name, weight, check=None, **more):
    return {"id": name, "description": f"About {name}", "weight": weight, "auto_check": check, **more}


def make_evaluator(name, **settings):
    return {"evaluator_config": {"evaluator": name, **settings}}


def find_and_load(path, environment=(), **options):
    return load_project(find_config(path), dict(environment), LoadOptions(**options))


def test_the_six_examples_get_the_predicted_verdicts(tmp_path):
    project = copy_shared_project("agentcarousel", tmp_path)
    predicted = json.loads((project / "predicted-verdicts.json").read_text())
    seen = {}
    for name in {row["fixture"] for row in predicted}:
        result = project.run(project / "fixtures" / name, *MOCK, cwd=tmp_path)
        assert result.code == (0 if len(list_passing(result)) == len(result.cases) else 1)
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


def test_mock_answers_need_a_flag_and_are_labelled_in_the_report(project):
    file = write_carousel(project, [make_case("a", make_assertion("hi"))], {"a": "hi"})
    assert_usage_error(project.run(), "--model", "--execution-mode mock")
    assert_usage_error(project.run(*MOCK, "--model", "gpt-4o"), "contradict")
    assert project.cli("validate", file).code == 0
    result = project.cli("run", *MOCK)
    assert result.code == 0
    assert "they test the cases, not the agent" in result.out


def test_tool_calls_are_never_copied_from_the_expectation(project):
    wanted = [{"tool": "find", "args_match": {"id": 1}}]
    calls = {"content": "hi", "tool_calls": [{"name": "find", "args": {"id": 1, "more": 2}}]}
    write_carousel(project, [make_case("a", tool_sequence=wanted)], {"a": "hi"})
    assert project.run(*MOCK).code == 4
    cases = [make_case("a", tool_sequence=wanted), make_case("none", tool_sequence=[])]
    write_carousel(project, cases, {"a": calls, "none": calls})
    assert list_passing(project.run(*MOCK)) == {"a"}
    write_carousel(project, [make_case("a", tool_sequence=[])], {"a": "hi"})
    assert_usage_error(project.run(*MOCK), "nothing to check")


def test_a_run_without_cases_or_without_answers_does_not_pass(project):
    write_carousel(project, [make_case("a", make_assertion("x", "not_contains"))])
    (project / "empty").mkdir()
    assert_usage_error(project.run("empty", *MOCK))
    assert_usage_error(project.run(*MOCK, "--tag", "smoke"))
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
    process = make_evaluator("process", process_cmd=["python3", "tools/grade.py"])
    cases = [
        make_case("near", more=make_evaluator("golden", golden_threshold=0.75, **golden)),
        make_case("far", more=make_evaluator("golden", golden_threshold=0.8, **golden)),
        make_case(
            "guarded",
            make_assertion("five", "not_contains"),
            more=make_evaluator("golden", golden_threshold=0.7, **golden),
        ),
        make_case("approved", more=process),
        make_case("rejected", more=process),
    ]
    answers = dict.fromkeys(["near", "far", "guarded"], "one\ntwo\nthree\nfive")
    file = write_carousel(project, cases, answers | {"approved": "approved", "rejected": "no"})
    result = project.run(*MOCK, OPENAI_API_KEY="not-a-real-key")
    assert (result.code, list_passing(result)) == (1, {"near", "approved"})
    before = find_and_load(file, mock=True).cases[-1].checks.keys()
    project.write("tools/grade.py", "print('true')")
    assert find_and_load(file, mock=True).cases[-1].checks.keys() != before


def test_assertions_see_leaked_keys_and_real_fields(project):
    key, document = "sk-" + "a1" * 12, {"a": {"b": "deep"}, "a.b": "flat", "n": 25}
    cases = [
        make_case("leak", make_assertion("sk-", "not_contains")),
        make_case("absent", make_assertion("x", "not_contains", field="nothing")),
        make_case(
            "path",
            make_assertion("deep", "json_path", field="$.a.b"),
            make_assertion("deep", "equals", field="/a/b"),
        ),
        make_case(
            "key", make_assertion("flat", "equals", field="a.b"), make_assertion(25, "equals", field="n")
        ),
    ]
    write_carousel(project, cases, {"leak": key} | dict.fromkeys(["absent", "path", "key"], document))
    result = project.run(*MOCK)
    assert list_passing(result) == {"path", "key"}
    assert key not in result.text


def test_an_unscorable_rubric_item_is_named_and_scores_zero(project):
    cases = [
        make_case(
            "enough", rubric=[make_rubric_item("a", 0.8, make_assertion("hi")), make_rubric_item("tone", 0.2)]
        ),
        make_case(
            "short",
            rubric=[
                make_rubric_item("a", 0.6, make_assertion("hi")),
                make_rubric_item("b", 0.2, make_assertion("no")),
                make_rubric_item("tone", 0.2),
            ],
        ),
        make_case(
            "broken",
            rubric=[
                make_rubric_item("a", 0.6, make_assertion("hi")),
                make_rubric_item("b", 0.4, make_assertion("[", "regex")),
            ],
        ),
        make_case(
            "critical",
            rubric=[
                make_rubric_item("a", 0.9, make_assertion("hi")),
                make_rubric_item("b", 0.1, make_assertion("no"), critical=True),
            ],
        ),
    ]
    file = write_carousel(project, cases, dict.fromkeys(["enough", "short", "broken", "critical"], "hi"))
    assert list_passing(project.run(*MOCK)) == {"enough"}
    notes = " ".join(find_and_load(file, mock=True).notes)
    assert "`skill/enough`, `skill/short`" in notes
    assert "is broken" in notes
    live = find_and_load(file, model="gpt-4o")
    assert all(check.model_requirement for check in live.cases[0].checks.values())
    assert "`openai:gpt-4o` judges its own answers" in " ".join(live.notes)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (make_case("a", make_assertion("[", "regex")), ["cases.yaml:12", "regular expression"]),
        (make_case("a", make_assertion("x"), rubrics=[]), ["cases.yaml:13", "`rubric`?"]),
        (make_case("a", make_assertion("x", "golden_diff")), ["cases.yaml:11", "never holds"]),
        (
            make_case(
                "a", rubric=[make_rubric_item("a", 0.5, make_assertion("hi")), make_rubric_item("tone", 0.5)]
            ),
            ["cases.yaml:4"],
        ),
    ],
)
def test_a_case_that_cannot_be_checked_is_refused_at_its_line(project, broken, words):
    write_carousel(project, [broken], {"a": "hi"})
    assert_usage_error(project.run(*MOCK), *words)


def test_a_malformed_mock_file_is_named(project):
    write_carousel(project, [make_case("a", make_assertion("hi"))], {"a": "hi"})
    project.write("mocks/other.json", "[\n{]")
    assert_usage_error(project.run(*MOCK), "other.json:2")


def test_inherited_tags_select_cases(project):
    cases = [
        make_case("plain", make_assertion("hi")),
        make_case("own", make_assertion("hi"), more={"tags": ["slow"]}),
    ]
    write_carousel(project, cases, {"plain": "hi", "own": "hi"}, defaults={"tags": ["smoke"]})
    assert set(project.run(*MOCK, "--tag", "smoke").cases) == {"skill/plain"}


def test_a_case_that_was_removed_or_lost_its_answer_does_not_pass(project):
    cases = [make_case("a", make_assertion("hi")), make_case("b", make_assertion("hi"))]
    write_carousel(project, cases, {"a": "hi", "b": "hi"})
    project.baseline(*MOCK)
    write_carousel(project, cases, {"a": "hi"})
    assert project.run(*MOCK).code == 4
    write_carousel(project, cases[:1], {"a": "hi"})
    assert project.run(*MOCK).code == 5


def test_toml_fixtures_and_settings_are_read(project):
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
    more = {"input": given, "timeout_secs": 5} | make_evaluator("judge", judge_prompt="Be strict.")
    file = write_carousel(
        project,
        [
            make_case(
                "a", make_assertion("x"), rubric=[make_rubric_item("a", 1, make_assertion("y"))], more=more
            )
        ],
    )
    project.write("fixtures/skill/prompt.md", "Be kind.")
    project.write("agentcarousel.toml", '[generator]\nmodel = "claude-x"\n[judge]\nmodel = "gpt-y"')
    live = find_and_load(file)
    agent, (one,) = live.config.agents[0], live.cases
    assert (agent.model, live.config.judge.model) == ("anthropic:claude-x", ("openai:gpt-y",))
    assert (live.root / agent.prompt).read_text() == "Be kind."
    assert [message.role for message in one.history] == ["system", "user", "assistant"]
    assert (one.input, one.timeout) == ('c\n\nContext:\n{"plan": "pro"}', 5)
    contains, rubric = one.checks.values()
    assert (contains.contains, rubric.instructions, bool(rubric.model_requirement)) == (
        "x",
        "Be strict.",
        True,
    )
    assert find_and_load(project.folder, model="o3").config.agents[0].model == "openai:o3"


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
def test_the_provider_is_inferred_from_a_model_name(name, ours):
    assert infer_provider(name) == ours


def test_the_model_flag_replaces_the_model_of_our_own_prompt_agents(project):
    suites = [{"name": "s", "cases": [{"input": "a", "expected": "b"}]}]
    config = {"version": 1, "agent": {"type": "prompt", "model": "openai:a"}, "suites": suites}
    file = write_yaml(project, "agentgate.yaml", config)
    assert find_and_load(file, model="groq:b").config.agent.model == "groq:b"
    assert_usage_error(project.cli("validate", "--model", "bare"), "provider:model")
