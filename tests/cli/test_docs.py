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


def commands_under(group, path=()):
    for name, command in group.commands.items():
        yield (*path, name), command
        if hasattr(command, "commands"):
            yield from commands_under(command, (*path, name))


COMMANDS = dict(commands_under(main))


def flags_of(command):
    return {flag for option in command.params for flag in option.opts if flag.startswith("--")}


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_every_flag_is_documented_on_a_page_that_names_its_command(path):
    texts = (file.read_text(encoding="utf-8") for file in PAGES)
    manual = "".join(text for text in texts if re.search(rf"(`|agentgate ){path[0]}\b", text))
    assert {flag for flag in flags_of(COMMANDS[path]) if not re.search(rf"{flag}(?![\w-])", manual)} == set()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_commands_shown_have_the_flags_shown(path):
    text = path.read_text(encoding="utf-8")
    blocks = "\n".join(
        re.findall(r"```sh\n(.*?)```", text, re.DOTALL) + re.findall(r"`(agentgate [^`]+)`", text)
    )
    for name, rest in re.findall(r"(?:^|[ /])agentgate ([a-z-]+)([^#&|\n]*)", blocks, re.MULTILINE):
        known = {flag for key, command in COMMANDS.items() if key[0] == name for flag in flags_of(command)}
        assert (name,) in COMMANDS and set(re.findall(r" (--[\w-]+)", rest)) <= known | {"--help"}, (
            name + rest
        )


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
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", path.read_text(encoding="utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (path.parent / (file or path.name)).read_text(encoding="utf-8"), re.M
        )
        assert anchor in (re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    assert path.name == "README.md" or f"(docs/{path.name})" in page("README.md")
