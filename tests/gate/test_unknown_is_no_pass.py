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
    assert decide(build_run("P"), build_run(build_case(priced, "C"))) == "review: cost_rise"
    assert decide(build_run("P"), build_run(build_case(priced, "P"))) == "pass"
    assert decide(build_run("P", rules_version=1), build_run(build_case(priced))) == "pass"
    policy = build_policy(max_cost_rise=None)
    assert decide(build_run("P", policy=policy), build_run(build_case(priced), policy=policy)) == "pass"


def test_a_lost_cost_needs_review_beside_a_new_case_but_not_while_tokens_are_compared():
    def build(**usage):
        return build_case(build_trials(RELIABLE, usage=usage))

    assert decide(build_run("P", "P"), build_run(build(cost_usd=1))) == "review: cost_rise"
    assert decide(build_run(build(input_tokens=5)), build_run(build(cost_usd=1, input_tokens=5))) == "pass"
