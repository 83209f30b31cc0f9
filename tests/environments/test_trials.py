"""What a trial is given, how trials are kept apart, and how they are cleaned up."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from tests.environments.support import is_running, list_leftovers, list_trials, read_log, wait_until
from tests.fakes.agent import AgentServer
from tests.oracles import ROOT, missing, need_tool
from tests.project import finish

FILE_CHECK = {"equals": "m", "file": "out"}
LOGGED = {"setup": 'echo "up $PWD" >>$LOG', "teardown": 'echo "down $PWD" >>$LOG'}


def list_logged(project, word):
    return sorted(line.split()[1] for line in read_log(project) if line.startswith(word))


def test_every_type_of_agent_is_told_its_trial(project):
    need_tool("node")
    project.write(
        "agent.py",
        """
        import os

        async def answer(text, *, trial):
            assert os.environ["AGENTGATE_TRIAL"] == trial.id
            assert os.environ["AGENTGATE_WORKSPACE"] == str(trial["workspace"])
            (trial.workspace / "out").write_text(trial.metadata["letter"])
            return trial.id
        """,
    )
    project.write(
        "agent.mjs",
        """
        import { writeFileSync } from "node:fs";
        export default (text, { trial }) => {
          writeFileSync(`${trial.workspace}/out`, trial.metadata.letter);
          return trial.id;
        };
        """,
    )
    project.write("checker.py", "def grade(trial):\n    return trial['output'] == trial['state']['id']\n")

    def serve(request):
        Path(request.body["folder"], "out").write_text(request.body["letter"])
        return {"output": request.body["id"]}

    server = AgentServer(serve)
    body = {
        "input": "{{input}}",
        "id": "{{trial.id}}",
        "folder": "{{trial.workspace}}",
        "letter": "{{trial.metadata.letter}}",
    }
    agents = {
        "python": {"type": "python", "function": "agent:answer"},
        "node": {"type": "node", "module": "agent.mjs"},
        "command": {
            "type": "command",
            "command": 'echo m >"$AGENTGATE_WORKSPACE/out"; echo $AGENTGATE_TRIAL',
        },
        "http": server.settings | {"body": body},
    }
    checks = [FILE_CHECK, {"python": "checker.py:grade"}, {"equals": "m", "state": "metadata.letter"}]
    cases = [{"id": "one", "input": "go", "metadata": {"letter": "m"}, "checks": checks}]
    project.config(
        suites=[{"name": name, "agent": agent, "cases": cases} for name, agent in agents.items()],
        environment={
            "state": 'printf \'{"id": "%s", "metadata": %s}\' $AGENTGATE_TRIAL "$AGENTGATE_METADATA"'
        },
    )
    try:
        result = project.run()
    finally:
        server.stop()
    assert result.code == 0, result.text
    assert [case["trials"][0]["outcome"] for case in project.stored()["cases"]] == ["passed"] * 4


def test_trials_run_side_by_side_and_each_sees_only_its_own_files(project):
    project.write("fixtures/start", "")
    project.write(
        "agent.py",
        """
        import os, time

        def answer(text, trial):
            (trial.workspace / text).touch()
            with open(os.environ["LOG"], "a") as log:
                log.write("here\\n")
            while len(open(os.environ["LOG"]).readlines()) < 4:
                time.sleep(0.02)
            return sorted(path.name for path in trial.workspace.parent.rglob("[cs]*"))
        """,
    )
    cases = [{"input": f"c{number}", "expected": [f"c{number}", "start"]} for number in range(4)]
    project.config(cases, environment={"files": "fixtures"}, concurrency=4)
    assert project.run().code == 0
    assert [path.name for path in (project / "fixtures").iterdir()] == ["start"]


@pytest.mark.parametrize("observe", [True, False])
def test_a_process_serves_one_conversation_from_its_first_turn_to_its_last(project, observe):
    """An outage makes a trial wait between two calls, while others look for a worker."""
    project.write(
        "agent.py",
        """
        import sys

        seen = []

        def answer(text, trial):
            seen.append(trial.id)
            if text == "b" and seen.count(trial.id) == 2:
                sys.exit(75)
            return str(seen[-4:] == [trial.id] * 4)
        """,
    )
    turns = [{"input": "a"}, {"input": "b"}, {"input": "c", "expected": "True"}]
    project.config([{"id": f"c{n}", "conversation": turns} for n in range(8)], concurrency=3, observe=observe)
    result = project.run()
    assert result.code == 0, result.text
    assert all(
        [trial["outcome"] for trial in trials] == ["outage", "passed"]
        for trials in list_trials(project).values()
    )


def test_a_retry_after_an_outage_gets_a_fresh_workspace(project):
    command = (
        'echo m >>"$AGENTGATE_WORKSPACE/out"; grep -q once $LOG || { echo once >>$LOG; exit 75; }; echo Done'
    )
    agent = {"type": "command", "command": command}
    project.config([{"id": "one", "input": "go", "checks": [FILE_CHECK]}], agent=agent, environment=LOGGED)
    assert project.run().code == 0
    assert [trial["outcome"] for trial in list_trials(project)["one"]] == ["outage", "passed"]
    assert len(set(list_logged(project, "up"))) == 2
    assert list_logged(project, "down") == list_logged(project, "up")


def test_a_failure_of_the_environment_is_an_outage(project):
    project.write("world.py", "def fail(trial):\n    raise OSError('no room')\n\ndef forget():\n    pass\n")
    broken = {
        "setup": {"setup": "exit 3"},
        "slow-setup": {"setup": "sleep 100", "timeout": 0.1},
        "function": {"setup": {"python": "world.py:fail"}},
        "state": {"state": "echo {}; exit 1"},
        "not-json": {"state": "echo hello"},
        "nothing": {"state": {"python": "world.py:forget"}},
        "teardown": {"teardown": "false"},
    }
    cases = [{"id": name, "input": "go", "expected": "go", "environment": it} for name, it in broken.items()]
    cases.append({"id": "program", "input": "go", "checks": [{"succeeds": "cd . && no-such-program -q"}]})
    project.config(cases, agent={"type": "command", "command": "cat"}, environment={})
    result = project.run()
    assert result.json["verdict"] == "error"
    assert {name: [it["outcome"] for it in trials] for name, trials in list_trials(project).items()} == {
        case["id"]: ["outage"] for case in cases
    }
    assert not list_leftovers(project)


def test_a_broken_environment_stops_the_run_and_shows_its_log(project):
    cases = [{"input": f"c{number}", "expected": "x"} for number in range(40)]
    environment = {"state": "echo no such table >&2; exit 1"}
    project.config(cases, agent={"type": "command", "command": "cat"}, environment=environment, concurrency=2)
    result = project.run()
    assert (result.json["verdict"], result.json["agent_calls"] < 10) == ("error", True)
    assert "no such table" in result.out


def test_a_setup_is_tried_again_and_what_it_starts_lasts_as_long_as_the_trial(project):
    setup = "grep -q once $LOG || { echo once >>$LOG; exit 1; }; sleep 1000 & echo $! | tee pid >>$LOG"
    cases = [{"input": "go", "checks": [{"succeeds": "grep -q sleep /proc/$(cat pid)/cmdline"}]}]
    project.config(cases, agent={"type": "command", "command": "cat"}, environment={"setup": setup})
    assert project.run().code == 0
    wait_until(lambda: not is_running(read_log(project)[1]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_workspaces_are_torn_down_after_a_signal(project, number):
    project.write(
        "world.py",
        "import os\n\ndef drop(trial):\n    print('down', os.getcwd(), file=open(os.environ['LOG'], 'a'))\n",
    )
    agent = {"type": "command", "command": "echo called >>$LOG; sleep ${PAUSE:-0}; cat"}
    cases = [
        {"input": "a", "expected": "a"},
        {"input": "b", "expected": "b", "environment": {"teardown": {"python": "world.py:drop"}}},
    ]
    project.config(cases, agent=agent, environment=LOGGED)
    process = project.start("run", PAUSE="1000")
    try:
        wait_until(lambda: read_log(project).count("called") == 2)
        if number is signal.SIGKILL:
            assert project.run().code == 0
            assert len(list_logged(project, "down")) == 2, "a live run's workspaces are left alone"
        process.send_signal(number)
        assert finish(process).code != 0
    finally:
        process.kill()
    if number is signal.SIGKILL:
        assert list_leftovers(project)
        assert project.run().code == 0
    assert list_logged(project, "down") == list_logged(project, "up")
    assert not list_leftovers(project)


def test_the_example_gives_every_trial_a_postgresql_server(project):
    if not list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        missing("Debian's PostgreSQL is not installed (see .ci/install)")
    shutil.copytree(ROOT / "examples/database", project.folder, dirs_exist_ok=True)
    source = (project / "agent.py").read_text()
    logged = source.replace(
        "    def query", "    print(url, file=open(os.environ['LOG'], 'a'))\n\n    def query"
    )
    project.write("agent.py", logged.replace("import sub", "import os, sub").encode())
    result = project.run("--runs", "2")
    assert result.code == 0, result.text
    assert {it["outcome"] for trials in list_trials(project).values() for it in trials} == {"passed"}
    homes = {url.partition("host=")[2] for url in read_log(project)}
    assert len(homes) == 4
    assert not any(Path(home).exists() for home in homes)

    project.write("agent.py", source.replace("'cancelled' WHERE id = {order}", "'cancelled'").encode())
    result = project.run("--runs", "1")
    assert result.code == 1
    assert "state.orders.7.status" in json.dumps(result.cases["not-shipped"])
