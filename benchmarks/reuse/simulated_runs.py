"""The rows that need hundreds of runs: detection with and without reuse, and a long history's model calls."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from statistics import fmean, stdev

from agentgate.records.verdict import Verdict
from benchmarks.reuse.conversations import Conversation
from benchmarks.reuse.history import count_model_calls
from benchmarks.reuse.live_simulation import PROMPT, Commit, LiveSimulation
from benchmarks.reuse.taped_simulation import TapedSimulation

RELEASE = "c73a0e6"
_REPOSITORY = Path(__file__).parents[2]
_PULL_REQUESTS_PER_BASELINE = 10
# With reuse few runs are live, so one long confirmation shows. The count is a mean of this many histories.
_HISTORIES = 4
# Each baseline has been through these merges, so that its tapes are renewed ones and not a first baseline's.
_EARLIER_EDITS = (PROMPT, "get_reservation_details", "cancel_reservation")

Tasks = Sequence[Sequence[Conversation]]
CommitChange = Callable[[Commit, Tasks, Random], Commit]


def _harm_a_tool(harm: float) -> CommitChange:
    def change(commit: Commit, tasks: Tasks, random: Random) -> Commit:
        tools = sorted({tool for task in tasks for it in task if it.passes for tool in it.tools})
        return commit.edit(random.choice(tools), harm)

    return change


def _add_a_bug(commit: Commit, tasks: Tasks, random: Random) -> Commit:
    cases = [number for number, task in enumerate(tasks) if any(it.passes for it in task)]
    return replace(commit, bugs={random.choice(cases): 1.0})


_CHANGES: dict[str, CommitChange] = {
    "Nothing": lambda commit, tasks, random: commit,
    "The prompt, harmlessly": lambda commit, tasks, random: commit.edit(PROMPT),
    "One tool's result, harmlessly": _harm_a_tool(0),
    "The prompt: 30% of passes fail": lambda commit, tasks, random: commit.edit(PROMPT, 0.3),
    "One tool's result: every pass that uses it fails": _harm_a_tool(1),
    "One tool's result: half of them fail": _harm_a_tool(0.5),
    "The code after the model: one case fails": _add_a_bug,
    "The code after the model: 20% of passes fail, at random": lambda commit, tasks, random: replace(
        commit, bugs=dict.fromkeys(range(len(tasks)), 0.2)
    ),
}


def measure_detection(tasks: Tasks, pull_requests: int) -> Iterator[tuple[str, str, str, str]]:
    """Yield each change, with how often it is not green with reuse and live, and the difference in points."""
    baselines = []
    for seed in range(max(2, pull_requests // _PULL_REQUESTS_PER_BASELINE)):
        simulation = TapedSimulation(tasks, seed)
        main = Commit()
        baseline = simulation.merge(main, None)
        for part in _EARLIER_EDITS:
            main = main.edit(part)
            baseline = simulation.merge(main, baseline)
        baselines.append(baseline)
    for title, change in _CHANGES.items():
        rates: list[list[float]] = [[], []]
        for seed, baseline in enumerate(baselines):
            chooser = Random(seed)
            heads = [change(main, tasks, chooser) for _ in range(_PULL_REQUESTS_PER_BASELINE)]
            for kind, found in zip((TapedSimulation, LiveSimulation), rates, strict=True):
                decisions = [
                    kind(tasks, hash((seed, number))).push(head, main, baseline)
                    for number, head in enumerate(heads)
                ]
                found.append(fmean(decision.verdict is not Verdict.PASS for decision in decisions))
        gaps = [100 * (reused - live) for reused, live in zip(*rates, strict=True)]
        difference = f"{fmean(gaps):+.1f} ± {stdev(gaps) / len(gaps) ** 0.5:.1f}"
        yield title, f"{fmean(rates[0]):.1%}", f"{fmean(rates[1]):.1%}", difference


def measure_history(tasks: Tasks, file: Path, pull_requests: int) -> Iterator[tuple[str, str, str]]:
    """Yield the history's model calls under the release, and with reuse for three kinds of second push."""
    released = _count_released_calls(file, pull_requests)
    yield f"Release 1.0.0 ({RELEASE})", f"{released:,}", "1.0"
    for title, edits_again in (("never", 0.0), ("half the time", 0.5), ("always", 1.0)):
        simulations = (TapedSimulation(tasks, seed) for seed in range(_HISTORIES))
        calls = round(
            fmean(count_model_calls(it, pull_requests, edits_again=edits_again) for it in simulations)
        )
        yield (
            f"Reuse; a second push alters the same requests again {title}",
            f"{calls:,}",
            f"{released / calls:.1f}",
        )


def _count_released_calls(file: Path, pull_requests: int) -> int:
    """Run the same history on the release's own gate code, which is taken from git."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "agentgate"], cwd=_REPOSITORY)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        (Path(folder) / "benchmarks").symlink_to(_REPOSITORY / "benchmarks")
        command = [
            sys.executable,
            "-m",
            "benchmarks.reuse.released_history",
            str(file.absolute()),
            str(pull_requests),
        ]
        return int(subprocess.check_output(command, cwd=folder))
