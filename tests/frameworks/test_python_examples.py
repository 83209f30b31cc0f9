"""Each framework's example, on the real package: `init`, a baseline, reuse and a caught regression."""

import base64
import json

import pytest
import yaml

from tests.capture.support import edit, trials
from tests.frameworks.support import FRAMEWORKS, install_example
from tests.matrix.columns import store_as_baseline

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_init_finds_the_agent_and_a_damaged_prompt_is_caught(project, fake, name):
    install_example(project, fake, name)
    config = (project / "agentgate.yaml").read_text()
    cases = (project / "evals/cases.yaml").rename(project / "kept.yaml")
    (project / "agentgate.yaml").unlink()
    assert project.cli("init", "--yes").code == 0
    assert (project / "agentgate.yaml").read_text() == config
    cases.replace(project / "evals/cases.yaml")
    # Each repeat would start the framework again. So one trial is the baseline, and a contract decides.
    only_delivered = {"tools": {"every": {"name": "issue_refund", "args": {"order": "1042"}}}}
    contracts = [{"name": "refunds", "assertions": [only_delivered]}]
    # The model is on this machine, where calls are reused only if asked.
    settings = {"contracts": contracts, "reuse": {"hosts": "127.0.0.1"}, "concurrency": 1}
    project.write("agentgate.yaml", config + yaml.safe_dump(settings))
    healthy = project.run("--runs", 1)
    assert healthy.code == 0, healthy.text
    store_as_baseline(project, ".agentgate/baseline.json")

    calls = len(fake.calls)
    unchanged = project.run()
    assert (unchanged.code, len(fake.calls)) == (0, calls), unchanged.text

    edit(project, "agent.py", ", and refund only what was delivered", "")
    damaged = project.run("--runs", 1)
    assert damaged.code == 1, damaged.text
    outcomes = {case: made[0]["outcome"] for case, made in trials(project).items()}
    assert outcomes == {"delivered": "passed", "in-transit": "failed"}


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_sessions_files_and_mocks_stay_within_their_trial(project, fake, name):
    install_example(project, fake, name)
    project.write("receipt.png", base64.b64decode(PIXEL))
    history = [{"role": "user", "content": "I am Ada"}, {"role": "assistant", "content": "Hello Ada"}]
    cases = {
        "mocked": {"input": "Refund order 7", "mocks": {"lookup_order": {"returns": {"status": "lost"}}}},
        "failing": {"input": "Refund order 8", "mocks": {"lookup_order": {"raises": "shop is down"}}},
        "turns": {
            "conversation": [{"input": "Refund order 1042"}, {"input": "Thanks"}],
            "attachments": ["receipt.png"],
        },
        "history": {"history": history, "input": "Who am I"},
        "alone": {"input": "Now order 2077"},
    }
    if name == "crewai":
        del cases["turns"], cases["history"]
    agent = yaml.safe_load((project / "agentgate.yaml").read_text())["agent"]
    checks = [{"not_contains": "password"}]
    project.config(
        [{"id": id, "checks": checks, **it} for id, it in cases.items()], agent=agent, concurrency=1
    )
    result = project.run("--runs", 1)
    made = {case: found[0] for case, found in trials(project).items() if found}
    assert made.keys() == cases.keys(), result.text

    [mocked] = made["mocked"]["reply"]["tool_calls"]
    assert (mocked["args"], "lost" in json.dumps(mocked["result"])) == ({"order": "7"}, True)
    # Some frameworks end the run with a tool's error, and the others tell the model.
    failing = made["failing"]
    assert "shop is down" in (failing.get("error") or failing["reply"]["tool_calls"][0]["error"])
    alone = made["alone"]
    assert (alone["outcome"], alone["reply"]["output"]) == ("passed", "It has not arrived."), alone
    assert "in transit" in json.dumps(alone["reply"]["tool_calls"][0]["result"])
    assert (alone["usage"]["input_tokens"], alone["usage"]["output_tokens"]) == (200, 40)

    def find_request(words):
        return next(json.dumps(call.body) for call in fake.calls if words in json.dumps(call.body))

    assert not any(it in find_request("Now order 2077") for it in ("Refund order", "Ada", PIXEL[:40]))
    if name != "crewai":
        second_turn = find_request("Thanks")
        assert [second_turn.count(it) for it in ("Refund order 1042", PIXEL[:40], "I have refunded")] == [
            1,
            1,
            1,
        ]
        assert "refunded" in second_turn.replace("I have refunded", ""), "The tool's result was forgotten."
        assert all(it in find_request("Who am I") for it in ("I am Ada", "Hello Ada", "You handle refunds"))
        assert "1042" not in find_request("Who am I")
