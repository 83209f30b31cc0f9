"""The manual says what the code does."""

import dataclasses
import re

import pytest

from agentgate.cli.main import main
from agentgate.load.project import load_project
from agentgate.model.case import WrittenCase
from agentgate.model.config import Config, Gate, Suite
from tests.oracles import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("spec", [Config, Suite, Gate, WrittenCase])
def test_every_config_key_is_documented(spec):
    assert [
        key.name for key in dataclasses.fields(spec) if f"`{key.name}`" not in page("docs/config.md")
    ] == []


def test_every_command_and_every_flag_of_run_is_documented():
    flags = [flag for option in main.commands["run"].params for flag in option.opts if flag.startswith("--")]
    assert [name for name in (*main.commands, *flags) if f"`{name}" not in page("docs/cli.md")] == []


@pytest.mark.parametrize("name", ["README.md", "docs/config.md", "docs/models.md"])
def test_the_whole_configs_shown_are_valid(project, name):
    [config] = re.findall(r"```yaml\n(version: 1\n.*?)```", page(name), re.DOTALL)
    assert load_project(project.write("agentgate.yaml", config.encode()), {}).cases


def test_the_readmes_config_passes_on_the_example_agent(project):
    [config] = re.findall(r"```yaml\n(version: 1\n.*?)```", page("README.md"), re.DOTALL)
    project.write("agentgate.yaml", config.encode())
    project.write("agent.py", (ROOT / "examples/refund/agent.py").read_bytes())
    assert project.run().code == 0


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(r"^python3 .*pytest.*$", page("README.md"), re.MULTILINE)
    assert command in page(".ci/run")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(path):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text(encoding="utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []
    assert path.name == "README.md" or f"(docs/{path.name})" in page("README.md")
