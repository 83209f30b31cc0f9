"""The pool, timeouts, signals and `start`: nothing runs that should not, and nothing is left behind."""

import signal
import subprocess
import threading

import pytest

from tests.agents.support import assert_all_ended, outcomes, process_agent, wait_until
from tests.ports import free_port
from tests.project import echo_cases, finish

LEAVES_A_GRANDCHILD = """
    import subprocess
    child = subprocess.Popen(["sleep", "300"])
    with open("pids", "a") as pids:
        print(os.getpid(), child.pid, file=pids)
    if text == "c2":
        open("hanging", "w").close()
        time.sleep(300)
    return text
"""
SERVER = """
    import http.server, json, os, subprocess, time
    child = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 300"])
    with open("pids", "w") as pids:
        print(os.getpid(), child.pid, file=pids)
    time.sleep(0.3)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            if text == "c2" and os.environ.get("AT_C2") == "die":
                print("out of memory")
                os._exit(9)
            if text == "c2" and os.environ.get("AT_C2") == "hang":
                open("hanging", "w").close()
                time.sleep(300)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"output": text}).encode())

    http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def started_server_settings(project, **settings):
    project.write("server.py", SERVER)
    return {
        "type": "http",
        "url": f"http://127.0.0.1:{free_port()}/",
        "start": "python server.py",
        **settings,
    }


def test_the_pool_is_exactly_as_large_as_asked(project, serve):
    size, inside, counts = 120, [], []
    everyone = threading.Barrier(size, timeout=30)

    def answer(request):
        inside.append(request.input)
        counts.append(len(inside))
        everyone.wait()
        inside.remove(request.input)
        return {"output": request.input}

    project.config(echo_cases(3 * size), agent=serve(answer).settings, concurrency=size)
    assert project.run("--runs", 1).code == 0
    assert max(counts) == size


def test_python_workers_run_side_by_side_and_are_reused(project):
    project.agent("""
        open(f"worker-{os.getpid()}", "w").close()
        while sum(name.startswith("worker-") for name in os.listdir()) < 3:
            time.sleep(0.01)
        return text
    """)
    project.config(echo_cases(30), concurrency=3)
    assert project.run().code == 0
    assert len(list(project.folder.glob("worker-*"))) == 3


def test_a_large_pool_fits_a_small_limit_on_open_files(project):
    project.config(echo_cases(60), agent={"type": "command", "command": "sleep 0.3; cat"}, concurrency=60)
    line = ["sh", "-c", "ulimit -S -n 64; exec agentgate run"]
    assert subprocess.run(line, cwd=project.folder, env=project.env, capture_output=True).returncode == 0


@pytest.mark.parametrize("kind", ["python", "command"])
def test_a_timeout_ends_the_whole_process_group(project, kind):
    project.config(echo_cases(3), agent=process_agent(project, kind, LEAVES_A_GRANDCHILD) | {"timeout": 3})
    result = project.run("--runs", 1)
    assert outcomes(project) == {"c0": ["passed"], "c1": ["passed"], "c2": ["crashed"]}
    assert result.cases["c2"]["messages"] == ["no answer within 3 s"]
    assert_all_ended(project / "pids")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("kind", ["python", "command", "http"])
def test_a_signal_keeps_finished_trials_and_leaves_no_process(project, kind, number):
    agent = (
        started_server_settings(project)
        if kind == "http"
        else process_agent(project, kind, LEAVES_A_GRANDCHILD)
    )
    project.config(echo_cases(4), agent=agent, concurrency=1)
    process = project.start("run", "--json", AT_C2="hang")
    wait_until((project / "hanging").exists)
    process.send_signal(number)
    assert finish(process).code == 4
    assert outcomes(project) == {"c0": ["passed"], "c1": ["passed"], "c2": [], "c3": []}
    assert_all_ended(project / "pids")


def test_no_process_outlives_a_killed_run(project):
    project.config(echo_cases(4), agent=process_agent(project, "command", LEAVES_A_GRANDCHILD))
    process = project.start("run")
    wait_until((project / "hanging").exists)
    process.kill()
    finish(process)
    assert_all_ended(project / "pids")


def test_start_is_waited_for_and_stopped_with_its_children(project):
    project.config(echo_cases(3), agent=started_server_settings(project))
    result = project.run()
    assert (result.code, result.json["agent_calls"]) == (0, 3)
    assert_all_ended(project / "pids")


def test_start_refuses_a_port_that_is_taken(project, serve):
    stale = serve(lambda request: {"output": request.input})
    project.config(echo_cases(3), agent=started_server_settings(project, url=stale.url))
    result = project.run()
    assert (result.code, stale.requests) == (3, [])
    assert "already listens" in result.out


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"start": "echo no database; exit 4"}, "exited with code 4"),
        ({"start": "echo no database; sleep 300", "start_timeout": 0.5}, "ran for 0.5 s"),
    ],
)
def test_start_that_never_listens_shows_its_log(project, settings, words):
    project.config(echo_cases(3), agent=started_server_settings(project, **settings))
    result = project.run()
    assert result.code == 3 and words in result.out
    assert result.json["reasons"][0]["log"] == "no database"


def test_a_started_server_that_dies_is_an_error(project):
    project.config(
        echo_cases(100), agent=started_server_settings(project, env={"AT_C2": "die"}), concurrency=1
    )
    result = project.run()
    assert result.code == 3 and result.json["agent_calls"] < 12
    assert "exited with code 9" in result.out and "out of memory" in result.json["reasons"][0]["log"]
    assert_all_ended(project / "pids")
