"""Our workflows, the example workflows and action.yml pass the linters that users run."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.oracles import ROOT, need_tool

WORKFLOWS = sorted([*ROOT.glob(".github/workflows/*.yml"), *ROOT.glob("examples/workflows/*.yml")])


def lint(tool, *arguments, cwd=ROOT):
    done = subprocess.run([need_tool(tool), *arguments], cwd=cwd, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def build_checkout(workflow, folder):
    """With `uses: ./`, actionlint checks the inputs and outputs against our action.yml."""
    (folder / ".git").mkdir()
    for name in ("action.yml", "Dockerfile"):
        shutil.copy(ROOT / name, folder)
    path = folder / ".github" / "workflows" / "linted.yml"
    path.parent.mkdir(parents=True)
    shutil.copytree(ROOT / ".github" / "actions", folder / ".github" / "actions")
    path.write_text(re.sub(r"OWNER/agentgate/?(\S*)@v1", r"./\1", workflow), encoding="utf-8")
    shutil.copy(ROOT / ".github" / "zizmor.yml", folder / ".github")
    return str(path)


@pytest.mark.parametrize("workflow", WORKFLOWS, ids=lambda path: str(path.relative_to(ROOT)))
@pytest.mark.parametrize("linter", [["actionlint"], ["zizmor", "--offline"]], ids=lambda argv: argv[0])
def test_a_workflow_passes_the_linters(workflow, linter, tmp_path):
    code, output = lint(*linter, build_checkout(workflow.read_text(encoding="utf-8"), tmp_path), cwd=tmp_path)
    assert code == 0, output


def test_an_unknown_input_would_be_caught(tmp_path):
    workflow = (ROOT / ".github/workflows/agentgate.yml").read_text().replace("config:", "confg:")
    code, output = lint("actionlint", build_checkout(workflow, tmp_path), cwd=tmp_path)
    assert code == 1 and 'input "confg" is not defined' in output


@pytest.mark.parametrize("action", ["action.yml", ".github/actions/host/action.yml"])
def test_action_yml_passes_the_linters(action):
    for linter in (
        ["check-jsonschema", "--builtin-schema", "vendor.github-actions"],
        ["zizmor", "--offline"],
    ):
        code, output = lint(*linter, action)
        assert code == 0, output
    # The runner evaluates expressions even in descriptions, and neither linter sees this.
    assert "secrets." not in (ROOT / action).read_text(encoding="utf-8")


def test_a_release_pulls_the_image_that_a_checkout_builds(tmp_path):
    copy = Path(shutil.copy(ROOT / "action.yml", tmp_path))
    plain, image = yaml.safe_load(copy.read_bytes()), f"registry.example/owner/agentgate@sha256:{'0' * 64}"
    assert plain["runs"]["image"] == "Dockerfile"
    for name, code in (("owner/agentgate:latest", 2), (image, 0)):
        assert subprocess.run([ROOT / ".ci/pin-image", name], cwd=tmp_path).returncode == code
    assert yaml.safe_load(copy.read_bytes()) == plain | {
        "runs": {"using": "docker", "image": f"docker://{image}"}
    }
