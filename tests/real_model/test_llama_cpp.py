"""Properties that must hold whatever a tiny model on llama.cpp answers. Its answers are printed."""

import json

import pytest

from tests.project import shared
from tests.real_model.conftest import CONTEXT, KEY

MODEL = "llama:smollm2"
# Facts that only the prompt holds, since a model this small follows few instructions.
PROMPT = "You answer questions about our shop. It is in Oslo. It sells bicycles. Its owner is Maria."
FACTS = {"Where is the shop?": "Oslo", "What does the shop sell?": "bicycles", "Who owns the shop?": "Maria"}
CASES = [{"input": question, "checks": [{"contains": fact}]} for question, fact in FACTS.items()]
AGENT = {"type": "prompt", "model": MODEL, "sampling": {"temperature": 0, "max_tokens": 16}}
JUDGE = {"model": MODEL, "sampling": {"temperature": 0, "max_tokens": 100}}
# The server holds the model to the schema, which bounds neither the length nor the score.
NO_VERDICT = ("was cut off", "not a number from 0 to 1")


def trials(project):
    return [trial for case in project.stored()["cases"] for trial in case["trials"]]


def test_an_unchanged_prompt_passes_and_a_broken_one_is_blocked(project, providers):
    project.write("prompt.md", PROMPT)
    prices = {MODEL: {"input": 1, "output": 2}}
    project.config(CASES, agent=AGENT | {"prompt": "prompt.md"}, providers=providers, prices=prices)
    project.baseline()
    unchanged = project.cli("run")
    print(unchanged.text)
    assert unchanged.code == 0
    for usage in (trial["usage"] for trial in trials(project)):
        assert 0 < usage["output_tokens"] <= 16 < usage["input_tokens"]
        assert usage["cost_usd"] == pytest.approx((usage["input_tokens"] + 2 * usage["output_tokens"]) / 1e6)

    project.write("prompt.md", PROMPT.partition(" It is")[0])
    broken = project.cli("run")
    print(broken.text)
    assert broken.code == 1
    assert KEY not in broken.text + json.dumps(project.stored())


def test_the_server_holds_an_agent_to_its_schema(project, providers):
    cities = ["Oslo", "Lima"]
    schema = {"type": "object", "properties": {"city": {"type": "string", "enum": cities}}}
    agent = AGENT | {"output_schema": schema, "sampling": {"temperature": 0, "max_tokens": 60}}
    project.config(CASES[:1], agent=agent, providers=providers)
    project.run("--runs", "1")
    assert json.loads(trials(project)[0]["reply"]["output"])["city"] in cities


@pytest.mark.parametrize(
    "check",
    [
        {"judge": "It names Paris."},
        {"rubric": [{"description": "It names Paris."}, {"description": "It is polite."}]},
    ],
    ids=["sentence", "rubric"],
)
def test_a_judge_gives_a_score_in_range_or_no_verdict(project, providers, check):
    case = {"input": "What is the capital of France?", "checks": [check]}
    project.config([case], agent=AGENT, judge=JUDGE, providers=providers)
    result = project.cli("run", "--runs", "1")
    print(result.text)
    trial = trials(project)[-1]
    if "score" in trial:
        assert 0 <= trial["score"] <= 1
        assert result.code == (0 if trial["score"] >= 0.7 else 1)
        assert trial["grading"]["input_tokens"] > trial["usage"]["input_tokens"]
    else:
        assert result.code == 3
        assert any(why in result.text for why in NO_VERDICT)


def test_a_verdict_that_is_cut_off_is_no_score(project, providers):
    judge = JUDGE | {"sampling": {"max_tokens": 3}}
    case = {"input": "Hello", "checks": [{"judge": "It greets."}]}
    project.config([case], agent=AGENT, judge=judge, providers=providers)
    result = project.cli("run", "--runs", "1")
    assert (result.code, "was cut off" in result.text) == (3, True)


def test_calibrate_accounts_for_every_row(project, providers):
    # Neighbouring rows answer the same question.
    lines = shared("files/judge-nq301.jsonl").read_text().splitlines()[::50]
    project.rows("labels.jsonl", map(json.loads, lines))
    project.config(CASES, agent=AGENT, judge=JUDGE, providers=providers)
    flags = ["--config", "agentgate.yaml", "--label", "human", "--criterion", "It means {{expected}}."]
    # One thread can need longer than `project.cli` waits.
    with project.start("calibrate", "labels.jsonl", *flags, "--json") as process:
        out, err = process.communicate()
    assert process.returncode == 0, out + err
    result = json.loads(out)
    print({key: result[key] for key in ("agreement", "kappa", "confusion", "ungraded")})
    print("Scores of the worst mistakes:", [row["score"] for row in result["worst"]])
    assert sum(result["confusion"].values()) + len(result["ungraded"]) == len(lines) == 30


def test_a_wrong_key_is_named(project, providers):
    project.config(CASES, agent=AGENT, providers=providers)
    result = project.cli("run", LLAMA_KEY="another-key")
    assert (result.code, "Check LLAMA_KEY" in result.text) == (3, True), result.text


def test_a_prompt_beyond_the_context_is_a_crash_in_the_servers_words(project, providers):
    project.config([CASES[0] | {"input": "word " * CONTEXT}], agent=AGENT, providers=providers)
    result = project.cli("run", "--runs", "1")
    assert (result.code, "context size" in result.text) == (1, True), result.text


def test_a_server_without_embeddings_says_how_to_get_them(project, providers):
    case = {"input": "Hello", "checks": [{"similar": "Hello"}]}
    project.config([case], agent=AGENT, embeddings=MODEL, providers=providers)
    result = project.cli("run", "--runs", "1")
    print(result.text)
    assert (result.code, "--embeddings" in result.text) == (3, True)
    assert "is unavailable" not in result.text
