"""Each command is one module, registered in `cli/main.py` and imported only when it is run."""

import subprocess
import sys

import pytest

from agentgate.cli.main import COMMANDS, main
from tests.oracles import ROOT

# `-X importtime` does not see modules that `importlib` loads, so the process lists its own.
LIST_COMMAND_MODULES = """
import sys
from agentgate.cli.main import main
main(sys.argv[1:], standalone_mode=False)
print(*(name for name in sys.modules if name.startswith("agentgate.cli.commands.")), file=sys.stderr)
"""


def list_imported_commands(*arguments):
    command = [sys.executable, "-c", LIST_COMMAND_MODULES, *arguments]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    return [module.rpartition(".")[2] for module in modules]


def test_every_command_module_is_registered():
    modules = {path.stem for path in (ROOT / "agentgate/cli/commands").glob("[a-z]*.py")}
    assert modules == {name.replace("-", "_") for name in COMMANDS}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_summary_is_the_first_sentence_of_its_help(name):
    command = main.load_command(name)
    assert (command.name, command.get_short_help_str(limit=200)) == (name, COMMANDS[name])


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_subcommand_takes_verbose(name):
    command = main.load_command(name)
    for each in (command, *getattr(command, "commands", {}).values()):
        assert sum("--verbose" in parameter.opts for parameter in each.params) == 1


def test_help_imports_no_command():
    assert list_imported_commands("--help") == []


def test_run_imports_no_other_command():
    assert list_imported_commands("run", "--help") == ["run"]


def test_no_command_imports_another():
    sources = (ROOT / "agentgate/cli/commands").glob("*.py")
    assert [
        path.name for path in sources if "agentgate.cli.commands" in path.read_text(encoding="utf-8")
    ] == []


def test_a_misspelt_command_is_bad_usage(project):
    result = project.cli("rnu")
    assert (result.code, "No such command 'rnu'" in result.err) == (2, True)
