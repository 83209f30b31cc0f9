"""Ten times the cases, with the comparison against a baseline and the comment."""

from statistics import median_low

from benchmarks.speed.work import write_project


def table(bench):
    print("| Cases | First baseline | Run, compare and comment | Times the smaller |\n|--:|--:|--:|--:|")
    smaller = None
    for count in (10_000, 100_000):
        folder = write_project(bench.folder / str(count), count, {"type": "http", "url": f"{bench.url}0"}, 32)
        baseline, runs = bench.agentgate(folder, "baseline"), []
        for _ in range(min(bench.repeats, 3)):
            with bench.calling(count):
                runs.append(bench.agentgate(folder, "run", "--out", "run.json", "--markdown", "comment.md"))
        run = median_low(runs)
        smaller = smaller or run
        print(f"| {count:,} | {baseline} | {run} | {run.seconds / smaller.seconds:.1f} |", flush=True)
