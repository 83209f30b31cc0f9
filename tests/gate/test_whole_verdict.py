"""An unchanged agent stays green with every rule on: in a small seeded simulation, and through the CLI."""

import random
import threading
from collections import Counter

import numpy as np
import pytest
import yaml

from benchmarks.simulation.agents import make_beta_rates, make_equal_rates
from benchmarks.simulation.whole_gate import (
    Setup,
    escalate_one_case,
    scale_tokens,
    shift_everything,
    simulate_gate,
    turn_everything_on,
)
from tests.project import echo_cases

# These resemble the rates at which tau-bench's agent passes, and hands over to a person.
FLAKY = make_beta_rates(30, 0.7, 0.9)
HANDOVERS = make_beta_rates(30, 0.2, 0.7)


def simulate(agent, setup, baselines, **options):
    return simulate_gate(agent, setup, np.random.default_rng(17), baselines=baselines, **options)


@pytest.mark.parametrize("base", [False, True])
def test_an_unchanged_agent_is_green_with_every_rule_on(base):
    assert simulate(FLAKY, turn_everything_on(HANDOVERS, base=base), 25).not_green.mean <= 0.02


def test_a_shift_that_hits_both_commits_is_green():
    setup = turn_everything_on(HANDOVERS, base=True)
    assert simulate(FLAKY, setup, 10, per_baseline=1, shift=shift_everything).not_green.mean == 0


@pytest.mark.parametrize("base", [False, True])
def test_a_rise_in_heavy_tailed_cost_and_a_new_escalation_are_caught(base):
    agent = make_equal_rates(40, 1)
    costly = simulate(agent, Setup(base, cost_sigma=1, caching=True), 8, change=scale_tokens(1.5))
    assert costly.not_green.mean >= 0.6
    escalating = simulate(agent, Setup(base, escalations=HANDOVERS), 5, change=escalate_one_case(1))
    assert escalating.not_green.mean >= 0.9


class NoisyAgent:
    """An HTTP agent that is flaky, hands over, omits a field, and pays less once its prompt is cached."""

    def __init__(self, seed):
        self.score_words = 9
        self.token_factor = 1.0
        self.handovers = {f"c{index}": (0.02, 0.02, 0.1, 0.6)[index % 4] for index in range(20)}
        self.warm = set()
        self._seed = seed
        self._calls = Counter()
        self._lock = threading.Lock()

    def __call__(self, request):
        case = request.input
        with self._lock:
            self._calls[case] += 1
            rng = random.Random(f"{self._seed} {case} {self._calls[case]}")
            is_warm = case in self.warm
            self.warm.add(case)
        words = self.score_words - rng.randrange(2) if rng.random() < 0.9 else 2
        output = {"text": " ".join("abcdefghij"[:words]), "id": rng.random()}
        if rng.random() > 0.02:
            output["action"] = "answer"
        tokens = round(5000 * self.token_factor * rng.lognormvariate(0, 0.3))
        return {
            "output": output,
            "tool_calls": [{"name": "hand_over"}] if rng.random() < self.handovers[case] else [],
            "model": "openai:noisy",
            "usage": {"input_tokens": tokens, "output_tokens": 50, "cached_tokens": tokens * 0.9 * is_warm},
        }


def test_the_whole_verdict_through_the_cli(project, serve):
    head, base = NoisyAgent("head"), NoisyAgent("base")
    head_server, base_server = serve(head), serve(base)
    check = {"fuzzy": "a b c d e f g h i j", "field": "output.text", "method": "words", "threshold": 0.5}
    project.config(
        [{"id": case["id"], "input": case["input"], "checks": [check]} for case in echo_cases(20)],
        agent=head_server.settings,
        suite={"score": "mean", "threshold": 0.76, "limits": {"cost_per_call_usd": 0.019}},
        prices={"openai:noisy": {"input": 3, "output": 15, "cached_input": 0.3}},
        contracts=[
            {
                "name": "handover",
                "failure_mode": "escalation_required",
                "assertions": [{"type": "forbidden_tools", "tools": ["hand_over"]}],
            },
            {
                "name": "format",
                "failure_mode": "retry",
                "known_failure": "The model sometimes leaves it out.",
                "assertions": [{"type": "required_fields", "fields": ["output.action"]}],
            },
        ],
    )

    def run(*flags):
        head.warm.clear()
        return project.run(*flags)

    project.baseline()
    results = [run() for _ in range(3)]
    assert [result.causes for result in results] == [[]] * 3
    assert all(result.json["violations"] for result in results)
    # The report shows what was spent, which is more with a cold cache.
    cost = next(measure for measure in results[0].json["measures"] if measure["name"] == "cost_usd")
    assert cost["change"]["estimate"] > 1

    with_base = ("--base-url", base_server.settings["url"])
    for agent in (head, base):
        agent.score_words = 8
        agent.token_factor = 1.5
        agent.handovers["c0"] = 1
    assert {"score_drop", "cost_rise", "escalation"} <= set(run().causes)
    assert run(*with_base).causes == []

    base.token_factor = 1.0
    base.handovers["c0"] = 0
    assert set(run(*with_base).causes) == {"limit", "cost_rise", "escalation"}


def test_the_contracts_that_init_writes_survive_a_slip_and_still_block(project):
    assert project.cli("init", "--yes").code == 0
    config = yaml.safe_load((project / "agentgate.yaml").read_text())
    project.agent(
        """
        with open(os.environ["COUNTER"], "a") as counter:
            has_slipped = counter.tell() < int(os.environ["SLIPS"])
            counter.write(".")
        output = {"reply": "Hello"} if has_slipped else {"reply": "Hello", "action": "ask"}
        return {"output": output, "tool_calls": [{"name": os.environ.get("TOOL", "lookup_order")}]}
        """
    )
    project.config(
        [{"input": "?", "checks": [{"contains": "reply"}]}],
        contracts=[contract | {"applies_to": ["main"]} for contract in config["contracts"]],
    )
    assert project.run(SLIPS="1", COUNTER="once").code == 0
    assert project.run(SLIPS="9", COUNTER="always").causes == ["hard_contract"]
    forbidden = project.run(SLIPS="0", COUNTER="tool", TOOL="delete_account")
    assert (forbidden.causes, forbidden.json["agent_calls"]) == (["hard_contract"], 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"known_failure": " "}, "must say why"), ({"failure_mode": "soft_fail"}, "is for a `hard_fail`")],
)
def test_a_known_failure_note_that_would_mean_nothing_is_refused(project, settings, message):
    assertions = [{"type": "forbidden_tools", "tools": ["delete"]}]
    project.config(
        echo_cases(1), contracts=[{"name": "a", "known_failure": "Why", "assertions": assertions} | settings]
    )
    result = project.cli("run")
    assert (result.code, message in result.text) == (2, True)
