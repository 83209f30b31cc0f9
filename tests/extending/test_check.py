"""The walk-through in docs/extending/check.md, applied to a copy of the package and run by its CLI."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from agentgate.checks.registry import ASSERTION_TYPES, CHECK_TYPES
from tests.oracles import ROOT

PAGE = (ROOT / "docs/extending/check.md").read_text(encoding="utf-8")
MODULE_PATH, REGISTRY_PATH = re.findall(r"`(agentgate/\S+\.py)`:\n", PAGE)


def read_block(language):
    [block] = re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)
    return block


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the package with the page's one file and one line added."""
    root = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "agentgate", root / "agentgate")
    (root / MODULE_PATH).write_text(read_block("python"), encoding="utf-8")
    registry = root / REGISTRY_PATH
    lines = registry.read_text(encoding="utf-8").splitlines()
    [registration] = read_block("text").splitlines()
    lines.insert(lines.index("    }"), f"        {registration}")
    registry.write_text("\n".join(lines), encoding="utf-8")
    return root


@pytest.fixture
def cli(checkout, project):
    """Runs the copy's CLI on the page's config."""
    project.write("agentgate.yaml", read_block("yaml"))

    def run_cli(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "agentgate", *arguments],
            cwd=project.folder,
            env=project.env | {"PYTHONPATH": str(checkout)},
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run_cli


def test_the_new_check_passes_a_short_reply(cli, project):
    project.agent('return "At nine."')
    done = cli("run", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [case["status"] for case in json.loads(done.stdout)["cases"]] == ["passing"]


def test_the_new_check_fails_a_long_reply_and_says_why(cli, project):
    project.agent('return "We open at nine on every weekday."')
    done = cli("run", "--json")
    assert done.returncode == 1, done.stdout + done.stderr
    assert json.loads(done.stdout)["cases"][0]["messages"] == ["`output` is `7 words`, over `5 words`"]


def test_the_new_check_is_in_the_schema(cli):
    definitions = json.loads(cli("schema").stdout)["$defs"]
    assert {"$ref": "#/$defs/MaxWords"} in definitions["Check"]["oneOf"]
    assert definitions["MaxWords"]["required"] == ["max_words"]
    assert definitions["MaxWords"]["description"] == "The output may have at most this many words."


def test_every_class_is_registered_under_its_own_key():
    for registry in (CHECK_TYPES, ASSERTION_TYPES):
        assert [cls.key for cls in registry.values()] == list(registry)
