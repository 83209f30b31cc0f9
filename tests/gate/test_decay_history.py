"""What a baseline records for the test of slow decay, as cases come, change and go."""

from dataclasses import replace

from agentgate.gate.baseline_history import describe_decay
from agentgate.records.trend import TrendPoint
from agentgate.stats.tally import Tally
from tests.gate.built_runs import BROKEN, RELIABLE, build_case, build_run, repeat, run_merge


def list_series(baseline):
    return [case.first_trials for case in baseline.cases]


def test_a_series_starts_afresh_when_its_case_is_edited_accepted_fixed_or_new():
    histories = [*[RELIABLE] * 4, BROKEN]
    previous = build_run(*(build_case(trials, first_trials=trials[:2]) for trials in histories))
    run = build_run("", build_case(input_id="edited"), build_case(checks=("check", "added")), "", "", "")
    _, stored = run_merge(run, previous, repeat(c0="FPPPPPPPPP"), ["c3"])
    assert list_series(stored) == ["PPF", "P", "P", "P", "P", "P"]


def test_the_merges_at_which_a_case_was_broken_are_left_out():
    _, baseline = run_merge(build_run("", ""), None, repeat())
    for agent in (repeat(c1="F"), repeat(c1="F"), repeat(), repeat()):
        _, baseline = run_merge(build_run("", ""), baseline, agent)
    assert baseline.cases[1].broken is None
    assert "F" not in baseline.cases[1].first_trials


def test_a_decay_under_way_in_a_baseline_of_version_1_is_still_reported():
    def build_old(window, merges):
        cases = [build_case((window * 7)[n % 5 :][:30], reference=Tally(10, 10)) for n in range(40)]
        return build_run(*cases, trend=(TrendPoint("", ""),) * merges)

    decayed = build_old("PPPPF", 100)
    assert "was 9" in str(describe_decay(decayed).headline)
    _, stored = run_merge(build_run(*[""] * 40), decayed, repeat(**{f"c{n}": "FPPPP" for n in range(8)}))
    assert describe_decay(stored)
    assert describe_decay(build_old("PPPPP", 100)) is None
    # In a young baseline the window still holds the reference's own trials.
    _, stored = run_merge(build_run(*[""] * 40), replace(decayed, trend=decayed.trend[:5]), repeat())
    assert set(list_series(stored)) == {"P"}
