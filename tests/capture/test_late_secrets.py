"""A credential that is first seen on the wire is masked in the long replies that were stored before it."""

import signal
import time

from tests.capture.support import plain_agent
from tests.project import finish

KEY = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
AGENT = """
    key = os.environ["GATEWAY"]
    if text == "third" and os.environ.get("HANGS"):
        open("hanging", "w").close()
        time.sleep(60)
    if text == "second":
        chat(text, headers={"authorization": f"Bearer {key}"})
    return {"output": "ok", "tool_calls": [{"name": "env", "args": {}, "result": f"{text} {key} " * 60}]}
"""


def test_no_file_keeps_it_whether_the_run_is_killed_or_ends(project, fake):
    fake.keys["openai"] = KEY
    cases = [{"id": name, "input": name, "expected": "ok"} for name in ("first", "second", "third")]
    plain_agent(project, AGENT, cases, concurrency=1)
    project.env |= {"GATEWAY": KEY, "OPENAI_BASE_URL": fake.env["OPENAI_BASE_URL"]}

    process = project.start("run", HANGS="1")
    while not (project / "hanging").exists() or "first [masked] first" not in project.written():
        assert process.poll() is None, finish(process).text
        time.sleep(0.05)
    process.send_signal(signal.SIGKILL)
    finish(process)
    assert KEY not in project.written()

    assert project.run("--out", "run.json").code == 0
    result = project.stored("run.json")["cases"][0]["trials"][0]["reply"]["tool_calls"][0]["result"]
    assert result == "first [masked] " * 60
    assert KEY not in project.written()
