"""Helpers that write small Agentura and AgentCarousel projects, and read the results of running them."""

import json
import shutil

import yaml

from tests.project import Project, shared

MOCK = ("--execution-mode", "mock")


def write_yaml(project, name, value):
    return project.write(name, yaml.safe_dump(json.loads(json.dumps(value)), sort_keys=False).encode())


def copy_shared_project(name, tmp_path):
    folder = tmp_path / "copy"
    shutil.copytree(shared(name), folder, copy_function=shutil.copyfile)
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)
    return Project(folder)


def write_agentura(project, rows, *, server=None, top=(), **suite):
    """Write a project with one suite, `main`. Unless there is a server, its agent echoes the input."""
    project.rows("rows.jsonl", rows)
    agent = {"type": "http", "endpoint": server.url} if server else {"type": "cli", "command": "cat"}
    suite = {"name": "main", "type": "golden_dataset", "dataset": "./rows.jsonl", "threshold": 1, **suite}
    return write_yaml(project, "agentura.yaml", {"version": 1, "agent": agent, "evals": [suite], **dict(top)})


def make_conversation(*pairs, **more):
    """Return an Agentura row from pairs of a user's message and the expected reply."""
    turns = [
        turn
        for user_input, expected in pairs
        for turn in ({"role": "user", "content": user_input}, {"role": "assistant", "expected": expected})
    ]
    return {"conversation": turns, **more}


def make_assertion(value, kind="contains", **more):
    return {"kind": kind, "value": value, **more}


def make_case(name, *output, more=(), **expected):
    return {
        "id": f"skill/{name}",
        "input": {"messages": [{"role": "user", "content": name}]},
        "expected": {"output": output, **expected},
        **dict(more),
    }


def write_carousel(project, cases, answers=(), **top):
    """Write one fixture for the skill `skill`, and a mock answer for each case named in `answers`."""
    stubs = [
        {"tool": "agent_response", "args_match": {"case_id": f"skill/{name}"}, "response": response}
        for name, response in dict(answers).items()
    ]
    project.write("mocks/agent.json", json.dumps(stubs).encode())
    fixture = {"schema_version": 1, "skill_or_agent": "skill", **top, "cases": cases}
    return write_yaml(project, "fixtures/skill/cases.yaml", fixture)


def list_passing(result):
    """Return the ids, without their skill, of the cases that passed at least once."""
    return {name.rpartition("/")[2] for name, seen in result.cases.items() if seen["passes"]}


def assert_usage_error(result, *words):
    assert result.code == 2, result.text
    for word in words:
        assert word in result.err
