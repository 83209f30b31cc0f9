"""The statistics, and the whole search on seeded coins. benchmarks/improve.py does the same over HTTP."""

import itertools
import math
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate.authoring.prompts.bench import Purse, Scores
from agentgate.authoring.prompts.improving import FEWEST, LUCK, Ending, Improver, plan_for
from agentgate.authoring.prompts.proposing import Edit, Proposal
from agentgate.authoring.prompts.search import Goal
from agentgate.authoring.prompts.split import split_cases
from agentgate.errors import Place
from agentgate.model.case import Case
from agentgate.model.reply import Usage
from agentgate.model.run import Outcome, Trial
from agentgate.stats.signs import chance_of_gain
from tests.improving import desk

TRIALS = {True: Trial(Outcome.PASSED, Usage(), score=1), False: Trial(Outcome.FAILED, Usage())}


@given(st.lists(st.integers(-3, 3), max_size=9))
def test_the_chance_is_that_of_trying_every_sign(steps):
    sums = [sum(signed) for signed in itertools.product(*((step, -step) for step in steps))]
    share = sum(total >= sum(steps) for total in sums) / len(sums)
    assert chance_of_gain([step / 3 for step in steps]) == pytest.approx(share)


def test_many_changes_agree_with_the_binomial():
    exact = sum(math.comb(400, gains) for gains in range(220, 401)) / 2**400
    assert chance_of_gain([1] * 220 + [-1] * 180) == pytest.approx(exact, rel=0.01)


def test_the_fewest_gains_are_just_enough():
    assert chance_of_gain([1] * FEWEST) <= LUCK < chance_of_gain([1] * (FEWEST - 1))


@pytest.mark.parametrize("steady", [False, True], ids=["flaky", "fixed for each prompt"])
def test_luck_is_seldom_called_an_improvement(project, fake, tmp_path, steady):
    desk.set_up(project, desk.requests(12))
    cases, real, _ = desk.in_process(project, tmp_path)
    run, plan = real(desk.PROMPT, cases, 1).run, plan_for(cases, Goal(0.95, 3, 1), Purse())
    records, names = {case.key: case for case in run.cases}, itertools.count()

    def measure(text, chosen, runs):
        played = [replace(records[c.key], trials=[TRIALS[luck.passes(text, c.id)]]) for c in chosen]
        return Scores.from_run(replace(run, cases=played))

    def propose(*shown):
        return Proposal(edits=tuple(Edit("", f"Mind {next(names)}.") for _ in range(3)))

    results = []
    for seed in range(200):
        luck = desk.Luck(seed, steady=steady)
        results.append(Improver(desk.PROMPT, plan, measure, propose, Purse()).run())
    assert sum(bool(result.test) for result in results) > 60
    assert sum(result.ending is Ending.IMPROVED for result in results) <= 0.05 * len(results)


def _reversed(text):
    return " ".join(reversed(text.split()))


def cases_of(texts):
    return [Case("main", f"c{at}", (text,), {}, Place("cases")) for at, text in enumerate(texts)]


@pytest.mark.parametrize("seed", range(5))
def test_near_duplicates_stay_together_in_any_order(seed):
    preamble = "Here is a message from a customer of our shop, which you must read with care: " * 3
    texts = [f"{desk.filler(f'{seed} {n}')} order {n}" for n in range(20)]
    spellings = (str.upper, "{}, please!".format, lambda text: text[1:], _reversed, "{}7".format)
    cases = cases_of(preamble + spell(text) for text in texts for spell in spellings)
    split = split_cases(cases, FEWEST)
    assert [len({int(case.id[1:]) // 5 for case in group}) for group in split.groups] == [1] * 10
    assert len(split.held_out) == len(split.training) == 50
    random.Random(seed).shuffle(cases)
    assert {case.id for case in split_cases(cases, FEWEST).held_out} == {case.id for case in split.held_out}


def test_cases_of_one_pattern_are_split_with_a_warning_but_equal_ones_are_not():
    plan = plan_for(cases_of(f"What is {n} + {n}?" for n in range(20)), Goal(1, 1, 1), Purse())
    assert len(plan.split.groups) == 10 and any("patterns" in warning for warning in plan.warnings())
    assert split_cases(cases_of(["Hello", "hello!"] * 10), FEWEST).groups == ()
