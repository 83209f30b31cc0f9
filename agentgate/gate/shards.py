"""Splits a run's first trials over several machines, and merges the shards into one run again.

A shard decides nothing. The gate evaluates the whole suite at once, so it sees the merged run and asks for
the same further trials as on one machine. Shards that each tested their own part would block more often.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from agentgate import canonical
from agentgate.errors import UsageError
from agentgate.gate.baseline_gate import BaselineGate
from agentgate.gate.findings import Findings
from agentgate.gate.pairing import count_planned_trials
from agentgate.phrase import list_names
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseRecord, Run, Shard
from agentgate.records.trial import TrialRole

MAX_SHARDS = 256


def parse_shard(text: str) -> Shard:
    """Parse a shard written as `I/N`. Raises `UsageError` for anything else."""
    match = re.fullmatch(r"([0-9]{1,3})/([0-9]{1,3})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        hint = f"Write I/N, with I from 1 to N and N up to {MAX_SHARDS}, such as 2/4."
        raise UsageError(f"`{text}` is not a shard", hint=hint)
    return Shard(int(match[1]), int(match[2]))


def select_shard_cases(cases: Sequence[CaseRecord], shard: Shard) -> list[int]:
    """Return the indices of a shard's cases: an even share, whatever order the files list them in."""

    def hash_key(index: int) -> tuple[str, CaseKey]:
        key = cases[index].key
        return canonical.digest(list(key)), key

    shuffled = sorted(range(len(cases)), key=hash_key)
    return sorted(shuffled[shard.number - 1 :: shard.of])


class ShardGate:
    """Asks for those trials of a shard's cases that the whole gate would ask for whatever their outcomes."""

    def __init__(self, run: Run, *, first_baseline: bool, replayed: Collection[int] = ()) -> None:
        """The cases in `replayed` have played their tapes to the end, and need no live trial so far."""
        assert run.shard is not None
        self._run = run
        self._indices = select_shard_cases(run.cases, run.shard)
        self._replayed = replayed
        self._baseline_gate = None
        if first_baseline and self._indices:
            own_cases = [run.cases[index] for index in self._indices]
            self._baseline_gate = BaselineGate(
                replace(run, cases=own_cases), None, total_cases=len(run.cases)
            )

    def assess(self) -> Findings:
        findings = Findings()
        if self._baseline_gate:
            for (position, role), trials in self._baseline_gate.assess().wanted.items():
                findings.wanted[self._indices[position], role] = trials
            return findings
        planned = count_planned_trials(self._run)
        for index in self._indices:
            missing = planned - len(self._run.cases[index].completed_trials())
            if missing > 0 and index not in self._replayed:
                findings.wanted[index, TrialRole.SAMPLE] = missing
        return findings


def describe_shard_progress(run: Run) -> tuple[str, bool]:
    """Return a shard's report, and whether each of its cases has a completed trial."""
    assert run.shard is not None
    cases = [run.cases[index] for index in select_shard_cases(run.cases, run.shard)]
    done = sum(map(_has_a_result, cases))
    text = f"Shard {run.shard} ran {done:,} of its {len(cases):,} cases."
    if run.stop:
        text += f" It stopped early: {run.stop.reason}."
    return f"{text} The verdict comes from the merge.", done == len(cases)


def describe_mismatch(one: Run, other: Run) -> str:
    """Return why the trials of two runs cannot be pooled, or an empty string if they can."""
    if one.selection != other.selection or one.fixed_runs != other.fixed_runs:
        return "the filters or `--runs` differ"
    if not one.fingerprint or one.fingerprint != other.fingerprint:
        return "the config or the code differs"
    first, second = (
        {(case.key, case.input_id, case.checks, case.known_failure) for case in run.cases}
        for run in (one, other)
    )
    changed_ids = sorted({case_id for (_, case_id), *_ in first ^ second})
    if changed_ids:
        return f"the cases differ ({list_names(changed_ids)})"
    return ""


def merge_shards(shards: Sequence[Run]) -> Run:
    """Merge shards into one run. Raises `UsageError` unless each is there exactly once and they all match."""
    _require_each_shard_once(shards)
    first = shards[0]
    owned: dict[CaseKey, CaseRecord] = {}
    checker_files: dict[str, dict[str, str]] = {}
    for run in shards:
        assert run.shard is not None
        if mismatch := describe_mismatch(first, run):
            hint = "Run every shard on the same commit, with the same flags."
            raise UsageError(f"shards {first.shard} and {run.shard} do not match: {mismatch}", hint=hint)
        own_indices = set(select_shard_cases(run.cases, run.shard))
        if any(
            case.trials or case.replays for index, case in enumerate(run.cases) if index not in own_indices
        ):
            raise UsageError(f"shard {run.shard} holds trials of another shard's cases")
        owned |= {run.cases[index].key: run.cases[index] for index in own_indices}
        for checker, files in run.checker_files.items():
            checker_files[checker] = checker_files.get(checker, {}) | files
    return replace(
        first,
        shard=None,
        seconds=max(run.seconds for run in shards),
        stop=next((run.stop for run in shards if run.stop), None),
        checker_files=checker_files,
        cases=[replace(owned[case.key], trials=list(owned[case.key].trials)) for case in first.cases],
    )


def _has_a_result(case: CaseRecord) -> bool:
    if case.trials and case.trials[-1].role is not TrialRole.REPLAY:
        return bool(case.completed_trials())
    return bool(case.replays) and all(replay.trial for replay in case.replays)


def _require_each_shard_once(runs: Sequence[Run]) -> None:
    shards = [run.shard for run in runs if run.shard]
    if not shards or len(shards) < len(runs):
        problem = "one of the runs is not a shard" if runs else "there are no shards to merge"
        raise UsageError(problem, hint="Make each with `--shard I/N`, or the action's input `shard`.")
    if len({(shard.of, shard.for_baseline) for shard in shards}) > 1:
        raise UsageError(f"these shards are not of one split: {list_names(map(str, shards))}")
    total = shards[0].of
    copies = Counter(shard.number for shard in shards)
    repeated = [number for number, count in copies.items() if count > 1]
    missing = [number for number in range(1, min(total, MAX_SHARDS) + 1) if number not in copies]
    for numbers, problem in ((repeated, "repeated"), (missing, "missing")):
        if numbers:
            names = list_names(f"{number}/{total}" for number in numbers)
            raise UsageError(f"a shard is {problem}: {names}", hint="The merge needs every shard, once.")
