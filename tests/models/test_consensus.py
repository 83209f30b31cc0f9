import itertools
import json
import os
import pty
import subprocess
import sys

import pytest

from tests.fakes.providers.types import Refuse, Say
from tests.models.names import EVERY_PROVIDER

ALL = ",".join(EVERY_PROVIDER)


def ask(project, models=ALL, *flags):
    return project.cli("consensus", "--input", "Capital of Norway?", "--models", models, "--json", *flags)


def test_five_providers_agree_or_name_their_dissenter(project, fake):
    fake.answer = lambda call: "Oslo" if call.provider == "openai" else " oslo\n"
    result = ask(project)
    assert (result.code, result.json["agreement"], result.json["dissenters"]) == (0, 1, [])
    assert len({call.provider for call in fake.calls}) == 5
    fake.answer = lambda call: "Bergen" if call.provider == "groq" else "Oslo"
    result = ask(project)
    assert (result.code, result.json["agreement"], result.json["winner"]) == (1, 0.6, "Oslo")
    assert result.json["dissenters"] == ["groq:llama-3.3-70b-versatile"]


def test_a_model_that_errs_makes_it_degraded_and_never_a_pass(project, fake):
    fake.answer = lambda call: Refuse("quota") if call.provider == "anthropic" else "Oslo"
    result = ask(project)
    assert (result.code, result.json["degraded"], result.json["agreement"]) == (3, True, 1)
    assert list(result.json["errors"]) == ["anthropic:claude-haiku-4-5"]
    assert "Degraded" in project.cli("consensus", "--input", "?", "--models", ALL).out


def test_without_a_majority_the_reply_closest_to_the_others_wins(project, fake):
    replies = {"a": "oslo", "b": "oslo of course", "c": "of course"}
    fake.answer = lambda call: replies[call.model]
    result = ask(project, "ollama:a,ollama:b,ollama:c", "--embeddings", "openai:text-embedding-3-small")
    assert (result.json["winner"], result.json["similarity"]) == (
        "oslo of course",
        "openai:text-embedding-3-small",
    )


def test_the_order_of_the_candidates_decides_nothing(project, fake):
    fake.answer = lambda call: {"a": "Oslo", "b": "Bergen", "c": "Bodø"}[call.model]
    results = [
        ask(project, ",".join(f"ollama:{m}" for m in order)).json for order in itertools.permutations("abc")
    ]
    assert all(result == results[0] for result in results)
    assert results[0]["winner"] is None


def test_consensus_never_waits_without_a_terminal_and_finds_a_missing_key_first(project, fake):
    assert "no terminal" in project.cli("consensus", "--models", ALL).err
    assert project.cli("consensus", "--input", "?", "--models", "ollama:a").code == 2
    result = project.cli("consensus", "--input", "?", "--models", ALL, GROQ_API_KEY="")
    assert (result.code, fake.calls) == (2, [])


def test_on_a_terminal_it_asks_for_what_is_missing(project, fake):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"Capital of Norway?\nollama:a, ollama:b\n")
    command = [sys.executable, "-m", "agentgate", "consensus", "--json"]
    done = subprocess.run(
        command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, env=project.env, timeout=60
    )
    shown = os.read(keyboard, 4096).decode()
    os.close(keyboard)
    os.close(terminal)
    assert "Which models" in shown
    assert json.loads(done.stdout)["agreement"] == 1
    assert [call.text for call in fake.calls] == ["Capital of Norway?"] * 2


@pytest.mark.parametrize(("groq", "code"), [("Oslo", 0), ("Bergen", 1), (Refuse("auth"), 3)])
def test_a_consensus_suite_needs_no_checks(project, fake, groq, code):
    fake.answer = lambda call: groq if call.provider == "groq" else "Oslo"
    project.config([{"id": "capital", "input": "?"}], agent={"type": "consensus", "models": EVERY_PROVIDER})
    assert project.run().code == code
    output = project.stored()["cases"][0]["trials"][0]["reply"]["output"]
    assert (output["winner"], output["degraded"], bool(output["dissenters"])) == (
        "Oslo",
        code == 3,
        code == 1,
    )


def test_two_refusals_are_no_agreement_and_a_conversation_is_refused(project, fake):
    fake.script(Say("I cannot help.", finish="refused"))
    assert ask(project, "openai:a,openai:b").code == 3
    case = {"conversation": [{"input": "one"}, {"input": "two"}]}
    project.config([case], agent={"type": "consensus", "models": EVERY_PROVIDER})
    assert project.run().code == 2
