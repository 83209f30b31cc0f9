"""No stored result is used once it may have stopped holding, and no failure outlives its cause."""

import threading

import pytest

import agentgate
from tests.fakes.agent import Raw
from tests.faults.support import run_with_limits
from tests.project import clean_environment, echo_cases

READS_EVERYTHING = """
    settings = open("prompt.txt").read() + open("data/.env").read() + os.environ.get("MODE", "")
    return "wrong" if "bad" in settings else text
"""


def test_resume_runs_a_finished_run_again(project, serve):
    agent = serve(lambda request: {"output": request.input})
    project.config(echo_cases(2), agent=agent.settings)
    assert project.run().code == 0
    agent.answer = lambda request: {"output": "wrong"}
    again = project.run("--resume")
    assert (again.code, "had finished" in again.err) == (1, True)


@pytest.mark.parametrize(
    ("changed", "in_git"),
    [("prompt.txt", True), ("prompt.txt", False), ("data/.env", True), ("MODE", True), ("out.log", True)],
)
def test_an_unfinished_run_starts_afresh_when_an_input_outside_git_changed(project, changed, in_git):
    project.agent(READS_EVERYTHING)
    project.config(echo_cases(3), gate={"max_calls": 2}, concurrency=1)
    project.write(".gitignore", "data/\n")
    if in_git:
        project.commit()
    project.write("prompt.txt", "good")
    project.write("data/.env", "A=good")
    variables = {}

    def run(**options):
        context = agentgate.RunContext(clean_environment(**variables))
        result = agentgate.run(project.folder, context=context, markdown=project / "report.md", **options)
        return [trial.passed for case in result.run.cases for trial in case.trials]

    assert run() == [True, True]
    variables["SHLVL"] = "7"
    if changed == "MODE":
        variables["MODE"] = "bad"
    else:
        project.write(changed, "A=bad")
    assert run(resume=True) == ([True] * 3 if changed == "out.log" else [False] * 2)


@pytest.mark.parametrize("folder", ["link", "submodule"])
def test_resume_notices_a_change_behind_a_link_or_in_a_submodule(project, folder):
    project.agent("return open('prompts/reply.txt').read() or text")
    project.config(echo_cases(3), gate={"max_calls": 2}, concurrency=1)
    if folder == "link":
        project.write("../shared/reply.txt", "")
        (project / "prompts").symlink_to("../shared")
    else:
        project.write("prompts/reply.txt", "committed")
        for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Add a prompt"]):
            project.git("-C", "prompts", *command)
    project.commit()
    project.write("prompts/reply.txt", "")
    project.run()
    project.write("prompts/reply.txt", "wrong")
    assert "a file outside git has changed" in project.run("--resume").err


def test_resume_runs_a_crash_again(project, serve):
    agent = serve(lambda request: Raw(500))
    project.config(echo_cases(3), agent=agent.settings, gate={"max_calls": 2})
    assert project.run().code != 0
    agent.answer = lambda request: {"output": request.input}
    project.config(echo_cases(3), agent=agent.settings)
    assert {(case["passes"], case["trials"]) for case in project.run("--resume").cases.values()} == {(1, 1)}


def test_compare_refuses_an_older_pass_after_a_run_that_could_not_be_stored(project, serve):
    agent = serve(lambda request: {"output": request.input})
    project.config(echo_cases(2), agent=agent.settings)
    project.baseline()
    assert project.run().code == 0
    agent.answer = lambda request: {"output": "wrong"}
    assert run_with_limits(project, "run", file_bytes=300).code == 1
    for name in ([], ["latest"]):
        refused = project.cli("compare", *name)
        assert (refused.code, "may not have been stored" in refused.err) == (3, True)
    project.run()
    assert project.cli("compare").code == 1


def test_adjacent_known_failures_that_time_out_are_no_hang(project, serve):
    cases = echo_cases(44)
    for case in cases[12:32]:
        case |= {"known_failure": "too slow", "timeout": 0.05}
    slow = {case["id"] for case in cases[12:32]}
    release = threading.Event()
    agent = serve(
        lambda request: (request.input in slow and release.wait() and None) or {"output": request.input}
    )
    project.config(cases, agent=agent.settings, concurrency=2)
    try:
        project.baseline()
        for case in cases[12:32]:
            del case["known_failure"]
        project.config(cases, agent=agent.settings, concurrency=2)
        assert project.run().code == 0
    finally:
        release.set()
