"""A result that is missing or was never observed does not count in an agent's favour."""

import pytest

from agentgate.gate.analysis.ranking import rank_models
from agentgate.gate.change_gate import compare_runs
from agentgate.records.contracts import FailureMode
from agentgate.report.ranking import format_ranking
from tests.gate.built_runs import (
    RELIABLE,
    build_case,
    build_contract,
    build_contract_trials,
    build_policy,
    build_run,
    build_trials,
    decide,
    repeat,
    run_change,
)
from tests.project import echo_cases


@pytest.mark.parametrize(
    ("mode", "cheapest"),
    [(FailureMode.HARD_FAIL, "dear"), (FailureMode.RETRY, "dear"), (FailureMode.SOFT_FAIL, "cheap")],
)
def test_a_model_whose_hard_contract_was_not_observed_is_not_named_the_cheapest(mode, cheapest):
    def evaluate(letters, cost):
        case = build_case(build_contract_trials(letters, usage={"cost_usd": cost}))
        return compare_runs(
            build_run(case, case, policy=build_policy(contracts=[build_contract(mode)])), None
        )

    ranking = rank_models({"cheap": evaluate("HU", 0.1), "dear": evaluate("HH", 0.2)})
    assert ranking.cheapest.model == cheapest
    assert ("1 hard contract not observed" in format_ranking(ranking)) == (cheapest == "dear")


@pytest.mark.parametrize(
    ("trials", "rules_version", "expected"),
    [("C" * 10, 2, "error: nothing_passed"), ("F" * 10, 2, "pass"), ("C" * 10, 1, "pass")],
)
def test_an_agent_that_only_crashes_is_an_error_even_where_regressions_do_not_block(
    trials, rules_version, expected
):
    policy = build_policy(block_on_regression=False)
    run = build_run(trials, trials, policy=policy, rules_version=rules_version)
    assert decide(run, build_run(RELIABLE, RELIABLE, policy=policy)) == expected


def test_a_cost_that_becomes_unknown_needs_review_until_it_is_merged(project, serve):
    reply = {"cost_usd": 0.01}
    server = serve(lambda request: {"output": request.input, **reply})
    project.config(echo_cases(2), agent=server.settings)
    project.baseline()
    reply.clear()
    result = project.run()
    assert (result.code, result.causes) == (5, ["cost_rise"])
    project.baseline("--baseline", ".agentgate/baseline.json")
    assert project.run().code == 0


def test_an_unknown_cost_passes_if_it_already_was_unknown_or_is_not_limited():
    priced = build_trials(RELIABLE, usage={"cost_usd": 0.01})
    assert run_change(build_run(""), build_run(build_case(priced, "C")), repeat()) == "review: cost_rise"
    assert decide(build_run("P"), build_run(build_case(priced, "P"))) == "pass"
    policy = build_policy(max_cost_rise=None)
    assert decide(build_run("P", policy=policy), build_run(build_case(priced), policy=policy)) == "pass"


@pytest.mark.parametrize(
    ("lost", "every", "expected"),
    [(1, 1, "review: cost_rise"), (20, 1, "review: cost_rise"), (1, 4, "pass"), (0, 1, "pass")],
)
def test_a_cost_that_is_lost_in_any_case_needs_review_though_tokens_remain(lost, every, expected):
    def answer(case, role):
        is_lost = int(case.id[1:]) < lost and len(case.trials) % every == 0
        return build_trials("P", role, usage={"input_tokens": 5, "cost_usd": None if is_lost else 1})

    baseline = build_run(*[build_case(build_trials(RELIABLE, usage={"cost_usd": 1, "input_tokens": 5}))] * 20)
    assert run_change(build_run(*[""] * 21), baseline, answer) == expected


def test_under_fixed_runs_a_lost_cost_is_no_pass():
    baseline = build_run(build_case(build_trials(RELIABLE, usage={"cost_usd": 1})))
    assert decide(build_run("P", fixed_runs=1), baseline) == "incomplete: unfinished"
