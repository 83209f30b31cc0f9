"""The walk-through in docs/extending/agent-type.md, applied to a copy of the package and run by its CLI."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.oracles import ROOT

PAGE = (ROOT / "docs/extending/agent-type.md").read_text(encoding="utf-8")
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
    project.write("faq.json", read_block("json"))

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


def test_the_new_type_passes_until_its_answer_regresses(cli, project):
    assert cli("baseline").returncode == 0
    assert cli("run").returncode == 0
    project.write("faq.json", '{"When do you open": "At ten."}')
    done = cli("run", "--json")
    assert done.returncode == 1, done.stdout + done.stderr
    assert [case["change"] for case in json.loads(done.stdout)["cases"]] == ["regressed"]


def test_its_crash_fails_the_case_with_its_message(cli, project):
    project.write("faq.json", "{}")
    done = cli("run", "--json")
    assert done.returncode == 1, done.stdout + done.stderr
    assert json.loads(done.stdout)["cases"][0]["messages"] == ["the FAQ has no answer to this question"]


def test_validate_reads_its_file(cli, project):
    project.write("faq.json", "not JSON")
    done = cli("validate")
    assert done.returncode == 2
    assert "faq.json: expected a JSON object" in done.stderr


def test_a_misspelt_key_is_refused_with_a_suggestion(cli, project):
    project.write("agentgate.yaml", read_block("yaml").replace("faq.json", "faq.json, fallbak: Sorry"))
    done = cli("validate")
    assert done.returncode == 2
    assert "unknown key `fallbak`" in done.stderr
    assert "`fallback`" in done.stderr


def test_the_schema_describes_its_keys(cli):
    schema = json.loads(cli("schema").stdout)
    assert set(schema["$defs"]["FaqSettings"]["properties"]) == {"type", "file", "fallback"}
