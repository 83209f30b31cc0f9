import pytest
from scipy import stats

from agentgate.stats.baseline_update import (
    DEPTH,
    Upkeep,
    _chance_of_fall,
    decay,
    first_measure,
    improved,
    recovered,
    steady_depth,
    upkeep,
)
from agentgate.stats.tally import Tally

PASSING, FAILING = [True] * 30, [False] * 30


def merge(history, passes, *, steady=False) -> tuple[Upkeep, list[int]]:
    """The outcome of a merge and each case's trials, for an agent given as (case, trial) -> passed."""
    fresh = [[passes(case, 0)] for case in range(len(history))]
    while (result := upkeep(history, fresh, rate=0.01, steady=steady)).wanted:
        assert not result.keep
        for case, count in result.wanted.items():
            fresh[case] += [passes(case, len(fresh[case]) + n) for n in range(count)]
    return result, [len(trials) for trials in fresh]


@pytest.mark.parametrize(("cases", "depth"), [(1, 10), (10, 10), (20, 5), (33, 4), (34, 3), (100_000, 3)])
def test_steady_depth(cases, depth):
    assert steady_depth(cases) == depth


def test_a_first_measure_goes_deep_once_anything_varies():
    same = [Tally(3, 3)] * 40
    assert not first_measure(same, varied=False)
    assert first_measure(same, varied=True) == dict.fromkeys(range(40), 7)
    assert first_measure([Tally(2, 3), *same], varied=False)[0] == 7


def test_a_quiet_merge_costs_one_trial_a_case():
    assert merge([FAILING] + [PASSING] * 9, lambda case, _: case > 0) == (Upkeep(), [1] * 10)


def test_a_break_and_a_fix_are_measured_afresh():
    result, trials = merge([FAILING] + [PASSING] * 19, lambda case, _: case != 1)
    assert (result.risen, result.dropped, result.broad) == ((0,), (1,), False)
    assert result.keep == {0: trials[0], 1: trials[1]}
    assert min(result.keep.values()) >= DEPTH


def test_a_steady_agent_needs_five_trials_to_flip():
    result, _ = merge([FAILING[:3]] + [PASSING[:3]] * 39, lambda case, _: case != 1, steady=True)
    assert result == Upkeep(keep={0: 5, 1: 5}, dropped=(1,), risen=(0,))


def test_a_broad_drop_replaces_every_history():
    result, _ = merge([PASSING] * 40, lambda case, trial: (case + trial) % 3 > 0)
    assert result.broad
    assert len(result.dropped) == len(result.keep) == 40


def test_a_shallow_history_is_deepened():
    assert merge([PASSING[:3]] * 5, lambda *_: True) == (Upkeep(), [DEPTH - 3] * 5)


def test_recovered():
    assert recovered(Tally(9, 10), Tally(30, 30))
    assert recovered(Tally(6, 10), Tally(21, 30))
    assert not recovered(Tally(5, 10), Tally(30, 30))
    assert not recovered(Tally(1, 1), Tally(30, 30))


def test_improved():
    assert improved(Tally(0, 3), Tally(1, 1), steady=True)
    assert improved(Tally(0, 10), Tally(1, 1), steady=False)
    assert improved(Tally(2, 10), Tally(10, 10), steady=False)
    assert not improved(Tally(0, 3), Tally(1, 1), steady=False)
    assert not improved(Tally(1, 10), Tally(1, 1), steady=False)
    assert not improved(Tally(10, 10), Tally(1, 1), steady=True)


@pytest.mark.parametrize(("before", "after"), [((10, 10), (3, 30)), ((4, 10), (9, 12)), ((0, 10), (0, 4))])
def test_the_chance_of_a_fall_is_fishers(before, after):
    table = [[passes, trials - passes] for passes, trials in (after, before)]
    exact = stats.fisher_exact(table, alternative="less").pvalue
    assert _chance_of_fall(Tally(*before), Tally(*after)) == pytest.approx(exact)


def test_decay_of_the_suite_or_of_one_case():
    reference, same = [Tally(9, 10)] * 50, [Tally(27, 30)] * 49
    assert decay(reference, [Tally(24, 30), *same], rate=0.01) is None
    assert decay(reference, [Tally(0, 30), *same], rate=0.01).worst == (0,)
    found = decay(reference, [Tally(24, 30)] * 49 + [Tally(20, 30)], rate=0.01)
    assert (found.before, round(found.after, 2), found.worst[0]) == (pytest.approx(0.9), 0.8, 49)


def test_fixed_cases_do_not_hide_decay():
    assert decay([Tally(0, 10)] * 6 + [Tally(9, 10)] * 50, [Tally(24, 30)] * 56, rate=0.01)


def test_cases_without_trials_are_left_out_of_decay():
    assert decay([Tally(0, 0)], [Tally(0, 30)], rate=0.01) is None
