"""The main job, in turns with the peer, on default settings and with the result file written."""

import shutil
from pathlib import Path
from statistics import median_low

from benchmarks.speed.work import timed, write_project

WORK = [(20, 8, 0), (1_000, 32, 0), (10_000, 32, 0), (2_000, 256, 200)]


def table(bench):
    print("| Work | pydantic-evals | agentgate | Times faster |\n|---|--:|--:|--:|")
    for count, concurrency, delay in WORK:
        url = f"{bench.url}{delay}"
        folder = write_project(bench.folder / str(count), count, {"type": "http", "url": url}, concurrency)
        peer = [bench.programs / "python", Path(__file__).with_name("peer.py"), url, str(concurrency)]
        theirs, ours = [], []
        for _ in range(bench.repeats):
            shutil.rmtree(folder / ".agentgate", ignore_errors=True)
            with bench.calling(count):
                theirs.append(timed(peer, folder, f"{count} passed"))
            with bench.calling(count):
                ours.append(bench.agentgate(folder, "run", "--out", "run.json"))
        theirs, ours = median_low(theirs), median_low(ours)
        work = f"{count:,} cases, concurrency {concurrency}"
        if delay:
            work += f", {delay} ms replies (ideal {-(-count // concurrency) * delay / 1000:g} s)"
        print(f"| {work} | {theirs} | {ours} | {theirs.seconds / ours.seconds:.2f} |", flush=True)
