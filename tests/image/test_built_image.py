"""The action as users get it: the built image, against the fake GitHub."""

import os
from pathlib import Path

import pytest

from tests.action.scenario import (
    BASELINE,
    BREAK,
    ECHO,
    HARMLESS,
    VERDICT,
    ActionResult,
    Scenario,
    agent,
    config,
)
from tests.image.harness import build_image
from tests.oracles import ROOT
from tests.project import Project

RUNNER_UID = 1001


class ImageScenario(Scenario):
    def __init__(self, folder, image):
        super().__init__(folder)
        self.image = image

    def execute(self, job):
        workspace = Path(job.env["GITHUB_WORKSPACE"])
        # The remote has to be in a folder that the container sees.
        self.origin.git("clone", "-q", "--mirror", ".", f"{job.env['RUNNER_TEMP']}/origin.git")
        Project(workspace).git("remote", "set-url", "origin", "file:///github/runner_temp/origin.git")
        for path in (workspace, *workspace.rglob("*")):
            os.chown(path, RUNNER_UID, RUNNER_UID)
        result = self.image.run(job.env, workspace)
        return ActionResult(self.hub, job, result.exit_code, result.output)


@pytest.fixture(scope="module")
def image():
    return build_image()


@pytest.fixture
def scenario(tmp_path, image):
    with ImageScenario(tmp_path, image) as scenario:
        yield scenario


def test_a_refund_of_2500_is_caught_and_its_fix_turns_the_same_comment_green(scenario):
    refund = {
        path.name: path.read_text() for path in (ROOT / "examples/refund").glob("*.*") if path.is_file()
    }
    main = scenario.commit(refund)
    push = scenario.run(main)
    assert push.result == (0, "pass") and list(push.artifacts) == [BASELINE, "agentgate-evidence"], push.log
    assert "workspace.html" in push.artifacts["agentgate-evidence"]

    planted = "raise SystemExit('the workspace shadowed the gate')\n"
    shadows = dict.fromkeys(["yaml.py", "github.py", "agentgate/__init__.py"], planted)
    harmless = scenario.run(scenario.pull(HARMLESS | shadows), env={"PYTHONPATH": "/github/workspace"})
    assert (harmless.result, harmless.statuses) == ((0, "pass"), {VERDICT: "success"}), harmless.log
    assert "no regression found" in scenario.comment()
    for output in ("run-file", "report-file"):
        assert (harmless.workspace / harmless.outputs[output]).stat().st_uid == RUNNER_UID

    scenario.store(main, b"a fork's", event="pull_request", branch="main", fork=True)
    cents = refund["agent.py"].replace("amount=amount)", "amount=amount * 100)")
    red = scenario.run(scenario.pull({"agent.py": cents}, 2))
    assert (red.result, red.statuses) == ((1, "fail"), {VERDICT: "failure"}), red.log
    assert "3 cases regressed" in scenario.comment(2)
    assert "**`issue_refund.amount` is now `2500`, was `25`**, in 3 cases" in scenario.comment(2)

    fixed = scenario.run(scenario.pull({"agent.py": refund["agent.py"]}, 2))
    assert (fixed.result, fixed.statuses) == ((0, "pass"), {VERDICT: "success"}), fixed.log
    [comment] = scenario.hub.comments(2)
    assert comment.edits == 1 and "✅" in comment.body and "2500`" not in comment.body


# A build backend of a few lines, so that installing needs no registry.
BACKEND = """
import zipfile

def build_wheel(folder, *_, **__):
    name, info = "brain-1-py3-none-any.whl", "brain-1.dist-info"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.write("brain.py")
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: brain\\nVersion: 1\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
PACKAGE = {
    "lib/pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
    "lib/backend.py": BACKEND,
    "lib/brain.py": agent(),
    "agent.py": "from brain import answer\n",
}


def test_setup_installs_a_package_and_the_base_gets_its_own(scenario):
    scenario.commit(ECHO | PACKAGE)
    pull = scenario.pull({"lib/brain.py": BREAK["agent.py"]})
    step = scenario.run(pull, inputs={"setup": "pip install --no-index ./lib"})
    # Had the two sides shared an environment, they would agree about c2 and nothing would regress.
    assert step.result == (1, "fail"), step.log
    assert "1 case regressed" in scenario.comment() and "measured on the base commit" in scenario.comment()


def test_the_image_runs_a_node_agent_and_has_git_uv_and_the_demo(scenario):
    files = {
        "agentgate.yaml": config(
            [{"input": "a", "expected": "A"}], agent={"type": "command", "command": "node agent.js"}
        ),
        "agent.js": "console.log(require('fs').readFileSync(0, 'utf8').trim().toUpperCase())",
    }
    setup = "git log --oneline\nuv --version\nnpm --version\nagentgate demo"
    scenario.commit(HARMLESS)
    step = scenario.run(scenario.pull(files), inputs={"setup": setup})
    assert step.result == (0, "pass") and "1 of 1 case passed" in scenario.comment(), step.log
    assert "issue_refund.amount" in step.log


def test_the_image_holds_the_notices_the_licence_texts_and_inits_templates(image, tmp_path):
    script = """set -e
        cp /opt/agentgate/THIRD-PARTY-NOTICES.md /opt/agentgate/LICENSE .
        cp /opt/agentgate/lib/*/site-packages/pygithub-*/licenses/COPYING.LESSER .
        test -f /usr/local/lib/node_modules/npm/LICENSE
        agentgate init --yes --agent prompt"""
    result = image.run({}, tmp_path, argv=["sh", "-c", script])
    assert result.exit_code == 0, result.output
    for name in ("THIRD-PARTY-NOTICES.md", "LICENSE"):
        assert (tmp_path / name).read_bytes() == (ROOT / name).read_bytes()
    assert "Version 3" in (tmp_path / "COPYING.LESSER").read_text()
