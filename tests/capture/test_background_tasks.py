"""A server that answers first, and goes on working in a background task."""

from tests.capture.support import install, trials
from tests.fakes.providers import Say
from tests.oracles import need_clients
from tests.ports import free_port

SERVER = """
    import time
    from fastapi import BackgroundTasks, FastAPI
    from plain import *
    app = FastAPI()
    def follow_up(text):
        time.sleep(0.2)
        chat(text, tools=TOOLS)
    @app.post("/")
    def answer(sent: dict, tasks: BackgroundTasks):
        tasks.add_task(follow_up, sent["input"])
        return {"output": chat("Greet them.", tools=TOOLS)}
"""


def test_a_forbidden_call_in_a_background_task_fails_its_own_trial(project, fake):
    fake.answer = lambda call: Say("ok", [("pay", {})] if call.text == "pay" else ())
    install(project)
    project.write("main.py", SERVER)
    start = f"{need_clients()} -m uvicorn main:app --port $PORT"
    cases = [
        {"id": it, "input": it, "checks": [{"tools": {"never": ["pay"]}}]} for it in ("hi", "bye", "pay")
    ]
    project.config(cases, agent={"type": "http", "url": f"http://127.0.0.1:{free_port()}", "start": start})
    project.run("--runs", 1, **fake.env)
    outcomes = {name: trial["outcome"] for name, [trial] in trials(project).items()}
    assert outcomes == {"hi": "passed", "bye": "passed", "pay": "failed"}
