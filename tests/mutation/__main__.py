"""Lists the faults in the gate that its in-process tests miss: `python -m tests.mutation [MODULE...]`.

A module is named as `waivers` or `rules.limits`. Tests that take a fixture run the command line, in another
process, so they are left out, and may well catch a fault that is listed. So are Hypothesis's slower tests.
"""

import importlib
import inspect
import sys
from functools import partial

import pytest

from tests.mutation.mutants import find_survivors, list_mutants
from tests.oracles import ROOT

MODULES = ["change_gate", "baseline_gate", "pairing", "waivers", "shards", "findings"]
MODULES += [f"rules.{path.stem}" for path in sorted((ROOT / "agentgate/gate/rules").glob("[a-z]*.py"))]


class InProcessTests(list):
    """A pytest plugin that collects the tests which need no fixture, as functions without arguments."""

    def pytest_collection_finish(self, session):
        for item in session.items:
            arguments = item.callspec.params if hasattr(item, "callspec") else {}
            needs_fixture = set(inspect.signature(item.function).parameters) - set(arguments)
            if not needs_fixture and not hasattr(item.function, "hypothesis"):
                self.append(partial(item.function, **arguments))


def collect_tests():
    tests = InProcessTests()
    if pytest.main(["--collect-only", "-qqq", "--no-summary", str(ROOT / "tests/gate")], plugins=[tests]):
        sys.exit("The tests could not be collected.")
    return tests


def main(names):
    modules = [importlib.import_module(f"agentgate.gate.{name}") for name in names or MODULES]
    mutants = [mutant for module in modules for mutant in list_mutants(module)]
    survivors = list(find_survivors(mutants, collect_tests()))
    lines = [*map(str, survivors), f"{len(mutants) - len(survivors)} of {len(mutants)} mutants were killed."]
    sys.stdout.write("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
