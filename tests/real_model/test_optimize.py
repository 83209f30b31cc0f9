"""Properties of `onboard` and `improve` that must hold with a tiny model in every role."""

import json

from tests.real_model.test_llama_cpp import AGENT, JUDGE, MODEL, PROMPT

# The prompt names neither the city nor the goods, so one sentence would mend it.
QUESTIONS = {
    "Oslo": [
        "Where is the shop?",
        "Which city are you in?",
        "What town should I travel to for a visit?",
        "Tell me your location.",
        "I need directions to the store.",
        "Whereabouts can customers find you?",
    ],
    "bicycles": [
        "What does the shop sell?",
        "Name your main product.",
        "What can I buy from you?",
        "Which goods do you stock?",
        "List the things on offer.",
        "Describe your merchandise.",
    ],
}
BARE = "You answer questions about our shop.\n"
CASES = [{"input": one, "checks": [{"contains": fact}]} for fact, many in QUESTIONS.items() for one in many]


def run_without_time_limit(project, *arguments):
    """One thread can need longer than `project.cli` waits."""
    with project.start(*arguments, "--json") as process:
        out, err = process.communicate()
    assert "a bug in agentgate" not in out + err, out + err
    return json.loads(out)


def test_improve_changes_the_prompt_only_on_held_out_evidence(project, providers):
    project.write("prompt.md", BARE)
    project.config(CASES, agent=AGENT | {"prompt": "prompt.md"}, providers=providers)
    flags = ["--runs", "1", "--max-rounds", "3", "--max-tokens", "200"]
    report = run_without_time_limit(project, "pipeline", "improve", *flags)
    print(json.dumps({key: value for key, value in report.items() if key != "split"}, indent=1))
    assert report["exit_code"] in (0, 1) and report["optimizer_calls"]
    changed = (project / "prompt.md").read_text() != BARE
    assert changed == (report["outcome"] == "improved")
    assert not changed or report["test"]["p_value"] <= report["test"]["needed"]


def test_onboard_tags_a_baseline_only_if_something_passed(project, providers):
    project.write("prompt.md", PROMPT)
    project.config(CASES[:1], agent=AGENT | {"prompt": "prompt.md"}, judge=JUDGE, providers=providers)
    report = run_without_time_limit(
        project, "pipeline", "onboard", "--count", "2", "--writer", MODEL, "--max-tokens", "200"
    )
    print(json.dumps(report, indent=1))
    if (drafted := project / "evals/generated.yaml").exists():
        print(drafted.read_text())
    stored = (project / ".agentgate/baseline.json").exists()
    assert stored == (report["exit_code"] == 0) == (report.get("tag") == "baseline")
    assert not stored or any(case["passes"] for case in report["cases"])
