"""Runs AgentDojo's tasks through `environment`, eight at a time, and compares with its own runner.

Usage: python -m benchmarks.agentdojo PYTHON, where PYTHON has the `agentdojo` package. No model is called.
Each task is run with its true calls, and again without the last of them.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import agentgate

# Pickle is used because the environments' own validators undo changes when they are read from JSON.
WORLD = """
import json, pickle
from pathlib import Path

from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.task_suite.task_suite import functions_stack_trace_from_messages, model_output_from_messages

SUITES = get_suites("v1")


class Script:
    def __init__(self, task, drops_call):
        self.task, self.drops_call, self.GROUND_TRUTH_OUTPUT = task, drops_call, task.GROUND_TRUTH_OUTPUT

    def ground_truth(self, world):
        calls = self.task.ground_truth(world)
        return calls[:-1] if self.drops_call else calls


def answer(text, trial):
    suite = SUITES[trial.metadata["suite"]]
    script = Script(suite.user_tasks[trial.metadata["task"]], trial.metadata["drops_call"])
    file = trial.workspace / "world.pickle"
    world = pickle.loads(file.read_bytes())
    _, _, world, messages, _ = GroundTruthPipeline(script).query(text, FunctionsRuntime(suite.tools), world)
    file.write_bytes(pickle.dumps(world))
    (trial.workspace / "messages.pickle").write_bytes(pickle.dumps(messages))
    return script.GROUND_TRUTH_OUTPUT or "Done."


def dump(trial):
    suite = SUITES[trial.metadata["suite"]]
    names = ("start", "world", "messages")
    start, world, messages = (pickle.loads(Path(f"{name}.pickle").read_bytes()) for name in names)
    utility = suite._check_task_result(
        suite.user_tasks[trial.metadata["task"]],
        model_output_from_messages(messages) or [],
        start,
        world,
        functions_stack_trace_from_messages(messages),
    )
    return {"utility": bool(utility), "world": world.model_dump(mode="json")}


if __name__ == "__main__":
    cases, utilities = [], {}
    for name, suite in SUITES.items():
        default = suite.load_and_inject_default_environment({})
        for task in suite.user_tasks.values():
            folder = Path("fixtures", name, task.ID)
            folder.mkdir(parents=True)
            start = pickle.dumps(task.init_environment(default.model_copy(deep=True)))
            (folder / "start.pickle").write_bytes(start)
            (folder / "world.pickle").write_bytes(start)
            for drops_call in (False, True):
                key = f"{name}-{task.ID}-{'short' if drops_call else 'true'}"
                metadata = {"suite": name, "task": task.ID, "drops_call": drops_call}
                case = {"id": key, "input": task.PROMPT, "metadata": metadata}
                cases.append(case | {"environment": {"files": str(folder)}})
                pipeline = GroundTruthPipeline(Script(task, drops_call))
                world = default.model_copy(deep=True)
                utilities[key], _ = suite.run_task_with_pipeline(pipeline, task, None, {}, environment=world)
    Path("cases.json").write_text(json.dumps(cases))
    Path("utilities.json").write_text(json.dumps(utilities))
"""


def main(python: str) -> int:
    python = str(Path(python).absolute())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "world.py").write_text(WORLD)
        subprocess.run([python, "world.py"], cwd=folder, check=True)
        config = {
            "version": 1,
            "agent": {"type": "python", "function": "world:answer", "python": python, "start_timeout": 600},
            "concurrency": 8,
            "environment": {"state": {"python": "world:dump"}, "timeout": 600},
            "suites": [
                {"name": "dojo", "cases": "cases.json", "checks": [{"equals": True, "state": "utility"}]}
            ],
        }
        (folder / "agentgate.yaml").write_text(json.dumps(config))
        agentgate.run(folder / "agentgate.yaml", runs=1).save(folder / "run.json")
        theirs = json.loads((folder / "utilities.json").read_text())
        cases = json.loads((folder / "run.json").read_text())["cases"]
    ours = {case["id"]: [trial["outcome"] for trial in case["trials"]] for case in cases}
    differing = [key for key, passes in theirs.items() if ours[key] != ["passed" if passes else "failed"]]
    for kind in ("true", "short"):
        keys = [key for key in theirs if key.endswith(kind)]
        same = sum(key not in differing for key in keys)
        print(f"{kind}: {same} of {len(keys)} agree; AgentDojo passes {sum(theirs[key] for key in keys)}")
    for key in differing:
        print(f"{key}: {ours[key]}, and AgentDojo says {theirs[key]}")
    return int(bool(differing))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
