"""Times a run with its baseline comparison and comment, at 10,000 cases and at ten times as many."""

from statistics import median_low

from benchmarks.speed.harness import write_project


def print_table(context):
    print("| Cases | First baseline | Run, compare and comment | Times the smaller |\n|--:|--:|--:|--:|")
    smaller = None
    for count in map(context.scale, (10_000, 100_000)):
        folder = write_project(
            context.folder / str(count), count, {"type": "http", "url": f"{context.url}0"}, 32
        )
        baseline = context.time_agentgate(folder, "baseline")
        runs = []
        for _ in range(min(context.repeats, 3)):
            with context.expect_calls(count):
                runs.append(
                    context.time_agentgate(folder, "run", "--out", "run.json", "--markdown", "comment.md")
                )
        run = median_low(runs)
        smaller = smaller or run
        print(f"| {count:,} | {baseline} | {run} | {run.seconds / smaller.seconds:.1f} |", flush=True)
