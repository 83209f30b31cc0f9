"""The examples in the docs load, and an editor that has the schema accepts them."""

import re

import jsonschema
import pytest
import yaml

from agentgate.checks.registry import CHECK_TYPES
from agentgate.config.schema import build_config_schema
from agentgate.datasets.project import load_project
from tests.oracles import ROOT
from tests.project import PYTHON_AGENT

PAGES = {name: (ROOT / "docs" / f"{name}.md").read_text() for name in ("checks", "conversations", "agents")}
EXAMPLES = [
    pytest.param(text, id=f"{name}-{number}")
    for name, page in PAGES.items()
    for number, text in enumerate(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL), 1)
]


@pytest.fixture(scope="module")
def editor():
    return jsonschema.Draft202012Validator(build_config_schema())


def whole_config(part):
    """An example is a list of cases, a case's checks, or some top-level keys."""
    cases = [{"input": "Hello", "expected": "Hi"}]
    if isinstance(part, list):
        cases, part = part, {}
    elif "checks" in part:
        cases, part = [{"input": "Hello", **part}], {}
    return {"version": 1, "agent": PYTHON_AGENT, "suites": [{"name": "main", "cases": cases}], **part}


@pytest.mark.parametrize("text", EXAMPLES)
def test_an_example_loads_and_fits_the_schema(project, editor, text):
    config = whole_config(yaml.safe_load(text))
    editor.validate(config)
    project.write("golden/welcome.txt", "Welcome")
    project.write("files/invoice.pdf", b"%PDF-1.7")
    project.write("files/receipt.png", b"\x89PNG\r\n\x1a\n")
    project.config(**config)
    assert load_project(project / "agentgate.yaml", {"AGENT_TOKEN": "token"}).cases


def test_the_schema_knows_placeholders_and_the_checks_of_a_turn(editor):
    checks = [{"one_of": "{{expected}}"}, {"tools": {"calls": "{{expected.calls}}"}}]
    editor.validate(whole_config({"checks": checks}) | {"agent": PYTHON_AGENT | {"timeout": "${SECONDS}"}})
    assert not editor.is_valid(
        whole_config([{"conversation": [{"input": "a", "checks": [{"contain": "a"}]}]}])
    )
    assert not editor.is_valid(whole_config({"checks": [{"golden": "a", "source": "b"}]}))


def test_every_check_without_a_model_is_on_its_page():
    assert {kind for kind in CHECK_TYPES if f"{kind}:" not in PAGES["checks"]} <= {"judge", "similar"}
