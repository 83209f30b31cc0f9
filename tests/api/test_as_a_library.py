"""The API works in a script, a thread and a running event loop, and leaves its host process as it was."""

import asyncio
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentgate
from tests.oracles import ROOT
from tests.project import echo_cases, finish

SLOW_AGENT = """
    with open("../calls", "a") as calls:
        calls.write(f"{text} {os.getpid()}\\n")
    if text == "c3" and not os.path.exists("../go"):
        time.sleep(120)
    return text
"""


def start_script(project, text):
    project.write("script.py", text)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([sys.executable, "-I", "script.py"], cwd=project.folder, env=project.env, **pipes)


def wait_for_the_slow_case(project):
    """Returns the id of the process that is running it."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        log = project / "../calls"
        calls = log.read_text() if log.exists() else ""
        if found := re.search(r"c3 (\d+)\n", calls):
            return found[1]
        time.sleep(0.05)
    raise AssertionError("the slow case never started")


def is_running(pid):
    return subprocess.run(["kill", "-0", pid], capture_output=True).returncode == 0


def test_the_examples_in_the_manual_run(project, config):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python-api.md").read_text(), re.DOTALL)

    assert len(examples) >= 3
    for example in examples:
        result = finish(start_script(project, example))
        assert result.code == 0, result.text


def test_threads_can_run_one_project_at_the_same_time(project, config, context):
    base = agentgate.baseline(config, context=context)
    project.write("broken", "")

    with ThreadPoolExecutor(4) as threads:
        runs = [threads.submit(agentgate.run, config, baseline=base, context=context) for _ in range(4)]

    assert [run.result().verdict for run in runs] == ["fail"] * 4
    assert len(project.cli("history", "list", "--json").json["runs"]) == 5


def test_both_forms_work_inside_a_running_event_loop(project, config, context):
    async def main():
        base = await agentgate.abaseline(config, context=context)
        project.write("broken", "")
        results = await asyncio.gather(
            *(agentgate.arun(config, baseline=base, context=context) for _ in "ab")
        )
        return [*results, agentgate.run(config, baseline=base, context=context)]

    assert [result.verdict for result in asyncio.run(main())] == ["fail"] * 3


def test_cancelling_stops_the_agent_and_keeps_the_trials_for_a_resume(project, context):
    project.agent(SLOW_AGENT)
    project.config(echo_cases(4), concurrency=1)

    async def cancel_during_the_slow_case():
        task = asyncio.create_task(agentgate.arun(project.folder, context=context))
        pid = await asyncio.to_thread(wait_for_the_slow_case, project)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not is_running(pid)

    asyncio.run(cancel_during_the_slow_case())
    project.write("../go", "")

    assert agentgate.run(project.folder, resume=True, context=context).verdict == "pass"
    assert (project / "../calls").read_text().split()[::2] == ["c0", "c1", "c2", "c3", "c3"]


def test_ctrl_c_in_a_script_stops_the_agent_and_raises(project):
    project.agent(SLOW_AGENT)
    project.config(echo_cases(4), concurrency=1)
    script = start_script(
        project,
        """
        import signal
        import agentgate

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            agentgate.run()
        except KeyboardInterrupt:
            print("interrupted")
        """,
    )
    pid = wait_for_the_slow_case(project)

    script.send_signal(signal.SIGINT)

    assert finish(script).text == "interrupted\n"
    assert not is_running(pid)


def test_nothing_is_printed_and_nothing_in_the_process_changes(project, serve):
    server = serve(lambda request: {"output": request.input})
    project.agent("return text")
    project.write("cases.csv", "id,input,expected\na,one,one\n")
    suites = [
        {"name": "function", "cases": "cases.csv"},
        {"name": "server", "cases": echo_cases(2), "agent": {"type": "http", "url": server.url}},
    ]
    project.config(suites=suites, concurrency=200)
    script = """
        import asyncio, csv, gc, logging, os, resource, signal, subprocess, sys, warnings
        import yaml

        def snapshot():
            return {
                "signals": [signal.getsignal(number) for number in signal.valid_signals()],
                "environment": (dict(os.environ), subprocess.check_output(["env"])),
                "folder": os.getcwd(),
                "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
                "limits": (resource.getrlimit(resource.RLIMIT_NOFILE), sys.getrecursionlimit()),
                "csv": csv.field_size_limit(),
                "yaml": repr([yaml.safe_load("[no, 010]"), yaml.safe_dump(["no", "a\\nb"])]),
                "logging": (logging.root.level, logging.root.handlers[:]),
                "path": sys.path[:],
                "hooks": (sys.excepthook, asyncio.get_event_loop_policy(), warnings.showwarning),
            }

        def refuse(*arguments):
            raise AssertionError("a signal handler was installed")

        resource.setrlimit(resource.RLIMIT_NOFILE, (1000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        before = snapshot()
        signal.signal = signal.set_wakeup_fd = refuse

        import agentgate
        result = agentgate.run(baseline=agentgate.baseline())

        assert agentgate.compare(result).verdict == "pass" and result.markdown()
        assert snapshot() == before, [name for name, value in snapshot().items() if value != before[name]]
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            pass
        else:
            raise AssertionError("a child process is left")

        import ssl
        from aiohttp import connector
        roots = connector._SSL_CONTEXT_VERIFIED.cert_store_stats()
        assert roots == ssl.create_default_context().cert_store_stats()
    """

    result = finish(start_script(project, script))

    assert (result.code, result.text) == (0, ""), result.text


def test_a_thread_may_outlive_the_main_thread(project, config):
    script = """
        import threading
        import agentgate

        def run_after_the_main_thread():
            threading.main_thread().join()
            print(agentgate.run().verdict)

        threading.Thread(target=run_after_the_main_thread).start()
    """

    assert finish(start_script(project, script)).text == "pass\n"
