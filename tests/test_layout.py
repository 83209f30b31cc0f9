"""Conventions of the source that the linters do not check."""

import ast
from collections import defaultdict

from tests.oracles import ROOT

# These files run inside the user's interpreter, so each must stand alone.
STANDALONE_FOLDERS = {"scripts", "workers"}


def test_a_public_class_name_has_one_meaning():
    modules_by_name = defaultdict(list)
    for path in (ROOT / "agentgate").rglob("*.py"):
        if STANDALONE_FOLDERS.isdisjoint(path.relative_to(ROOT).parts):
            for node in ast.parse(path.read_text(encoding="utf-8")).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    modules_by_name[node.name].append(str(path.relative_to(ROOT)))

    assert len(modules_by_name) > 100
    assert {name: modules for name, modules in modules_by_name.items() if len(modules) > 1} == {}
