"""action.yml, the code and the docs name the same inputs and outputs."""

import re

import yaml

from agentgate.action.inputs import read_inputs
from tests.oracles import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_bytes())
CODE = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "agentgate/action").glob("*.py"))


def read_docs_table(heading):
    """Return the first two cells of each row of the table under a heading of the docs."""
    section = (
        (ROOT / "docs/action.md").read_text(encoding="utf-8").split(f"\n## {heading}\n")[1].split("\n#")[0]
    )
    return {name: cell.strip(" `") for name, cell in re.findall(r"(?m)^\| `(.+?)` \|(.*?)\|", section)}


def test_action_yml_the_code_and_the_docs_have_the_same_inputs_and_defaults():
    defaults = {name: spec["default"] for name, spec in ACTION["inputs"].items()}
    read = re.findall(r'(?:read_input\([\w.]*environment, |read_lines\(|read_flag\()"([\w-]+)"', CODE)
    assert set(read) == set(defaults)
    assert read_docs_table("Inputs") == defaults
    assert read_inputs({f"INPUT_{name.upper()}": value for name, value in defaults.items()}) == read_inputs(
        {}
    )


def test_action_yml_the_code_and_the_docs_have_the_same_outputs():
    written = re.findall(r'(?:log\.set_output\(|save_output_file\(\s*self\.context, )"([\w-]+)"', CODE)
    assert set(written) == set(ACTION["outputs"]) == set(read_docs_table("Outputs"))


def test_the_composite_action_has_the_same_inputs_and_outputs():
    host = yaml.safe_load((ROOT / ".github/actions/host/action.yml").read_bytes())
    [env] = [step["env"] for step in host["runs"]["steps"] if step.get("id") == "gate"]
    for name, spec in ACTION["inputs"].items():
        assert host["inputs"].pop(name)["default"] == spec["default"]
        assert env[f"INPUT_{name.upper()}"] == f"${{{{ inputs.{name} }}}}"
    assert not host["inputs"]
    assert {name: spec["value"] for name, spec in host["outputs"].items()} == {
        name: f"${{{{ steps.gate.outputs.{name} }}}}" for name in ACTION["outputs"]
    }
