import pytest
from scipy import stats

from agentgate.stats.baseline_update import (
    BaselineUpdate,
    count_deterministic_trials,
    has_recovered,
    is_fixed,
    plan_baseline_update,
    plan_first_baseline,
)
from agentgate.stats.e_values import FULL_BASELINE_TRIALS
from agentgate.stats.proportions import fisher_p_value
from agentgate.stats.tally import Tally

PASSING, FAILING = [True] * 30, [False] * 30


def merge(history, passes, *, deterministic=False) -> tuple[BaselineUpdate, list[int]]:
    """Return a merge's update and each case's trials, for an agent given as (case, trial) -> passed."""
    fresh = [[passes(case, 0)] for case in range(len(history))]
    while (
        result := plan_baseline_update(history, fresh, false_block_rate=0.01, deterministic=deterministic)
    ).wanted:
        assert not result.keep
        for case, count in result.wanted.items():
            fresh[case] += [passes(case, len(fresh[case]) + n) for n in range(count)]
    return result, [len(trials) for trials in fresh]


@pytest.mark.parametrize(("cases", "depth"), [(1, 10), (10, 10), (20, 5), (33, 4), (34, 3), (100_000, 3)])
def test_larger_suites_need_fewer_trials_to_count_as_deterministic(cases, depth):
    assert count_deterministic_trials(cases) == depth


def measure(patterns, *, replies_varied=True, **options) -> list[int]:
    """Return the trials that a first baseline gives each case, whose outcomes cycle through its letters."""
    tallies = [Tally(0, 0)] * len(patterns)
    while wanted := plan_first_baseline(tallies, replies_varied=replies_varied, **options):
        for case, count in wanted.items():
            trials = tallies[case].trials + count
            tallies[case] = Tally((patterns[case] * trials)[:trials].count("P"), trials)
    return [tally.trials for tally in tallies]


@pytest.mark.parametrize(
    ("patterns", "options", "expected"),
    [
        (["F", "FFFP", "PF", "P", *["PF"] * 36], {"replies_varied": False}, [3, 3, 10, 10]),
        (["F", "FFFP", "P", *"P" * 37], {"replies_varied": False}, [3, 3, 3, 3]),
        (["F", "FFFP", "PPPPPPPF", *["P", "PF"] * 8], {}, [3, 3, 10, 8]),
        (["F", "FFFP", "PF", *"P" * 17], {}, [4, 10, 10, 8]),
        (["F", "FFFP", "PF", "P", *"F" * 16], {}, [4, 10, 10, 10]),
        (["F", "FFFP", "PF", "P", *"F" * 16], {"total_cases": 40}, [3, 3, 10, 8]),
        (["F", "F", "P", "P", *["P", "PF"] * 8], {"graded": [0, 2]}, [10, 3, 10, 8]),
        (["F", "FFFP", "PF", "P"], {}, [10, 10, 10, 10]),
    ],
    ids=["flaky suite", "steady", "no spare", "some spare", "much spare", "shard", "graded", "few cases"],
)
def test_a_first_baseline_stops_unvarying_cases_as_early_as_its_budget_needs(patterns, options, expected):
    assert measure(patterns, **options)[:4] == expected


def test_a_case_that_stopped_early_gets_no_extra_trials_until_its_outcome_varies():
    history = [FAILING[:3]] * 2 + [PASSING[:8]] * 18
    assert merge(history, lambda case, _: case > 1) == (BaselineUpdate(), [1] * 20)
    _, trials = merge(history, lambda case, trial: case > 1 or (case == 1 and trial % 3 < 2))
    assert trials[0] == 1
    assert trials[1] + 3 >= FULL_BASELINE_TRIALS


def test_a_case_that_stopped_early_and_now_passes_loses_its_old_failures():
    history = [FAILING[:3]] + [[True, False] * 5] * 19
    result, _ = merge(history, lambda *_: True)
    assert (result.fixed, result.keep) == ((0,), {0: FULL_BASELINE_TRIALS})


def test_a_quiet_merge_costs_one_trial_a_case():
    assert merge([FAILING] + [PASSING] * 9, lambda case, _: case > 0) == (BaselineUpdate(), [1] * 10)


def test_a_break_and_a_fix_are_measured_from_scratch():
    result, trials = merge([FAILING] + [PASSING] * 19, lambda case, _: case != 1)
    assert (result.fixed, result.dropped, result.broad) == ((0,), (1,), False)
    assert result.keep == {0: trials[0], 1: trials[1]}
    assert min(result.keep.values()) >= FULL_BASELINE_TRIALS


def test_a_deterministic_agent_needs_five_trials_to_confirm_a_change():
    result, _ = merge([FAILING[:3]] + [PASSING[:3]] * 39, lambda case, _: case != 1, deterministic=True)
    assert result == BaselineUpdate(keep={0: 5, 1: 5}, dropped=(1,), fixed=(0,))


def test_a_broad_drop_replaces_every_history():
    result, _ = merge([PASSING] * 40, lambda case, trial: (case + trial) % 3 > 0)
    assert result.broad
    assert len(result.dropped) == len(result.keep) == 40


def test_a_short_history_is_filled_up():
    assert merge([PASSING[:3]] * 5, lambda *_: True) == (BaselineUpdate(), [8 - 3] * 5)


def test_a_case_recovers_when_enough_trials_are_near_its_old_rate():
    assert has_recovered(Tally(9, 10), Tally(30, 30))
    assert has_recovered(Tally(6, 10), Tally(21, 30))
    assert not has_recovered(Tally(5, 10), Tally(30, 30))
    assert not has_recovered(Tally(1, 1), Tally(30, 30))


def test_a_case_is_called_fixed_only_when_chance_is_unlikely():
    assert is_fixed(Tally(0, 3), Tally(1, 1), deterministic=True)
    assert is_fixed(Tally(0, 10), Tally(1, 1), deterministic=False)
    assert is_fixed(Tally(2, 10), Tally(10, 10), deterministic=False)
    assert not is_fixed(Tally(0, 3), Tally(1, 1), deterministic=False)
    assert not is_fixed(Tally(1, 10), Tally(1, 1), deterministic=False)
    assert not is_fixed(Tally(10, 10), Tally(1, 1), deterministic=True)


@pytest.mark.parametrize(("before", "after"), [((10, 10), (3, 30)), ((4, 10), (9, 12)), ((0, 10), (0, 4))])
def test_the_fisher_p_value_agrees_with_scipy(before, after):
    table = [[passes, trials - passes] for passes, trials in (after, before)]
    exact = stats.fisher_exact(table, alternative="less").pvalue
    assert fisher_p_value(Tally(*before), Tally(*after)) == pytest.approx(exact)
