"""Seeded properties of the choice of tapes, and of the gate on a simulated agent with tapes."""

import random
from dataclasses import replace

import pytest

from agentgate.gate.change_gate import compare_runs
from agentgate.gate.reuse.tapes import choose_tapes, list_coverage
from agentgate.records.blob import Blob
from agentgate.records.policy import ReusePolicy
from agentgate.records.reply import Usage
from agentgate.records.trial import KeptTape, Outcome, Trial
from agentgate.records.verdict import Verdict
from benchmarks.reuse.conversations import Conversation
from benchmarks.reuse.live_simulation import PROMPT, Commit
from benchmarks.reuse.taped_simulation import TapedSimulation

RELIABLE = [[Conversation(True, ("a",), 2), Conversation(True, ("a", "b"), 3)]] * 12
MIXED = [*RELIABLE[:6], *[[Conversation(True, ("c",), 2), Conversation(False, (), 1)]] * 6]


def make_taped(number, tools, *, passes=True, tool_ms=0):
    tape = KeptTape(Blob(str(number), 0, None), "", tuple(tools), waited_ms=1000)
    outcome = Outcome.PASSED if passes else Outcome.FAILED
    return Trial(outcome, Usage(latency_ms=1000 + tool_ms), reply_id=str(number), tape=tape)


def test_the_chosen_tapes_start_with_a_pass_and_cover_every_path_that_their_number_allows():
    rng = random.Random(0)
    for _ in range(300):
        taped = [
            make_taped(number, rng.sample("abcd", rng.randrange(3)), passes=rng.random() < 0.5)
            for number in range(rng.randrange(1, 12))
        ]
        limit = rng.choice([1, 3, 12])
        chosen = choose_tapes(taped, ReusePolicy(trials=limit))
        assert 1 <= len({trial.tape.id for trial in chosen}) == len(chosen) <= limit
        assert chosen[0].passed == any(trial.passed for trial in taped)
        assert len(chosen) == limit or list_coverage(chosen) == list_coverage(taped)


def test_slow_tools_bound_the_tapes_to_the_time_of_one_live_trial():
    assert len(choose_tapes([make_taped(it, str(it), tool_ms=5000) for it in range(5)], ReusePolicy())) == 1
    assert len(choose_tapes([make_taped(it, str(it), tool_ms=100) for it in range(5)], ReusePolicy())) == 5


def test_the_usual_paths_are_kept_before_a_rare_one_that_uses_more_tools():
    paths = ["a"] * 5 + ["b"] * 4 + ["cde"]
    taped = [make_taped(number, tools, tool_ms=5000) for number, tools in enumerate(paths)]
    assert [it.tape.tools for it in choose_tapes(taped, ReusePolicy())] == [("a",), ("b",)]
    assert [it.tape.tools for it in choose_tapes(taped, ReusePolicy(trials=1))] == [("a",)]


@pytest.mark.parametrize("has_base", [True, False])
def test_a_step_that_was_always_flaky_blocks_no_more_than_the_false_block_rate(has_base):
    verdicts = []
    for seed in range(20):
        simulation = TapedSimulation(MIXED, seed, has_base=has_base)
        main = Commit(bugs={seed % 12: (0.1, 0.3, 0.5, 0.7)[seed % 4], 0: 0.2})
        baseline = simulation.merge(main, None)
        verdicts += [simulation.push(main, main, baseline).verdict for _ in range(5)]
    assert verdicts.count(Verdict.PASS) >= 98


@pytest.mark.parametrize("has_base", [True, False])
def test_a_bug_after_the_model_is_always_caught_for_free_and_a_stored_run_decides_the_same(has_base):
    simulation = TapedSimulation(RELIABLE, 0, has_base=has_base)
    baseline = simulation.merge(Commit(), None)
    simulation.model_calls = 0
    for broken in ({3}, {0, 7}, set(range(12))):
        decision = simulation.push(Commit(bugs=dict.fromkeys(broken, 1.0)), Commit(), baseline)
        assert (decision.verdict, set(decision.reasons[0].cases)) == (Verdict.FAIL, broken)
        assert compare_runs(decision.run, baseline).reasons == decision.reasons
    assert simulation.model_calls == 0


def test_a_new_fault_that_strikes_at_random_is_caught_although_many_replays_escape_it():
    simulation = TapedSimulation(RELIABLE, 0)
    baseline = simulation.merge(Commit(), None)
    head = Commit(bugs=dict.fromkeys(range(12), 0.4))
    assert all(simulation.push(head, Commit(), baseline).verdict is Verdict.FAIL for _ in range(10))


def test_replays_of_other_tapes_or_a_missing_replay_never_pass_a_case():
    simulation = TapedSimulation(RELIABLE, 0)
    baseline, other = (simulation.merge(Commit(), None) for _ in range(2))
    run = simulation.push(Commit(), Commit(), baseline).run
    assert compare_runs(run, baseline).verdict is Verdict.PASS
    assert compare_runs(run, other).verdict is Verdict.INCOMPLETE
    short = replace(run.cases[0], replays=run.cases[0].replays[:-1])
    assert compare_runs(replace(run, cases=[short, *run.cases[1:]]), baseline).verdict is Verdict.INCOMPLETE


def test_a_second_push_that_alters_no_request_gets_the_first_ones_verdict_for_free():
    simulation = TapedSimulation(MIXED, 0)
    baseline = simulation.merge(Commit(), None)
    verdicts = set()
    for harm in (0, 0.1, 0.2, 0.3, 0.5) * 3:
        head = Commit().edit(PROMPT, harm)
        first = simulation.push(head, Commit(), baseline)
        simulation.model_calls = 0
        second = simulation.push(head, Commit(), baseline, first.run)
        assert (second.verdict, simulation.model_calls) == (first.verdict, 0)
        verdicts.add(first.verdict)
    assert verdicts >= {Verdict.PASS, Verdict.FAIL}
