"""Small projects in the two tools' formats."""

import json
import shutil

import yaml

from tests.project import Project, shared

MOCK = ("--execution-mode", "mock")


def dump(project, name, value):
    return project.write(name, yaml.safe_dump(json.loads(json.dumps(value)), sort_keys=False).encode())


def copy_of(name, tmp_path):
    folder = tmp_path / "theirs"
    shutil.copytree(shared(name), folder, copy_function=shutil.copyfile)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    return Project(folder)


def agentura(project, rows, *, server=None, top=(), **suite):
    """One suite, `main`. Its agent repeats the input, unless there is a server."""
    project.rows("rows.jsonl", rows)
    agent = {"type": "http", "endpoint": server.url} if server else {"type": "cli", "command": "cat"}
    suite = {"name": "main", "type": "golden_dataset", "dataset": "./rows.jsonl", "threshold": 1, **suite}
    return dump(project, "agentura.yaml", {"version": 1, "agent": agent, "evals": [suite], **dict(top)})


def talk(*pairs, **more):
    turns = [
        turn
        for said, expected in pairs
        for turn in ({"role": "user", "content": said}, {"role": "assistant", "expected": expected})
    ]
    return {"conversation": turns, **more}


def has(value, kind="contains", **more):
    return {"kind": kind, "value": value, **more}


def case(name, *output, more=(), **expected):
    return {
        "id": f"skill/{name}",
        "input": {"messages": [{"role": "user", "content": name}]},
        "expected": {"output": output, **expected},
        **dict(more),
    }


def carousel(project, cases, answers=(), **top):
    stubs = [
        {"tool": "agent_response", "args_match": {"case_id": f"skill/{name}"}, "response": response}
        for name, response in dict(answers).items()
    ]
    project.write("mocks/agent.json", json.dumps(stubs).encode())
    fixture = {"schema_version": 1, "skill_or_agent": "skill", **top, "cases": cases}
    return dump(project, "fixtures/skill/cases.yaml", fixture)


def passing(result):
    return {name.rpartition("/")[2] for name, seen in result.cases.items() if seen["passes"]}


def refused(result, *words):
    assert result.code == 2, result.text
    for word in words:
        assert word in result.err
