"""Times agentgate and pydantic-evals in turns on the same job, with default settings and a result file."""

import math
import shutil
from pathlib import Path
from statistics import median_low

from benchmarks.speed.harness import Timing, time_process, write_project

# Each is a number of cases, a concurrency, and the agent's delay in milliseconds.
WORKLOADS = [(20, 8, 0), (1_000, 32, 0), (10_000, 32, 0), (2_000, 256, 200)]
HEADER = "| Work | pydantic-evals | agentgate | Times faster | CPU | Memory |\n|---|--:|--:|--:|--:|--:|"


def print_table(context):
    print(HEADER)
    for full_count, concurrency, delay in WORKLOADS:
        count = context.scale(full_count)
        work = f"{count:,} one-line replies, concurrency {concurrency}"
        repeats = context.repeats
        if delay:
            work += f", {delay} ms each (ideal {math.ceil(count / concurrency) * delay / 1000:g} s)"
            repeats = 1
        print_row(work, *time_both(context, count, f"{context.url}{delay}", concurrency, repeats))


def time_both(context, count, url, concurrency, repeats):
    """Return the peer's timing and ours. Each figure is the median of the repeats."""
    folder = write_project(context.folder / "both", count, {"type": "http", "url": url}, concurrency)
    peer = [context.peer_python, Path(__file__).with_name("peer.py"), url, str(concurrency)]
    peer_timings = []
    our_timings = []
    for _ in range(repeats):
        shutil.rmtree(folder / ".agentgate", ignore_errors=True)
        for name in ("peer.json", "run.json"):
            (folder / name).unlink(missing_ok=True)
        with context.expect_calls(count):
            peer_timings.append(time_process(peer, folder, f"{count} passed"))
        with context.expect_calls(count):
            our_timings.append(context.time_agentgate(folder, "run", "--out", "run.json"))
    shutil.rmtree(folder)
    return _take_medians(peer_timings), _take_medians(our_timings)


def print_row(work, theirs, ours):
    """Print both timings, and our CPU time and peak memory as shares of the peer's."""
    ratios = [theirs.seconds / ours.seconds, ours.cpu / theirs.cpu, ours.megabytes / theirs.megabytes]
    cells = [work, theirs.format_with_cpu(), ours.format_with_cpu(), *(f"{ratio:.2f}" for ratio in ratios)]
    print(f"| {' | '.join(cells)} |", flush=True)


def _take_medians(timings):
    return Timing(
        median_low(timing.seconds for timing in timings),
        median_low(timing.megabytes for timing in timings),
        median_low(timing.cpu for timing in timings),
    )
