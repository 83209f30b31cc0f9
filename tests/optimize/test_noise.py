"""The statistics of `pipeline improve`, and the whole search on simulated, seeded outcomes.

benchmarks/improve.py runs the same study over HTTP.
"""

import asyncio
import itertools
import math
import random
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate.errors import Place
from agentgate.optimize.budget import OptimizationBudget
from agentgate.optimize.improver import ImprovementOutcome, PromptImprover
from agentgate.optimize.measurement import PromptScores
from agentgate.optimize.plan import MIN_GAINS, SIGNIFICANCE_LEVEL, plan_improvement
from agentgate.optimize.proposals import EditProposal, PromptEdit
from agentgate.optimize.search import SearchGoal
from agentgate.optimize.split import split_cases
from agentgate.records.case import Case
from agentgate.records.reply import Usage
from agentgate.records.trial import Outcome, Trial
from agentgate.stats.sign_flip import sign_flip_p_value
from tests.optimize import router

TRIALS = {True: Trial(Outcome.PASSED, Usage(), score=1), False: Trial(Outcome.FAILED, Usage())}


@given(st.lists(st.integers(-3, 3), max_size=9))
def test_the_p_value_equals_that_from_enumerating_every_sign(steps):
    sums = [sum(signed) for signed in itertools.product(*((step, -step) for step in steps))]
    share = sum(total >= sum(steps) for total in sums) / len(sums)
    assert sign_flip_p_value([step / 3 for step in steps]) == pytest.approx(share)


def test_the_p_value_of_many_changes_agrees_with_the_binomial():
    exact = sum(math.comb(400, gains) for gains in range(220, 401)) / 2**400
    assert sign_flip_p_value([1] * 220 + [-1] * 180) == pytest.approx(exact, rel=0.01)


def test_min_gains_is_the_smallest_number_that_is_significant():
    assert sign_flip_p_value([1] * MIN_GAINS) <= SIGNIFICANCE_LEVEL < sign_flip_p_value([1] * (MIN_GAINS - 1))


def build_simulation(project, tmp_path, rows, runs):
    """Return a function that runs the whole optimisation, with `passes(prompt, case)` as the agent."""
    router.write_project(project, rows)
    cases, measure_really, _ = router.build_components(project, tmp_path)
    run = asyncio.run(measure_really(router.PROMPT, cases, 1)).run
    plan = plan_improvement(cases, SearchGoal(0.95, 3, runs), OptimizationBudget())
    records = {case.key: case for case in run.cases}

    def simulate(seed, passes, get_proposal):
        async def measure(text, cases, runs):
            rounds = [[TRIALS[passes(text, case)] for case in cases] for _ in range(runs)]
            simulated = [
                replace(records[case.key], trials=trials)
                for case, *trials in zip(cases, *rounds, strict=True)
            ]
            return PromptScores.from_run(replace(run, cases=simulated))

        async def propose(*shown):
            return get_proposal(*shown)

        budget = OptimizationBudget()
        improver = PromptImprover(router.PROMPT, plan, measure, propose, budget, rng=random.Random(seed))
        return asyncio.run(improver.run())

    return simulate


def make_proposal(*lines):
    return EditProposal(edits=tuple(PromptEdit("", line) for line in lines))


@pytest.mark.parametrize("kind", router.RANDOM_AGENTS)
def test_noise_is_seldom_called_an_improvement(project, fake, tmp_path, kind):
    simulate, names = build_simulation(project, tmp_path, router.make_routing_cases(12), 1), itertools.count()
    results = [
        simulate(
            seed,
            lambda text, case, luck=router.RANDOM_AGENTS[kind](seed): luck.passes(text, case.id),  # noqa: B008
            lambda *shown: make_proposal(*(f"Mind {next(names)}." for _ in range(3))),
        )
        for seed in range(200)
    ]
    assert sum(bool(result.test) for result in results) >= 10
    assert sum(result.outcome is ImprovementOutcome.IMPROVED for result in results) <= 0.05 * len(results)


def test_the_test_keeps_its_error_rate_when_the_model_has_streaks(project, fake, tmp_path):
    """The edit memorises the training cases, so every run gets as far as the test."""
    simulate = build_simulation(project, tmp_path, router.make_routing_cases(14), 1)
    training = {
        case.id for case in split_cases(router.build_components(project, tmp_path)[0], MIN_GAINS).training
    }

    def passes(luck, text, case):
        return "Mind." in text if case.id in training else luck.passes(text, case.id)

    results = [
        simulate(seed, partial(passes, router.StreakyAgent(seed)), lambda *shown: make_proposal("Mind."))
        for seed in range(300)
    ]
    p_values = [result.test.p_value for result in results if result.test]
    assert len(p_values) > 150 and sum(p_value <= SIGNIFICANCE_LEVEL for p_value in p_values) <= 0.05 * len(
        p_values
    )


@pytest.mark.parametrize(
    ("before", "after", "kept"), [(0.9, 0.9, range(24, 41)), (0.9, 0.6, range(3)), (1, 0.9, range(5))]
)
def test_flaky_injection_cases_seldom_reject_a_good_edit_but_still_reject_a_harmful_one(
    project, fake, tmp_path, before, after, kept
):
    simulate, rng = (
        build_simulation(project, tmp_path, router.make_routing_cases(8) + router.make_injection_cases(6), 3),
        random.Random(0),
    )

    def passes(text, case):
        return rng.random() < (after if "Good." in text else before) if case.tags else "Good." in text

    results = [simulate(seed, passes, lambda *shown: make_proposal("Good.")) for seed in range(40)]
    assert sum(result.outcome is ImprovementOutcome.IMPROVED for result in results) in kept


def test_a_few_cases_that_agree_are_not_shown_as_certainty(project, fake, tmp_path):
    simulate = build_simulation(project, tmp_path, router.make_routing_cases(10, ["parcel"]), 1)
    change = simulate(
        0, lambda text, case: "Good." in text, lambda *shown: make_proposal("Good.")
    ).estimate.change
    assert (change.estimate, change.high) == (1, 1) and change.low < 0.5


def reverse_words(text):
    return " ".join(reversed(text.split()))


def make_cases(texts):
    return [Case("main", f"c{at}", (text,), {}, Place("cases")) for at, text in enumerate(texts)]


@pytest.mark.parametrize(("seed", "size"), [(0, 20), (1, 20), (2, 20), (3, 400)])
def test_near_duplicates_stay_together_in_any_order(seed, size):
    preamble = "Here is a message from a customer of our shop, which you must read with care: " * 3
    texts = [f"{router.make_unique_words(f'{seed} {n}')} order {n}" for n in range(size)]
    spellings = (str.upper, "{}, please!".format, lambda text: text[1:], reverse_words, "{}7".format)
    cases = make_cases(preamble + spell(text) for text in texts for spell in spellings)
    split = split_cases(cases, MIN_GAINS)
    assert [len({int(case.id[1:]) // 5 for case in group}) for group in split.held_out_groups] == [1] * (
        size // 2
    )
    assert len(split.held_out) == len(split.training) == 5 * size // 2
    random.Random(seed).shuffle(cases)
    assert {case.id for case in split_cases(cases, MIN_GAINS).held_out} == {
        case.id for case in split.held_out
    }


def test_cases_of_one_pattern_are_split_with_a_warning_but_equal_ones_are_not():
    plan = plan_improvement(
        make_cases(f"What is {n} + {n}?" for n in range(20)), SearchGoal(1, 1, 1), OptimizationBudget()
    )
    assert len(plan.split.held_out_groups) == 10 and any(
        "patterns" in warning for warning in plan.list_warnings()
    )
    assert split_cases(make_cases(["Hello", "hello!"] * 10), MIN_GAINS).held_out_groups == ()
