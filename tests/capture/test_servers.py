"""Servers and JavaScript agents: labels, spans, and what is left over from a trial that timed out."""

import asyncio

import pytest

from tests.capture.support import free_port, install, node_packages, record, steps, trials


def paying(names, **more):
    rule = {"order": "exact"}
    return [
        {
            "id": it,
            "input": it,
            "checks": [{"tools": rule | {"calls": [{"name": "pay", "args": {"to": it}}]}}],
        }
        | more
        for it in names
    ]


def server(start, **more):
    return {"type": "http", "url": f"http://127.0.0.1:{free_port()}", "start": start, **more}


def test_a_javascript_server_that_labels_its_calls_runs_trials_side_by_side(project, fake):
    node_packages(project)
    together = asyncio.Barrier(6)

    async def story(call):
        if call.text.startswith("paid") and call.text != "paid first":
            await together.wait()
        return call.text

    fake.answer = story
    install(project, "server.mjs")
    project.config(paying(["first", *"abcdef"]), agent=server("node server.mjs"))
    assert "one at a time" not in record(project, fake).text
    for arguments, env in ((["--replay"], {}), (["--runs", 1], fake.env)):
        result = project.run(*arguments, **env)
        assert (result.code, project.stored().get("notes")) == (0, None), result.text
        assert all(trial["reply"]["output"] == f"paid {name}" for name, [trial] in trials(project).items())


@pytest.mark.parametrize("kind", ["node", "server"])
def test_spans_from_the_official_javascript_exporter_reach_their_own_trial(project, kind):
    node_packages(project, "@opentelemetry/sdk-trace-node")
    install(project, "traced.mjs")
    agent = server("node traced.mjs") if kind == "server" else {"type": "node", "module": "traced.mjs"}
    project.config(paying("abcd"), agent=agent, observe={"spans": True}, concurrency=2)
    result = project.run("--runs", 1)
    assert result.code == 0, result.text


def test_a_server_that_timed_out_is_restarted_so_its_late_calls_reach_no_other_trial(project, fake):
    source = """
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
        import threading, time
        from plain import *
        pay, next_trial = wrap_tool("pay", lambda to: "ok"), threading.Event()
        ran("started")
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                to = json.loads(self.rfile.read(int(self.headers["content-length"])))["input"]
                if to == "slow":
                    next_trial.wait()
                    pay("late")
                if to == "after":
                    next_trial.set()
                    time.sleep(0.3)
                pay(to)
                self.send_response(200)
                self.end_headers()
                self.wfile.write(b'{"output": "ok"}')
        ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
    """
    install(project)
    project.write("main.py", source)
    project.config(
        [*paying(["slow"], timeout=1), *paying(["after"])], agent=server("python main.py"), concurrency=1
    )
    project.run("--runs", 1)
    assert [found[-1]["outcome"] for found in trials(project).values()] == ["crashed", "passed"]
    assert (project / "ran.log").read_text().count("started") == 2
    assert project.cli("record").code == 3
    assert [step["request"]["args"] for step in steps(project, "after")] == [{"to": "after"}]
