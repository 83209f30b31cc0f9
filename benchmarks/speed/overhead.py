"""What start-up, each kind of agent and the action cost."""

import json
from statistics import median_low

from benchmarks.speed.work import timed, write_project
from tests.action.story import Story
from tests.oracles import ROOT
from tests.project import clean_environment

FEW, MANY = 100, 5_100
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


def table(bench):
    bench.folder.mkdir()
    helped = median_low([bench.agentgate(bench.folder, "--help") for _ in range(bench.repeats)])
    print(f"| What | Cost |\n|---|--:|\n| `--help` | {helped.seconds:.2f} s |")
    for agent in [*AGENTS, {"type": "http", "url": f"{bench.url}0"}]:
        few, many = (one_at_a_time(bench, agent, count) for count in (FEW, MANY))
        each = (many - few) / (MANY - FEW) * 1000
        print(f"| One more `{agent['type']}` case, run alone and checked | {each:.2f} ms |", flush=True)
    for count in (20, 1_000, 10_000):
        added = added_by_the_action(bench, count)
        print(f"| The action over the CLI, {count:,} cases | {added:.2f} s |", flush=True)


def one_at_a_time(bench, agent, count):
    folder = write_project(bench.folder / f"{agent['type']}-{count}", count, agent, 1)
    cases = map(json.loads, (folder / "cases.jsonl").read_text().splitlines())
    answers = "".join(json.dumps({"id": case["id"], "output": case["input"]}) + "\n" for case in cases)
    for name, text in (SOURCES | {"answers.jsonl": answers}).items():
        (folder / name).write_text(text)
    return median_low([bench.agentgate(folder, "run") for _ in range(min(bench.repeats, 3))]).seconds


def added_by_the_action(bench, count):
    """A pull request against the fake GitHub, beside the CLI with the same baseline and comment."""
    folder = write_project(bench.folder / f"cli-{count}", count, {"type": "http", "url": f"{bench.url}0"}, 32)
    files = {path.name: path.read_text() for path in folder.iterdir()}
    bench.agentgate(folder, "baseline")
    action, cli = [], []
    with Story(bench.folder / f"action-{count}") as story:
        story.store(story.commit(files), (folder / ".agentgate/baseline.json").read_bytes())
        for number in range(1, bench.repeats + 1):
            job = story.job(story.pull({"README.md": str(number)}, number))
            command = [bench.programs / "python", "-I", ROOT / "entrypoint.py"]
            with bench.calling(count):
                action.append(timed(command, job.env["GITHUB_WORKSPACE"], "", clean_environment(**job.env)))
            cli.append(bench.agentgate(folder, "run", "--markdown", "comment.md"))
    return median_low(action).seconds - median_low(cli).seconds
