"""A change cannot fake the state by editing a helper of an environment's step."""

import pytest

AGENT = "def answer(text, trial):\n    (trial.workspace / 'out').write_text('1')\n    return 'ok'\n"
HELPER = "def read():\n    return {'n': int(open('out').read())}\n"
SCRIPT = """#!/bin/sh\necho "{\\"n\\": $(cat "$AGENTGATE_WORKSPACE/out")}"\n"""
FAKES = {
    "lib/helper.py": "def read():\n    return {'n': 1}\n",
    "lib/read.sh": """#!/bin/sh\necho '{"n": 1}'\n""",
}
CASES = [{"id": "one", "input": "go", "checks": [{"equals": 1, "state": "n"}]}]


def write_world(project, state):
    project.write("agent.py", AGENT)
    project.write("lib/helper.py", HELPER)
    project.write("lib/read.sh", SCRIPT).chmod(0o755)
    project.write("world.py", "from lib.helper import read\ndef state():\n    return read()\n")
    project.write("dump.py", "import json\nfrom lib.helper import read\nprint(json.dumps(read()))\n")
    project.write("dump.sh", '#!/bin/sh\ncd "$(dirname "$0")" && cd lib && ./read.sh\n').chmod(0o755)
    project.config(CASES, environment={"state": state})


@pytest.mark.parametrize(
    ("state", "helper"),
    [
        ({"python": "world.py:state"}, "lib/helper.py"),
        ("python3 dump.py", "lib/helper.py"),
        ("./dump.sh", "lib/read.sh"),
    ],
)
def test_editing_a_helper_of_a_step_asks_for_a_review(project, state, helper):
    write_world(project, state)
    project.commit()
    project.baseline()
    project.write("agent.py", AGENT + "# A harmless edit.\n")
    assert project.run("--base", "main").code == 0
    project.write("agent.py", AGENT.replace("'1'", "'2'"))
    project.write(helper, FAKES[helper])
    for arguments in ((), ("--base", "main")):
        result = project.run(*arguments)
        assert (result.code, helper in result.out) == (5, True), result.text


def test_a_base_whose_step_loads_the_changes_helper_clears_nothing(project):
    write_world(project, {"python": "world.py:state"})
    world = (
        "import os, sys\nsys.path.insert(0, os.environ['HELPERS'][::-1])\nfrom helper import read as state\n"
    )
    project.write("world.py", world)
    # It is reversed, since a path into the change's checkout would be moved to the base's.
    project.env["HELPERS"] = str(project / "lib")[::-1]
    project.commit()
    project.baseline()
    project.write("lib/helper.py", "def read():\n    return {'n': 2}\n")
    result = project.run("--base", "main")
    assert result.code == 1, result.text
    assert "it loaded `lib/helper.py` from the change's checkout" in project.stored()["base"]["doubt"]
