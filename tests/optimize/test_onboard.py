"""`pipeline onboard`, which drafts cases, measures a baseline and tags it, and can be resumed."""

import itertools
import re
import signal

import pytest

from tests.fakes.providers import Refuse
from tests.optimize.router import AGENT, PROMPT, TEAMS, make_routing_cases, make_unique_words, route
from tests.project import finish

NEW = ("--model", "openai:desk", "--judge", "openai:judge", "--writer", "openai:writer")
WORDS = ("invoice", "parcel", "password")


class OnboardingModels:
    """Adds a case writer and a judge to the router's models. A call for which `is_down` is true fails."""

    def __init__(self, models):
        self.models = models
        self.is_down = lambda call: False
        self._numbers = itertools.count()

    def __call__(self, call):
        if self.is_down(call):
            return Refuse("quota")
        if call.model == "judge":
            return {"reason": "It is one word.", "score": 1}
        if asked := re.search(r"Write (\d+) new cases? of the kind (\S+)\.", call.text):
            return {"cases": [self._case(asked[2]) for _ in range(int(asked[1]))]}
        return self.models(call)

    def _case(self, kind):
        word = WORDS[(number := next(self._numbers)) % 3]
        turns = ["Hello"] * (kind == "multi-turn") + [f"{word} {make_unique_words(number)}"]
        checks = [{"type": "equals", "value": TEAMS[word]}]
        return {
            "turns": turns,
            "checks": checks + [{"type": "judge", "value": "It is brief."}] * (kind == "edge"),
        }


@pytest.fixture
def all_models(project, fake, models):
    project.write("prompt.md", PROMPT)
    fake.answer = OnboardingModels(models)
    return fake.answer


def onboard(project, *flags):
    return project.cli("pipeline", "onboard", "--json", "--count", "5", *flags)


def count_answers(fake, model):
    return sum(call.model == model and call.status == 200 for call in fake.calls)


def test_from_a_prompt_to_a_tagged_baseline_to_a_better_prompt(project, fake, all_models):
    result = project.cli("pipeline", "onboard", *NEW)
    assert (result.code, "tagged `baseline`" in result.out) == (0, True), result.text
    assert "scores 33%" in result.err and count_answers(fake, "judge")
    assert len(project.stored(".agentgate/baseline.json")["cases"]) == 30

    fake.calls.clear()
    assert (onboard(project, *NEW).json["steps"]["run"], fake.calls) == ("kept", [])
    improved = project.cli("pipeline", "improve", "--optimizer", "openai:writer", "--runs", "1")
    assert improved.code == 0, improved.text
    project.write("prompt.md", "You route requests.")
    assert project.run("--baseline", "baseline").causes == ["regression", "stopped_early"]


def test_an_outage_while_drafting_costs_only_the_missing_cases(project, fake, all_models):
    all_models.is_down = lambda call: "of the kind multi-turn" in call.text
    assert onboard(project, *NEW).code == 3
    assert not (project / "agentgate.yaml").exists()
    all_models.is_down = lambda call: False
    result = onboard(project, *NEW)
    assert (result.code, len(result.cases), count_answers(fake, "writer")) == (0, 5, 5), result.text


@pytest.mark.parametrize("failure", ["outage", "interrupt", "kill"])
def test_trials_before_an_outage_or_a_signal_are_not_paid_for_again(project, fake, all_models, failure):
    def fails(call):
        late = call.model == "desk" and count_answers(fake, "desk") >= 20
        if late and failure != "outage":
            process.send_signal(signal.SIGKILL if failure == "kill" else signal.SIGINT)
        return late

    all_models.is_down = fails
    process = project.start("pipeline", "onboard", "--count", "4", "--concurrency", "1", *NEW)
    assert finish(process).code in ({"outage": (3,), "interrupt": (3, 4), "kill": (-9,)}[failure])
    assert not (project / ".agentgate/baseline.json").exists()
    all_models.is_down = lambda call: False
    result = onboard(project, *NEW)
    assert (result.code, result.json["writer_calls"], result.json["trials_kept"]) == (0, 0, 20), result.text
    assert count_answers(fake, "desk") == sum(case["trials"] for case in result.json["cases"])


@pytest.mark.parametrize("edited", [False, True])
def test_a_changed_prompt_discards_the_trials_and_any_unedited_cases(project, fake, all_models, edited):
    all_models.is_down = lambda call: call.model == "desk" and count_answers(fake, "desk") >= 8
    assert onboard(project, *NEW).code == 3
    all_models.is_down = lambda call: False
    project.write("prompt.md", PROMPT + "Send parcel to shipping.\n")
    cases = project / "evals/generated.yaml"
    cases.write_text(before := cases.read_text() + "# Reviewed.\n" * edited)
    result = onboard(project, *NEW)
    assert (result.code, result.json["trials_kept"], cases.read_text() == before) == (0, 0, edited)
    assert result.json["writer_calls"] == (0 if edited else 5)
    assert "prompt has changed" in result.json["warnings"][0]


def test_a_baseline_is_reused_only_while_the_cases_are_unchanged(project, fake, all_models):
    assert onboard(project, *NEW).code == 0
    fake.calls.clear()
    renamed = onboard(project, *NEW, "--tag", "first").json
    assert (renamed["steps"]["run"], renamed["tag"], fake.calls) == ("kept", "first", [])
    cases = project / "evals/generated.yaml"
    cases.write_text(cases.read_text().replace("shipping", "unsure"))
    reviewed = onboard(project, *NEW, "--tag", "first").json
    assert (reviewed["steps"]["run"], reviewed["writer_calls"]) == ("done", 0)
    assert "was not compared" in reviewed["warnings"][0]
    assert {case["change"] for case in project.run("--baseline", "first").json["cases"]} == {"unchanged"}


def test_nothing_is_tagged_when_nothing_passed(project, fake, all_models, models):
    models.agent = lambda prompt, text: "unsure"
    result = onboard(project, *NEW)
    assert (result.code, result.json["tag"], result.causes) == (1, None, ["nothing_passed"])
    assert project.run("--baseline", "baseline").code == 2
    models.agent = route
    again = onboard(project, *NEW)
    assert (again.code, again.json["tag"], again.json["writer_calls"]) == (0, "baseline", 0)


@pytest.mark.parametrize("indent", ["", "  "])
def test_a_config_gains_a_suite_and_a_judge_and_keeps_the_rest(project, all_models, indent):
    project.rows("own.jsonl", make_routing_cases(2))
    head = f"# Ours\nversion: 1\nsuites:  # all\n{indent}- name: generated\n\n{indent}  cases: own.jsonl\n"
    tail = f"# The desk\nagent: {AGENT}\n"
    project.write("agentgate.yaml", (head + tail).replace("\n", "\r\n").encode())
    result = onboard(project, *NEW)
    assert (result.code, len(result.json["cases"])) == (0, 11), result.text
    suite = f"{indent}- name: generated-2\n{indent}  cases: evals/generated.yaml\n"
    whole = f"{head}{suite}{tail}judge: openai:judge\n"
    assert (project / "agentgate.yaml").read_bytes() == whole.replace("\n", "\r\n").encode()


def test_a_config_that_cannot_be_extended_says_what_to_add(project, all_models):
    project.rows("own.jsonl", make_routing_cases(2))
    config = f"version: 1\njudge: openai:judge\nagent: {AGENT}\nsuites: [{{name: a, cases: '%s'}}]\n"
    project.write("agentgate.yaml", config % "own.jsonl")
    result = onboard(project, *NEW)
    assert (result.code, "cases: evals/generated.yaml}` to `suites`" in result.err) == (2, True), result.text
    project.write("agentgate.yaml", config % "evals/*.yaml")
    again = onboard(project, *NEW)
    assert (again.code, again.json["writer_calls"]) == (0, 0), again.text


def test_mistakes_and_a_dry_run_cost_nothing(project, fake, all_models):
    for flags in ((), (*NEW, "--tag", "a b"), (*NEW, "--from-prompt", "absent.md"), ("prompt.md", *NEW)):
        assert onboard(project, *flags).code == 2
    keyless = project.cli("pipeline", "onboard", *NEW, "--judge", "anthropic:judge", ANTHROPIC_API_KEY="")
    assert (keyless.code, "ANTHROPIC_API_KEY" in keyless.err) == (2, True)
    assert onboard(project, *NEW, "--dry-run").json["cases_wanted"] == 5
    assert (fake.calls, [path.name for path in project.folder.iterdir()]) == ([], ["prompt.md"])
