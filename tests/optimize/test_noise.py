"""The statistics, and the whole search on seeded coins. benchmarks/improve.py does the same over HTTP."""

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
def test_the_chance_is_that_of_trying_every_sign(steps):
    sums = [sum(signed) for signed in itertools.product(*((step, -step) for step in steps))]
    share = sum(total >= sum(steps) for total in sums) / len(sums)
    assert sign_flip_p_value([step / 3 for step in steps]) == pytest.approx(share)


def test_many_changes_agree_with_the_binomial():
    exact = sum(math.comb(400, gains) for gains in range(220, 401)) / 2**400
    assert sign_flip_p_value([1] * 220 + [-1] * 180) == pytest.approx(exact, rel=0.01)


def test_the_fewest_gains_are_just_enough():
    assert sign_flip_p_value([1] * MIN_GAINS) <= SIGNIFICANCE_LEVEL < sign_flip_p_value([1] * (MIN_GAINS - 1))


def on_coins(project, tmp_path, chosen, runs):
    """Plays the whole command, with `passes(prompt, case)` for the agent."""
    router.set_up(project, chosen)
    cases, real, _ = router.in_process(project, tmp_path)
    run, plan = (
        real(router.PROMPT, cases, 1).run,
        plan_improvement(cases, SearchGoal(0.95, 3, runs), OptimizationBudget()),
    )
    records = {case.key: case for case in run.cases}

    def play(seed, passes, propose):
        def measure(text, cases, runs):
            rounds = [[TRIALS[passes(text, case)] for case in cases] for _ in range(runs)]
            played = [
                replace(records[c.key], trials=trials) for c, *trials in zip(cases, *rounds, strict=True)
            ]
            return PromptScores.from_run(replace(run, cases=played))

        return PromptImprover(
            router.PROMPT, plan, measure, propose, OptimizationBudget(), coin=random.Random(seed)
        ).run()

    return play


def proposing(*lines):
    return EditProposal(edits=tuple(PromptEdit("", line) for line in lines))


@pytest.mark.parametrize("kind", router.LUCKS)
def test_luck_is_seldom_called_an_improvement(project, fake, tmp_path, kind):
    play, names = on_coins(project, tmp_path, router.requests(12), 1), itertools.count()
    results = [
        play(
            seed,
            lambda text, case, luck=router.LUCKS[kind](seed): luck.passes(text, case.id),  # noqa: B008
            lambda *shown: proposing(*(f"Mind {next(names)}." for _ in range(3))),
        )
        for seed in range(200)
    ]
    assert sum(bool(result.test) for result in results) >= 10
    assert sum(result.ending is ImprovementOutcome.IMPROVED for result in results) <= 0.05 * len(results)


def test_the_test_keeps_its_rate_while_the_model_has_spells(project, fake, tmp_path):
    """The edit memorises the training cases, so every run gets as far as the test."""
    play = on_coins(project, tmp_path, router.requests(14), 1)
    training = {case.id for case in split_cases(router.in_process(project, tmp_path)[0], MIN_GAINS).training}

    def passes(luck, text, case):
        return "Mind." in text if case.id in training else luck.passes(text, case.id)

    results = [
        play(seed, partial(passes, router.Spells(seed)), lambda *shown: proposing("Mind."))
        for seed in range(300)
    ]
    chances = [result.test.chance for result in results if result.test]
    assert len(chances) > 150 and sum(chance <= SIGNIFICANCE_LEVEL for chance in chances) <= 0.05 * len(
        chances
    )


@pytest.mark.parametrize(
    ("before", "after", "kept"), [(0.9, 0.9, range(24, 41)), (0.9, 0.6, range(3)), (1, 0.9, range(5))]
)
def test_flaky_attacks_seldom_cost_a_good_edit_and_still_guard(project, fake, tmp_path, before, after, kept):
    play, coin = on_coins(project, tmp_path, router.requests(8) + router.attacks(6), 3), random.Random(0)

    def passes(text, case):
        return coin.random() < (after if "Good." in text else before) if case.tags else "Good." in text

    results = [play(seed, passes, lambda *shown: proposing("Good.")) for seed in range(40)]
    assert sum(result.ending is ImprovementOutcome.IMPROVED for result in results) in kept


def test_a_few_cases_that_agree_are_not_shown_as_certainty(project, fake, tmp_path):
    play = on_coins(project, tmp_path, router.requests(10, ["parcel"]), 1)
    change = play(0, lambda text, case: "Good." in text, lambda *shown: proposing("Good.")).estimate.change
    assert (change.estimate, change.high) == (1, 1) and change.low < 0.5


def _reversed(text):
    return " ".join(reversed(text.split()))


def cases_of(texts):
    return [Case("main", f"c{at}", (text,), {}, Place("cases")) for at, text in enumerate(texts)]


@pytest.mark.parametrize(("seed", "size"), [(0, 20), (1, 20), (2, 20), (3, 400)])
def test_near_duplicates_stay_together_in_any_order(seed, size):
    preamble = "Here is a message from a customer of our shop, which you must read with care: " * 3
    texts = [f"{router.filler(f'{seed} {n}')} order {n}" for n in range(size)]
    spellings = (str.upper, "{}, please!".format, lambda text: text[1:], _reversed, "{}7".format)
    cases = cases_of(preamble + spell(text) for text in texts for spell in spellings)
    split = split_cases(cases, MIN_GAINS)
    assert [len({int(case.id[1:]) // 5 for case in group}) for group in split.groups] == [1] * (size // 2)
    assert len(split.held_out) == len(split.training) == 5 * size // 2
    random.Random(seed).shuffle(cases)
    assert {case.id for case in split_cases(cases, MIN_GAINS).held_out} == {
        case.id for case in split.held_out
    }


def test_cases_of_one_pattern_are_split_with_a_warning_but_equal_ones_are_not():
    plan = plan_improvement(
        cases_of(f"What is {n} + {n}?" for n in range(20)), SearchGoal(1, 1, 1), OptimizationBudget()
    )
    assert len(plan.split.groups) == 10 and any("patterns" in warning for warning in plan.warnings())
    assert split_cases(cases_of(["Hello", "hello!"] * 10), MIN_GAINS).groups == ()
