"""Memory that runs out, in agentgate or in a process that it started, is an error and never a verdict."""

import asyncio
import errno
import signal
import subprocess
import sys
import threading

import pytest

import agentgate
from agentgate import limits, memory
from tests.fakes.agent import Raw
from tests.faults.support import run_with_limits, wait_for_exit
from tests.project import PYTHON_AGENT, echo_cases

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux says what its limits are")

TOO_MUCH = "bytes(1 << 50)"


def assert_out_of_memory(result):
    assert (result.code, "error: out of memory" in result.err) == (3, True), result.text
    assert "Traceback" not in result.text


def start_limited(project, *arguments, megabytes):
    line = f'ulimit -c 0; ulimit -v {megabytes * 1024}; exec agentgate "$@"'
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        ["sh", "-c", line, "sh", *arguments], cwd=project.folder, env=project.env, **pipes
    )


@pytest.fixture
def cgroup(tmp_path_factory, monkeypatch):
    """The files of a version 2 cgroup, which this process reads in place of the kernel's."""
    root = tmp_path_factory.mktemp("cgroups")
    (root / "own").write_text("0::/jobs/one\n")
    folder = root / "jobs" / "one"
    folder.mkdir(parents=True)
    (folder / "memory.events").write_text("oom 3\noom_kill 2\noom_group_kill 0\n")
    (folder / "memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", root / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", root)
    return folder


@pytest.mark.parametrize("where", ["function", "import", "command", "checker"])
def test_a_process_of_the_run_that_cannot_allocate(project, where):
    agent = PYTHON_AGENT
    checks = []
    project.agent(f"return {TOO_MUCH} if text == 'c1' else text")
    if where == "import":
        project.write("agent.py", TOO_MUCH)
    elif where == "command":
        agent = {"type": "command", "command": ["python3", "-c", TOO_MUCH]}
    elif where == "checker":
        project.agent("return text")
        project.write("checker.py", f"def check(trial):\n    {TOO_MUCH}\n")
        checks = [{"python": "checker:check"}]
    project.config(echo_cases(3), agent=agent, suite={"checks": checks})
    assert_out_of_memory(project.cli("run"))


@pytest.mark.parametrize("as_command", [False, True])
def test_an_error_about_an_agents_own_memory_or_another_machines_is_a_crash(project, as_command):
    errors = """
        class MemoryError(Exception): ...
        class ChatMemoryError(Exception): ...
        class BackendError(Exception):
            status_code = 500
    """
    project.write("errors.py", errors)
    project.agent("""
        import errors
        raise {
            "c0": errors.MemoryError("no such user"),
            "c1": errors.ChatMemoryError(),
            "c2": RuntimeError("the backend said:\\nMemoryError"),
            "c3": errors.BackendError("fork: cannot allocate memory"),
        }[text]
    """)
    if as_command:
        command = ["python3", "-c", "import agent; agent.answer(input())"]
        project.config(echo_cases(2), agent={"type": "command", "command": command})
    else:
        project.config(echo_cases(4))
    result = project.run("--runs", 1)
    assert {case["crashes"] for case in result.cases.values()} == {1}, result.text


@pytest.mark.parametrize("is_counted", [True, False])
def test_a_killed_worker_is_out_of_memory_only_if_the_kernel_counted_it(project, cgroup, is_counted):
    project.agent(f"""
        if text == "c1":
            open({str(cgroup / "memory.events")!r}, "w").write("oom_kill {2 + is_counted}")
            os.kill(os.getpid(), 9)
        return text
    """)
    project.config(echo_cases(2))
    if is_counted:
        with pytest.raises(agentgate.AgentgateError, match="out of memory: the kernel killed"):
            agentgate.run(project / "agentgate.yaml", runs=1)
    else:
        assert agentgate.run(project / "agentgate.yaml", runs=1).run.cases[1].trials[0].outcome == "crashed"


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
        ImportError("_rust.so: failed to map segment from shared object"),
    ],
)
@pytest.mark.parametrize("in_callback", [False, True])
def test_the_api_raises_its_own_error(project, serve, error, in_callback):
    def fail():
        raise error

    def on_progress(done, total):
        if in_callback:
            asyncio.get_running_loop().call_soon(fail)
        else:
            fail()

    project.config(echo_cases(9), agent=serve(lambda it: {"output": it.input}).settings, concurrency=2)
    with pytest.raises(agentgate.AgentgateError, match="out of memory"):
        agentgate.run(project / "agentgate.yaml", context=agentgate.RunContext(on_progress=on_progress))


def test_the_tightest_cgroup_decides_and_cached_files_do_not_count(cgroup):
    assert memory.measure_shared_room() is None
    (cgroup / "memory.max").write_text("900\n")
    (cgroup.parent / "memory.max").write_text("1000\n")
    (cgroup.parent / "memory.stat").write_text("anon_thp 7\nanon 300\nfile 650\n")
    assert memory.measure_shared_room() == 700


def test_a_run_that_ran_out_is_resumed_under_the_same_limit(project, serve):
    def send_large_reply(text):
        yield b" " * 9 * limits.MB
        resumed.wait()
        yield b'{"output": "%s"}' % text.encode()

    def answer(request):
        calls.append(request.input)
        if int(request.input[1:]) < 30:
            return {"output": request.input}
        return Raw(200, send_large_reply(request.input))

    calls = []
    resumed = threading.Event()
    project.config(echo_cases(60), agent=serve(answer).settings, concurrency=30)
    try:
        assert_out_of_memory(run_with_limits(project, "run", "--runs", 1, memory=200 * limits.MB))
    finally:
        resumed.set()
    result = run_with_limits(project, "run", "--runs", 1, "--resume", memory=200 * limits.MB)
    assert (result.code, calls.count("c0")) == (0, 1), result.text


@pytest.mark.parametrize("megabytes", [30, 45, 60, 80])
def test_a_limit_too_low_to_start(project, megabytes):
    project.config(echo_cases(2), agent={"type": "command", "command": "cat"})
    result = wait_for_exit(start_limited(project, "run", megabytes=megabytes))
    if result.code:
        assert_out_of_memory(result)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGABRT, 3), (signal.SIGKILL, 137)])
def test_a_native_abort_under_a_limit_is_a_lack_of_memory(project, number, code):
    project.agent(f"os.kill(os.getppid(), {number:d})")
    project.config(echo_cases(1))
    result = wait_for_exit(start_limited(project, "run", megabytes=1000))
    assert (result.code, "out of memory" in result.err) == (code, code == 3), result.text


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 4), (signal.SIGKILL, -9)])
def test_signals_still_end_a_run_under_a_limit(project, serve, number, code):
    def answer(request):
        process.send_signal(number)
        over.wait()
        return {"output": ""}

    over = threading.Event()
    project.config(echo_cases(1), agent=serve(answer).settings)
    process = start_limited(project, "run", megabytes=1000)
    try:
        assert wait_for_exit(process).code == code
    finally:
        over.set()
