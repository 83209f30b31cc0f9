"""Times agentgate's own overhead: start-up, one more case for each type of agent, and the action."""

import json
from statistics import median_low

from benchmarks.speed.harness import time_process, write_project
from tests.action.scenario import Scenario
from tests.oracles import ROOT
from tests.project import clean_environment

FEW_CASES = 100
ADDED_CASES = 3_000
SOURCES = {
    "agent.py": "def answer(text):\n    return text\n",
    "agent.mjs": "export default (text) => text;\n",
}
AGENTS = [
    {"type": "python", "function": "agent:answer"},
    {"type": "node", "module": "agent.mjs"},
    {"type": "command", "command": ["cat"]},
    {"type": "recorded", "file": "answers.jsonl"},
]


def print_table(context):
    context.folder.mkdir()
    help_timing = median_low(
        [context.time_agentgate(context.folder, "--help") for _ in range(context.repeats)]
    )
    print(f"| What | Cost |\n|---|--:|\n| `--help` | {help_timing.seconds:.2f} s |")
    for agent in [*AGENTS, {"type": "http", "url": f"{context.url}0"}]:
        added = context.scale(ADDED_CASES)
        few, many = (time_serial_run(context, agent, count) for count in (FEW_CASES, FEW_CASES + added))
        ms_per_case = (many - few) / added * 1000
        print(
            f"| One more `{agent['type']}` case, run alone and checked | {ms_per_case:.2f} ms |", flush=True
        )
    for count in map(context.scale, (20, 10_000)):
        added = time_action_overhead(context, count)
        print(f"| The action over the CLI, {count:,} cases | {added:.2f} s |", flush=True)


def time_serial_run(context, agent, count):
    folder = write_project(context.folder / f"{agent['type']}-{count}", count, agent, 1)
    cases = map(json.loads, (folder / "cases.jsonl").read_text().splitlines())
    answers = "".join(json.dumps({"id": case["id"], "output": case["input"]}) + "\n" for case in cases)
    for name, text in (SOURCES | {"answers.jsonl": answers}).items():
        (folder / name).write_text(text)
    return median_low([context.time_agentgate(folder, "run") for _ in range(min(context.repeats, 3))]).seconds


def time_action_overhead(context, count):
    """Return how much longer a pull request takes in the action than in the CLI with the same baseline."""
    folder = write_project(
        context.folder / f"cli-{count}", count, {"type": "http", "url": f"{context.url}0"}, 32
    )
    files = {path.name: path.read_text() for path in folder.iterdir()}
    context.time_agentgate(folder, "baseline")
    action = []
    cli = []
    with Scenario(context.folder / f"action-{count}") as story:
        story.store(story.commit(files), (folder / ".agentgate/baseline.json").read_bytes())
        for number in range(1, min(context.repeats, 3) + 1):
            job = story.job(story.pull({"README.md": str(number)}, number))
            command = [context.programs / "python", "-I", ROOT / "entrypoint.py"]
            with context.expect_calls(count):
                action.append(
                    time_process(command, job.env["GITHUB_WORKSPACE"], "", clean_environment(**job.env))
                )
            cli.append(context.time_agentgate(folder, "run", "--markdown", "comment.md"))
    return median_low(action).seconds - median_low(cli).seconds
