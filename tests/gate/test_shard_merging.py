"""Shards together make each planned trial once, and merge only if they are the whole of one run."""

from dataclasses import replace

import pytest

from agentgate.errors import UsageError
from agentgate.gate.shards import ShardGate, describe_shard_progress, merge_shards
from agentgate.records.run import CaseSelection, EarlyStop, Shard
from agentgate.records.trial import Outcome
from tests.gate.built_runs import build_case, build_run, build_trials, repeat, run_merge


def run_shards(*, first_baseline=False, cases=5, **fields):
    runs = [build_run(*[""] * cases, shard=Shard(n, 2), fingerprint="code", **fields) for n in (1, 2)]
    for run in runs:
        gate = ShardGate(run, first_baseline=first_baseline)
        while wanted := gate.assess().wanted:
            for (index, _), count in wanted.items():
                assert count > 0
                run.cases[index].trials += build_trials("P" * count)
    return runs


@pytest.mark.parametrize(
    ("options", "trials"),
    [
        ({}, 1),
        ({"fixed_runs": 3}, 3),
        ({"fixed_runs": 3, "kind": "recorded"}, 1),
        ({"first_baseline": True}, 10),
    ],
)
def test_the_merged_run_has_the_planned_trials_of_every_case(options, trials):
    assert [len(case.trials) for case in merge_shards(run_shards(**options)).cases] == [trials] * 5


def test_small_shards_of_a_first_baseline_stop_early_where_one_machine_does():
    agent = repeat(c0="F", c1="F", c2="FFFP", c3="PF")

    def answer(case, role):
        return build_trials(agent(case, role), reply_id=str(len(case.trials)))

    shards = [build_run(*[""] * 12, shard=Shard(n, 4), fingerprint="code") for n in range(1, 5)]
    for run in shards:
        gate = ShardGate(run, first_baseline=True)
        while wanted := gate.assess().wanted:
            for (index, role), count in wanted.items():
                for _ in range(count):
                    run.cases[index].trials += answer(run.cases[index], role)
    for run in (merge_shards(shards), build_run(*[""] * 12)):
        _, stored = run_merge(run, None, answer)
        assert [len(case.trials) for case in stored.cases] == [4, 4, 10, 10, *[8] * 8]


def test_a_shard_is_done_only_when_each_of_its_cases_has_a_result():
    run = run_shards()[0]
    assert describe_shard_progress(run)[1]
    next(case for case in run.cases if case.trials).trials = build_trials("O")
    assert not describe_shard_progress(run)[1]


def test_the_merged_run_keeps_a_later_shards_stop_and_checker_files():
    first, second = run_shards(checker_files={"checker": {"a.py": "1"}})
    stop = EarlyStop(Outcome.OUTAGE, "The provider is down.")
    merged = merge_shards([first, replace(second, stop=stop, checker_files={"checker": {"b.py": "2"}})])
    assert (merged.stop, merged.checker_files) == (stop, {"checker": {"a.py": "1", "b.py": "2"}})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fingerprint": "other code"}, "the code differs"),
        ({"fixed_runs": 2}, "`--runs` differ"),
        ({"selection": CaseSelection(tags=("a",))}, "the filters"),
        ({"cases": [build_case(id="another")]}, "the cases differ"),
        ({"cases": build_run(*"PPPPP").cases}, "another shard's cases"),
        ({"shard": None}, "not a shard"),
        ({"shard": Shard(1, 2)}, "repeated"),
        ({"shard": Shard(2, 3)}, "not of one split"),
        ({"shard": Shard(2, 2, for_baseline=True)}, "not of one split"),
    ],
)
def test_shards_of_different_runs_are_refused(change, message):
    first, second = run_shards()
    with pytest.raises(UsageError, match=message):
        merge_shards([first, replace(second, **change)])


def test_shards_are_refused_if_one_is_missing_or_their_code_is_unknown():
    shards = run_shards()
    for incomplete in ([], shards[:1], shards[1:], [replace(run, fingerprint="") for run in shards]):
        with pytest.raises(UsageError):
            merge_shards(incomplete)
