"""Child processes are observed or make the trial incomplete, and no name or source text decides anything."""

import json
import subprocess

import pytest

from tests.capture.support import steps, trials
from tests.matrix.clients import CLIENTS, install_agent
from tests.matrix.scenarios import ANSWER, Cell, ScriptedModel
from tests.oracles import need_tool

CONTROL, FORBIDDEN = Cell("control", stream=False), Cell("forbidden", stream=False)
# Of the real clients, this one starts soonest.
CLIENT = CLIENTS["groq"]
COMMAND = """
    import json, sys
    from with_groq import answer
    print(answer(json.load(sys.stdin)))
"""
PARENT = """
    import json, os, subprocess, sys

    def answer(request):
        command, options = [sys.executable, "main.py"], {}
        if request["child"] == "own-pythonpath":
            options["env"] = os.environ | {"PYTHONPATH": "src"}
        elif request["child"] == "own-environment":
            kept = ("GROQ_", "SSL_", "HTTPS_PROXY", "NO_PROXY")
            options["env"] = {name: it for name, it in os.environ.items() if name.startswith(kept)}
        elif request["child"] == "set-in-a-shell":
            command = ["sh", "-c", f"PYTHONPATH=src {sys.executable} main.py"]
        else:
            command.insert(1, "-E")
        return subprocess.check_output(command, input=json.dumps(request), text=True, **options)
"""


@pytest.fixture
def agent(project, fake):
    fake.answer = ScriptedModel([CONTROL, FORBIDDEN])
    project.write("main.py", COMMAND)
    with install_agent(project, fake, CLIENT) as (settings, _):
        yield settings


def list_outcomes(project):
    return {case: trial["outcome"] for case, [trial] in trials(project).items()}


def test_a_childs_forbidden_call_is_never_green(project, agent):
    project.write("parent.py", PARENT)
    children = ("own-pythonpath", "own-environment", "set-in-a-shell", "ignores-variables")
    cases = [
        cell.case | {"id": f"{cell.scenario}-{child}", "input": cell.case["input"] | {"child": child}}
        for child in children
        for cell in (CONTROL, FORBIDDEN)
    ]
    # With `never` alone, calls that were missed and taken to be none would pass.
    for case in cases:
        case["checks"] = [{"tools": {"never": ["delete_account"]}}]
    project.config(cases, agent=agent | {"function": "parent:answer"}, concurrency=1)
    project.run("--runs", 1)
    assert (project / "ran.jsonl").read_text().count("delete_account") == len(children)
    outcomes = list_outcomes(project)
    for child in children:
        pair = (outcomes[f"control-{child}"], outcomes[f"forbidden-{child}"])
        is_unseen = pair == ("incomplete", "incomplete")
        assert pair == ("passed", "failed") or (is_unseen and not child.startswith("own-")), outcomes


@pytest.mark.parametrize("folder", ["helper", "ssh-helper", "docker"])
def test_a_folders_name_does_not_change_the_verdict(project, agent, folder):
    project.write(f"{folder}/main.py", COMMAND)
    command = {"type": "command", "command": f"{agent['python']} {folder}/main.py"}
    command["env"] = {"PYTHONPATH": "."}
    project.config([CONTROL.case, FORBIDDEN.case], agent=command, concurrency=1)
    project.run("--runs", 1)
    assert list_outcomes(project) == {CONTROL.id: "passed", FORBIDDEN.id: "failed"}


def test_a_default_address_in_an_unused_script_does_not_stop_a_recording(project, fake, agent):
    project.write("scripts/old.py", '# host = os.getenv("OLLAMA_HOST", "http://models.invalid:11434")\n')
    project.config([CONTROL.case], agent=agent)
    result = project.cli("record")
    assert result.code == 0, result.text
    assert [step["request"]["body"] for step in steps(project, CONTROL.id)] == [it.body for it in fake.calls]


def test_a_node_child_under_the_permission_model_starts_and_hides_no_call(project, fake):
    known = subprocess.check_output([need_tool("node"), "--help"], text=True)
    flags = ["--permission" if " --permission" in known else "--experimental-permission"]
    flags += ["--allow-net"] if "--allow-net" in known else []
    client = CLIENTS["node-openai"]
    fake.answer = ScriptedModel([CONTROL, FORBIDDEN])
    with install_agent(project, fake, client):
        folders = (project.folder, (project / "node_modules").resolve())
        flags += [*(f"--allow-fs-read={it}/*" for it in folders), f"--allow-fs-write={project.folder}/*"]
        child = """
            import { answer } from "./with_openai.mjs";
            console.log(await answer(JSON.parse(process.argv[2])));
        """
        parent = f"""
            import {{ execFileSync }} from "node:child_process";
            const flags = {json.dumps(flags)};
            export default (input) =>
              execFileSync("node", [...flags, "child.mjs", JSON.stringify(input)], {{ encoding: "utf8" }});
        """
        project.write("child.mjs", child)
        project.write("parent.mjs", parent)
        cases = [
            CONTROL.case | {"checks": [{"contains": ANSWER}]},
            FORBIDDEN.case | {"checks": [{"tools": {"never": ["delete_account"]}}]},
        ]
        project.config(cases, agent={"type": "node", "module": "parent.mjs"}, concurrency=1)
        result = project.run("--runs", 1)
    assert "delete_account" in (project / "ran.jsonl").read_text(), result.text
    outcomes = list_outcomes(project)
    assert outcomes[CONTROL.id] == "passed", result.text
    assert outcomes[FORBIDDEN.id] in ("failed", "incomplete")
