"""The features of imported projects that call a model, run against fake providers on loopback."""

import itertools

import pytest

from tests.datasets.importers.support import (
    list_passing,
    make_assertion,
    make_case,
    make_conversation,
    write_agentura,
    write_carousel,
)
from tests.fakes.providers import FakeProviders, Refuse


@pytest.fixture
def providers(project):
    with FakeProviders() as fake:
        project.env |= fake.env
        yield fake


def test_a_fixture_sends_its_prompt_and_every_trial_is_judged_separately(project, providers):
    numbers = itertools.count()

    def answer(call):
        if call.provider == "openai":
            return f"hi {next(numbers)}"
        return {"reason": "Seen.", "score": float("hi 0" in call.text)}

    providers.answer = answer
    write_carousel(
        project,
        [make_case("a", make_assertion("hi"), rubric=[{"id": "tone", "description": "Kind", "weight": 1}])],
    )
    project.write("fixtures/skill/prompt.md", "Be kind.")
    seen = project.run("--model", "gpt-4o", "--runs", 2).cases["skill/a"]
    assert (seen["passes"], seen["trials"]) == (1, 2)
    assert {call.system for call in providers.calls if call.provider == "openai"} == {"Be kind."}


def test_a_judge_that_is_down_gives_no_score(project, providers):
    project.write("rubric.md", "Be kind.")
    rows = [{"id": "one", "input": "a"}, make_conversation(("a", "x"), ("b", "y"), id="talk")]
    write_agentura(project, rows, type="llm_judge", rubric="rubric.md", threshold=0.7)
    providers.script({"reason": "Kind.", "score": 0.8})
    assert list_passing(project.run()) == {"one", "talk"}
    providers.script(Refuse("quota"))
    assert project.run().code == 3


def test_similarity_and_consensus_suites_run(project, providers):
    rows = [
        {"id": "like", "input": "a b", "expected": "b a"},
        {"id": "unlike", "input": "c", "expected": "d"},
    ]
    write_agentura(project, rows, scorer="semantic_similarity", threshold=0.9)
    assert list_passing(project.run("--runs", 1)) == {"like"}
    providers.answer = lambda call: call.provider if call.text == "c" else "the same"
    write_agentura(project, rows, type="consensus", models=["anthropic:a", "google:b"], threshold=0.8)
    result = project.run("--runs", 1)
    assert (result.code, list_passing(result)) == (1, {"like"})
