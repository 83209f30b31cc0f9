"""The documentation agrees with the code: its keys, defaults, limits, flags, examples and links."""

import dataclasses
import re

import pytest
import yaml

from agentgate import limits
from agentgate.cli.main import main
from agentgate.config.case import MAX_TURNS, WrittenCase
from agentgate.config.schema import build_config_schema
from agentgate.config.settings import Config, GateSettings, Suite
from agentgate.datasets.project import load_project
from agentgate.gate.shards import MAX_SHARDS
from agentgate.records.verdict import CaseChange, CaseStatus, Cause
from tests.oracles import ROOT
from tests.project import PYTHON_AGENT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_page(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("spec", [Config, Suite, GateSettings, WrittenCase])
def test_every_config_key_is_documented(spec):
    assert [
        key.name for key in dataclasses.fields(spec) if f"`{key.name}`" not in read_page("docs/config.md")
    ] == []


def list_keys(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from list_keys(part)


def test_every_key_of_the_schema_is_on_some_page():
    code = re.findall(r"```.*?```|`[^`\n]+`", "".join(map(read_page, PAGES)), re.DOTALL)
    set_by_translating_agentcarousels_files = {"protocol", "rows"}
    undocumented = set(list_keys(build_config_schema())) - set(re.findall(r"[\w$]+", " ".join(code)))
    assert undocumented == set_by_translating_agentcarousels_files


def read_row(name, start):
    """Return the other cells of the only table row whose first cell begins with `start`."""
    [cells] = re.findall(rf"^\| {re.escape(start)}[^|]*\| (.*) \|$", read_page(name), re.MULTILINE)
    return cells


@pytest.mark.parametrize("key", dataclasses.fields(GateSettings), ids=lambda key: key.name)
def test_the_gates_defaults_are_those_stated(key):
    [stated] = re.findall(rf"^\|[^|]*`{key.name}`[^|]*\| (.*?) \|", read_page("docs/config.md"), re.MULTILINE)
    assert yaml.safe_load(stated.strip("`").replace("None", "null")) == getattr(GateSettings(), key.name)


@pytest.mark.parametrize(
    ("what", "stated"),
    [
        ("A config", f"{limits.MAX_FILE_BYTES // limits.MB} MB"),
        ("A stored run", f"{limits.MAX_RUN_BYTES / limits.MB / 1024:g} GB"),
        ("Nesting", f"{limits.MAX_NESTING} levels"),
        ("Values added", f"{limits.MAX_ALIASED_VALUES:,}"),
        ("One reply", f"{limits.MAX_REPLY_BYTES // limits.MB} MB"),
        ("One search", f"{limits.MAX_REGEX_SECONDS:g} s"),
        ("Calls listed", f"{limits.MAX_EXPECTED_CALLS:,}"),
        ("Entries of", f"{2 * MAX_TURNS:,}"),
        ("Trials at a time", f"{limits.MAX_CONCURRENCY:,}"),
        ("Shards", f"{MAX_SHARDS:,}"),
    ],
)
def test_the_limits_are_those_stated(what, stated):
    assert read_row("docs/faults.md", what) == stated


@pytest.mark.parametrize(
    ("field", "values"),
    [("reasons[].cause", Cause), ("cases[].change", CaseChange), ("cases[].status", CaseStatus)],
)
def test_the_values_in_json_are_those_listed(field, values):
    assert set(re.findall(r"`(\w+)`", read_row("docs/cli.md", f"`{field}`"))) == set(values)


def test_the_formats_are_those_listed():
    source = "".join(map(read_page, ROOT.glob("agentgate/**/*.py")))
    written = re.findall(r'(?:FORMAT = |"format": )"(agentgate-[\w-]+)"', source)
    assert set(re.findall(r"`(agentgate-[\w-]+)`", read_page("docs/contributing.md"))) == set(written)


@pytest.mark.parametrize("name", ["case-files", "drift", "models", "providers", "replay"])
def test_the_parts_of_configs_shown_load(project, name):
    """tests/checks/test_manual.py has the pages on checks, conversations and agents."""
    project.write("prompt.md", "Be brief.")
    project.write("gsm8k.jsonl", '{"question": "What is 6 times 3?", "answer": "18"}')
    project.write("promptfoo.csv", "name,question,__expected\nAda,Hello,contains:Hi\n")
    blocks = re.findall(r"```yaml\n(.*?)```", read_page(f"docs/{name}.md"), re.DOTALL)
    # A block of `observe` lines shows alternatives.
    parts = [part for block in blocks for part in re.split(r"(?m)^(?=observe:)", block) if part]
    assert parts
    for part in parts:
        suites = [{"name": "main", "cases": [{"input": "Hello", "expected": "Hi"}]}]
        project.config(**{"agent": PYTHON_AGENT, "suites": suites, **yaml.safe_load(part)})
        assert load_project(project / "agentgate.yaml", {}).cases


def test_the_source_files_and_modules_named_exist():
    manual = "".join(map(read_page, PAGES))
    files = re.findall(r"[` ]((?:tests|\.ci|agentgate/\w+)/[\w./-]+|\.ci/[\w-]+)", manual)
    files += [
        f"agentgate/{file}" for file in re.findall(r"`(\w+/[\w/]+\.py)`", read_page("docs/contributing.md"))
    ]
    files += [module.replace(".", "/") for module in re.findall(r"python -m ([\w.]+)", manual)]
    assert [file for file in files if not (ROOT / file).exists() and not (ROOT / f"{file}.py").exists()] == []


def list_commands():
    """Yield every command and subcommand, each with the words that name it."""
    for name in main.commands:
        command = main.load_command(name)
        yield (name,), command
        for subname, subcommand in getattr(command, "commands", {}).items():
            yield (name, subname), subcommand


COMMANDS = dict(list_commands())


def list_flags(command):
    return {flag for option in command.params for flag in option.opts if flag.startswith("--")}


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_every_flag_is_documented_on_a_page_that_names_its_command(path):
    texts = (file.read_text(encoding="utf-8") for file in PAGES)
    manual = "".join(text for text in texts if re.search(rf"(`|agentgate ){path[0]}\b", text))
    assert {
        flag for flag in list_flags(COMMANDS[path]) if not re.search(rf"{flag}(?![\w-])", manual)
    } == set()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_commands_shown_have_the_flags_shown(path):
    text = path.read_text(encoding="utf-8")
    blocks = "\n".join(
        re.findall(r"```sh\n(.*?)```", text, re.DOTALL) + re.findall(r"`(agentgate [^`]+)`", text)
    )
    for name, rest in re.findall(r"(?:^|[ /])agentgate ([a-z-]+)([^#&|\n]*)", blocks, re.MULTILINE):
        known = {flag for key, command in COMMANDS.items() if key[0] == name for flag in list_flags(command)}
        assert (name,) in COMMANDS and set(re.findall(r" (--[\w-]+)", rest)) <= known | {"--help"}, (
            name + rest
        )


def test_every_command_and_every_flag_of_run_is_documented():
    flags = [flag for option in COMMANDS["run",].params for flag in option.opts if flag.startswith("--")]
    assert [name for name in (*main.commands, *flags) if f"`{name}" not in read_page("docs/cli.md")] == []


@pytest.mark.parametrize("name", ["README.md", "docs/config.md", "docs/models.md"])
def test_the_whole_configs_shown_are_valid(project, name):
    [config] = re.findall(r"```yaml\n(version: 1\n.*?)```", read_page(name), re.DOTALL)
    assert load_project(project.write("agentgate.yaml", config.encode()), {}).cases


def test_the_readmes_config_passes_on_the_example_agent(project):
    [config] = re.findall(r"```yaml\n(version: 1\n.*?)```", read_page("README.md"), re.DOTALL)
    project.write("agentgate.yaml", config.encode())
    project.write("agent.py", (ROOT / "examples/refund/agent.py").read_bytes())
    assert project.run().code == 0


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(r"^python3 .*pytest.*$", read_page("README.md"), re.MULTILINE)
    assert command in read_page(".ci/run")


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(path):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", path.read_text(encoding="utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", path.read_text(encoding="utf-8")):
        headings = re.findall(
            r"^#+ (.*)", (path.parent / (file or path.name)).read_text(encoding="utf-8"), re.M
        )
        assert anchor in (re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    assert path.name == "README.md" or f"(docs/{path.name})" in read_page("README.md")
