"""Splitting a run's first trials over machines, and joining them again.

A shard decides nothing. The gate weighs the whole suite at once, so it sees the joined run, and asks for
the same further trials as on one machine. Shards that each tested their own part would block more often.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from agentgate import canonical
from agentgate.errors import UsageError
from agentgate.gate.baseline_gate import BaselineGate
from agentgate.gate.findings import Findings
from agentgate.phrase import list_names
from agentgate.records.case import CaseKey
from agentgate.records.run import CaseRecord, Run, Shard
from agentgate.records.trial import Trial, TrialRole

MAX_SHARDS = 256


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"([0-9]{1,3})/([0-9]{1,3})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        hint = f"Write I/N, with I from 1 to N and N up to {MAX_SHARDS}, such as 2/4."
        raise UsageError(f"`{text}` is not a shard", hint=hint)
    return Shard(int(found[1]), int(found[2]))


def select_shard_cases(cases: Sequence[CaseRecord], shard: Shard) -> list[int]:
    """The positions of a shard's cases: an even share, whatever order the files have them in."""
    dealt = sorted(range(len(cases)), key=lambda at: (canonical.digest(list(cases[at].key)), cases[at].key))
    return sorted(dealt[shard.number - 1 :: shard.of])


class ShardGate:
    """Asks for the trials of a shard's cases that the whole gate would ask for whatever they show."""

    def __init__(self, run: Run, *, first_baseline: bool) -> None:
        assert run.shard is not None
        self._run = run
        self._share = select_shard_cases(run.cases, run.shard)
        own = replace(run, cases=[run.cases[at] for at in self._share])
        self._deep = BaselineGate(own, None) if first_baseline and self._share else None

    def assess(self) -> Findings:
        if self._deep:
            wanted = self._deep.assess().wanted.items()
            return Findings(wanted={(self._share[at], role): trials for (at, role), trials in wanted})
        planned = 1 if self._run.is_deterministic else self._run.fixed_runs or 1
        lacking = {at: planned - len(self._run.cases[at].completed_trials()) for at in self._share}
        return Findings(
            wanted={(at, TrialRole.SAMPLE): trials for at, trials in lacking.items() if trials > 0}
        )


def describe_shard_progress(run: Run) -> tuple[str, bool]:
    """A shard's report, and whether each of its cases has evidence."""
    assert run.shard is not None
    share = [run.cases[at] for at in select_shard_cases(run.cases, run.shard)]
    done = sum(bool(case.completed_trials()) for case in share)
    stop = f" It stopped early: {run.stop.reason}." if run.stop else ""
    text = (
        f"Shard {run.shard} ran {done:,} of its {len(share):,} cases.{stop} The verdict comes from the merge."
    )
    return text, done == len(share)


def describe_mismatch(one: Run, other: Run) -> str:
    """Why the trials of two runs cannot be pooled; empty if they can."""
    if (one.selection, one.fixed_runs) != (other.selection, other.fixed_runs):
        return "the filters or `--runs` differ"
    if not one.fingerprint or one.fingerprint != other.fingerprint:
        return "the config or the code differs"
    ours, theirs = ({(c.key, c.input_id, c.checks, c.known_failure) for c in r.cases} for r in (one, other))
    if changed := sorted({key[1] for key, *_ in ours ^ theirs}):
        return f"the cases differ ({list_names(changed)})"
    return ""


def merge_shards(shards: Sequence[Run]) -> Run:
    """One run from every shard, each exactly once. Raises `UsageError`."""
    _require_each_once(shards)
    first = shards[0]
    trials: dict[CaseKey, list[Trial]] = {}
    for run in shards:
        assert run.shard is not None
        if problem := describe_mismatch(first, run):
            hint = "Run every shard on the same commit, with the same flags."
            raise UsageError(f"shards {first.shard} and {run.shard} do not match: {problem}", hint=hint)
        share = set(select_shard_cases(run.cases, run.shard))
        if any(case.trials for at, case in enumerate(run.cases) if at not in share):
            raise UsageError(f"shard {run.shard} holds trials of another shard's cases")
        trials |= {run.cases[at].key: run.cases[at].trials for at in share}
    return replace(
        first,
        shard=None,
        seconds=max(run.seconds for run in shards),
        stop=next((run.stop for run in shards if run.stop), None),
        cases=[replace(case, trials=list(trials[case.key])) for case in first.cases],
    )


def _require_each_once(runs: Sequence[Run]) -> None:
    shards = [run.shard for run in runs if run.shard]
    if not shards or len(shards) < len(runs):
        problem = "one of the runs is not a shard" if runs else "there are no shards to merge"
        raise UsageError(problem, hint="Make each with `--shard I/N`, or the action's input `shard`.")
    if len({(shard.of, shard.for_baseline) for shard in shards}) > 1:
        raise UsageError(f"these shards are not of one split: {list_names(map(str, shards))}")
    seen = Counter(shard.number for shard in shards)
    repeated = [number for number, times in seen.items() if times > 1]
    missing = [number for number in range(1, min(shards[0].of, MAX_SHARDS) + 1) if number not in seen]
    for numbers, what in ((repeated, "repeated"), (missing, "missing")):
        if numbers:
            names = list_names(f"{number}/{shards[0].of}" for number in numbers)
            raise UsageError(f"a shard is {what}: {names}", hint="The merge needs every shard, once.")
