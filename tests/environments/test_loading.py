"""What makes a case's environment, what edits it, and which configs are refused."""

import os

import pytest

from agentgate import canonical
from agentgate.datasets.project import load_project
from agentgate.errors import UsageError
from tests.environments.support import CASES, ENVIRONMENT, write_shop

PLAIN = {"id": "plain", "input": "hi", "expected": "hi"}


def load_identities(project):
    cases = load_project(project / "agentgate.yaml", {}).cases
    return {case.id: canonical.digest([case.identity, sorted(case.checks)]) for case in cases}


def test_fixtures_and_scripts_edit_only_the_cases_that_have_them(project):
    write_shop(project)
    project.write("hidden/test.sh", "true")
    project.write("world.py", "def drop(): ...")
    checks = [{"succeeds": "sh $AGENTGATE_PROJECT/hidden/test.sh"}]
    case = CASES[0] | {"environment": ENVIRONMENT | {"teardown": {"python": "world:drop"}}, "checks": checks}
    project.config([case, PLAIN])
    edits = [
        lambda: project.write("fixtures/shop.json", "{}"),
        lambda: project.write("fixtures/deep/.new", ""),
        lambda: (project / "fixtures/deep/.new").rename(project / "fixtures/deep/.old"),
        lambda: (project / "fixtures/shop.json").chmod(0o755),
        lambda: project.write("seed.txt", "two"),
        lambda: project.write("seed.sh", "#!/bin/sh\n"),
        lambda: project.write("world.py", "def drop(): pass"),
        lambda: project.write("hidden/test.sh", "false"),
        lambda: project.config([case | {"metadata": {"rows": 2}}, PLAIN | {"metadata": 1}]),
    ]
    for edit in edits:
        before = load_identities(project)
        edit()
        after = load_identities(project)
        assert (after["order-1"] != before["order-1"], after["plain"]) == (True, before["plain"])
    project.write("agent.py", "")
    project.write("shop.json", "a leftover")
    project.write("fixtures/__pycache__/x.pyc", "")
    (project / "fixtures/empty").mkdir()
    assert load_identities(project) == after


def test_a_case_and_a_suite_replace_single_keys(project):
    write_shop(project)
    cases = [PLAIN | {"environment": {"setup": None}}]
    project.config(cases, environment=ENVIRONMENT, suite={"environment": {"state": "echo 1"}})
    found = load_project(project / "agentgate.yaml", {}).cases[0].environment
    assert (found.files, found.setup, found.state.line) == ("fixtures", None, "echo 1")


@pytest.mark.parametrize(
    ("environment", "check", "message"),
    [
        (None, {"equals": 1, "state": "a"}, "this case has none"),
        (None, {"succeeds": "true"}, "this case has none"),
        (None, {"rubric": [{"auto_check": {"equals": 1, "file": "a"}}]}, "this case has none"),
        ({}, {"equals": 1, "state": "a"}, "nothing gives one"),
        ({}, {"equals": 1, "file": "a/../../b"}, "inside the workspace"),
        ({}, {"equals": 1, "file": "/etc/hostname"}, "inside the workspace"),
        ({}, {"equals": 1, "file": "a", "turn": 1}, "after the last turn"),
        ({}, {"succeeds": "sh $AGENTGATE_PROJECT/gone.sh"}, "gone.sh"),
        ({"state": "true"}, {"equals": 1, "state": "a", "file": "b"}, "both `state` and `file`"),
        ({"state": "true"}, {"equals": 1, "state": "a", "field": "b"}, "both `state` and `field`"),
        ({"files": "fixture"}, None, "there is no file `fixture`"),
        ({"files": "."}, None, "holds the config"),
        ({"files": "linked"}, None, "leads out of it"),
        ({"files": "piped"}, None, "not a file, a folder or a link"),
        ({"setup": "./sed.sh"}, None, "there is no file `./sed.sh`"),
        ({"setup": "./seed.txt"}, None, "not executable"),
        ({"setup": {"python": "gone.py:seed"}}, None, "there is no file `gone.py`"),
        ({"setup": {"pyton": "a:b"}}, None, "python"),
        ({"setup": ""}, None, "setup"),
        ({"teardwn": "true"}, None, "teardown"),
    ],
)
def test_bad_input_is_refused_with_its_place(project, environment, check, message):
    write_shop(project)
    project.write("linked/file", "").with_name("link").symlink_to("../seed.txt")
    os.mkfifo(project.write("piped/file", "").with_name("pipe"))
    project.config([PLAIN | {"checks": [check or {"equals": "hi"}]}], environment=environment)
    with pytest.raises(UsageError) as raised:
        load_project(project / "agentgate.yaml", {})
    assert message in f"{raised.value.message} {raised.value.hint}"
    assert raised.value.place.line > 1
