"""Times agentgate and pydantic-evals in turns on the same job, with default settings and a result file."""

import math
import shutil
from pathlib import Path
from statistics import median_low

from benchmarks.speed.harness import time_process, write_project

# Each is a number of cases, a concurrency, and the agent's delay in milliseconds.
WORKLOADS = [(20, 8, 0), (1_000, 32, 0), (10_000, 32, 0), (2_000, 256, 200)]


def print_table(context):
    print("| Work | pydantic-evals | agentgate | Times faster |\n|---|--:|--:|--:|")
    for count, concurrency, delay in WORKLOADS:
        url = f"{context.url}{delay}"
        folder = write_project(context.folder / str(count), count, {"type": "http", "url": url}, concurrency)
        peer = [context.programs / "python", Path(__file__).with_name("peer.py"), url, str(concurrency)]
        peer_timings = []
        our_timings = []
        for _ in range(context.repeats):
            shutil.rmtree(folder / ".agentgate", ignore_errors=True)
            with context.expect_calls(count):
                peer_timings.append(time_process(peer, folder, f"{count} passed"))
            with context.expect_calls(count):
                our_timings.append(context.time_agentgate(folder, "run", "--out", "run.json"))
        theirs = median_low(peer_timings)
        ours = median_low(our_timings)
        work = f"{count:,} cases, concurrency {concurrency}"
        if delay:
            work += f", {delay} ms replies (ideal {math.ceil(count / concurrency) * delay / 1000:g} s)"
        print(f"| {work} | {theirs} | {ours} | {theirs.seconds / ours.seconds:.2f} |", flush=True)
