"""Times trials of real size: `run` beside pydantic-evals, and then everything that stores or reads them."""

import shutil
import sys

from benchmarks.speed import comparison
from benchmarks.speed.harness import time_process, write_project
from benchmarks.speed.real_agent import DATA, KINDS
from tests.action.scenario import HARMLESS, Scenario
from tests.oracles import ROOT
from tests.project import clean_environment

CASES = 2_000
CONCURRENCY = 32
TRIALS = 10
# These run in order, after the baseline, because each may need what an earlier one stored.
COMMANDS = [
    ("history tag first", ""),
    ("run --markdown comment.md", "none"),
    ("compare --markdown comment.md", "1 s, 200 MB"),
    ("history show", "1 s, 200 MB"),
]
# These read transcripts, which takes long and is no harder for text that repeats. Only one kind gets them.
READING_COMMANDS = [
    ("drift --against first", "500 MB"),
    ("keygen --out key", ""),
    ("export --key key --out bundle.zip", "500 MB"),
    ("report --html page.html --last 1", "500 MB"),
    ("run", ""),
    ("report --html page.html --last 2", "500 MB, linear in its runs"),
]


def print_table(context):
    print_run_table(context)
    # Replies of JSON objects differ from new text only in the cost of a trial, which the first table shows.
    kinds = [kind for kind in context.replies if kind != "objects"] or context.replies
    columns = []
    for kind in kinds:
        commands = COMMANDS + READING_COMMANDS if kind == kinds[-1] else COMMANDS
        rows = [*_time_commands(context, kind, commands), *_time_action(context, kind)]
        columns.append({work: figure for work, figure, _ in rows})
    titles = " | ".join(KINDS[kind].capitalize() for kind in kinds)
    print(f"\n| Work | {titles} | Goal |\n|---|{'--:|' * len(kinds)}---|")
    for work, _, goal in rows:
        figures = " | ".join(str(column.get(work, "")) for column in columns)
        print(f"| {work} | {figures} | {goal} |", flush=True)


def print_run_table(context):
    if not DATA.exists():
        sys.exit(f"The real-size replies are drawn from {DATA}, which is not there.")
    print(comparison.HEADER)
    count = context.scale(CASES)
    for kind in context.replies:
        url = f"{context.url}real/{kind}"
        # The peer takes several times as long over objects as over text.
        repeats = 1 if kind == "objects" else min(context.repeats, 3)
        timings = comparison.time_both(context, count, url, CONCURRENCY, repeats)
        comparison.print_row(f"`run`, {count:,} cases, {KINDS[kind]}", *timings)


def _write_project(context, kind, name, count):
    agent = {"type": "http", "url": f"{context.url}real/{kind}"}
    # The first baseline of a graded suite never stops a case early, so every case gets all its trials.
    return write_project(context.folder / name, count, agent, CONCURRENCY, score="mean")


def _time_commands(context, kind, commands):
    """Yield the name, the figures and the goal of each row."""
    count = context.scale(CASES)
    timings = []
    for cases in (count // 10, count):
        folder = _write_project(context, kind, str(cases), cases)
        with context.expect_calls(cases * TRIALS):
            timings.append(context.time_agentgate(folder, "baseline"))
    small, large = timings
    yield f"`baseline`, {TRIALS} trials of {count // 10:,} cases", small, "250 MB"
    yield f"`baseline`, {TRIALS} trials of {count:,} cases", large, "500 MB"
    yield "Its time, over the smaller one's", f"{large.seconds / small.seconds:.1f}", "11"
    stored = sum(path.stat().st_size for path in (folder / ".agentgate").rglob("*"))
    yield "What it leaves on disk", _format_size(stored), "none"
    for command, goal in commands:
        # One trial of each of a few cases may leave `drift` undecided, and load can raise latency.
        codes = (0, 1, 4) if command.startswith("drift") else (0,)
        timing = context.time_agentgate(folder, *command.split(), codes=codes)
        if goal:
            yield f"`{command}`", timing, goal
    shutil.rmtree(context.folder)


def _time_action(context, kind):
    """Yield the rows of a push that stores the first baseline, and of a pull request that it gates."""
    folder = _write_project(context, kind, "project", context.scale(CASES))
    with Scenario(context.folder / "action") as story:
        main = story.commit({path.name: path.read_text() for path in folder.iterdir()})
        for name, target in (("the first baseline", main), ("a pull request", story.pull(HARMLESS))):
            job = story.job(target)
            command = [context.programs / "python", "-I", ROOT / "entrypoint.py"]
            timing = time_process(command, job.env["GITHUB_WORKSPACE"], "", clean_environment(**job.env))
            sizes = [len(it.archive) for it in story.hub.state.artifacts.values() if it.run is job.run]
            if job.outputs()["verdict"] != "pass" or not sizes:
                sys.exit(f"The action did not pass and upload its run on {name}.")
            yield f"The action, {name}", timing, "none"
            yield f"Its largest artifact, {name}", _format_size(max(sizes)), "within the limits"
    shutil.rmtree(context.folder)


def _format_size(size):
    return f"{size / 1024 / 1024:,.1f} MB"
