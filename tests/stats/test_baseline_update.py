import pytest
from scipy import stats

from agentgate.stats.baseline_update import (
    BaselineUpdate,
    count_deterministic_trials,
    detect_decay,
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


def test_a_first_baseline_takes_ten_trials_once_anything_varies():
    same = [Tally(3, 3)] * 40
    assert not plan_first_baseline(same, replies_varied=False)
    assert plan_first_baseline(same, replies_varied=True) == dict.fromkeys(range(40), 7)
    assert plan_first_baseline([Tally(2, 3), *same], replies_varied=False)[0] == 7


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
    assert merge([PASSING[:3]] * 5, lambda *_: True) == (BaselineUpdate(), [FULL_BASELINE_TRIALS - 3] * 5)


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


def test_decay_is_detected_in_the_suite_or_in_one_case():
    reference, same = [Tally(9, 10)] * 50, [Tally(27, 30)] * 49
    assert detect_decay(reference, [Tally(24, 30), *same], alpha=0.01) is None
    assert detect_decay(reference, [Tally(0, 30), *same], alpha=0.01).worst == (0,)
    found = detect_decay(reference, [Tally(24, 30)] * 49 + [Tally(20, 30)], alpha=0.01)
    assert (found.before, round(found.after, 2), found.worst[0]) == (pytest.approx(0.9), 0.8, 49)


def test_fixed_cases_do_not_hide_decay():
    assert detect_decay([Tally(0, 10)] * 6 + [Tally(9, 10)] * 50, [Tally(24, 30)] * 56, alpha=0.01)


def test_cases_without_trials_are_left_out_of_decay():
    assert detect_decay([Tally(0, 0)], [Tally(0, 30)], alpha=0.01) is None
