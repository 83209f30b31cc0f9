"""The baseline that a released agentgate stored gates the action's first pull request after an upgrade."""

import json

from tests.action.scenario import BASELINE, HARMLESS, Scenario
from tests.fakes.providers import FakeProviders
from tests.released.support import FIXTURES, HERE, ScriptedModels


def test_the_action_gates_on_a_released_baseline_and_then_stores_the_new_version(tmp_path):
    folder = HERE / "project"
    paths = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    with Scenario(tmp_path) as story, FakeProviders(ScriptedModels()) as providers:
        for path in paths:
            story.origin.write(path.relative_to(folder), path.read_bytes())
        story.store(story.commit(), (FIXTURES / "runs/baseline.json").read_bytes())
        pull = story.pull(HARMLESS)
        step = story.run(pull, env=providers.env)
        assert step.result == (0, "pass"), step.log
        released_id = json.loads((FIXTURES / "runs/baseline.json").read_bytes())["id"]
        assert json.loads(step.artifacts["agentgate-run"]["baseline.json"])["id"] == released_id

        merged = story.run(story.squash_merge(pull), env=providers.env)
        assert merged.result == (0, "pass"), merged.log
        baseline = json.loads(merged.artifacts[BASELINE]["run.json"])
        assert (baseline["version"], baseline["trend"][0]["run"]) == (2, released_id)
