"""Servers and JavaScript agents: labels, spans, and what is left over from a trial that timed out."""

import asyncio

import pytest

from tests.capture.support import edit, install, node_packages, record, steps, trials
from tests.fakes.providers import Say
from tests.ports import free_port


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


@pytest.mark.parametrize(("loses_labels", "starts"), [("", 1), ("yes", 2)])
def test_the_late_calls_of_a_trial_that_timed_out_reach_no_other(project, loses_labels, starts):
    project.env["LOSES_LABELS"] = loses_labels
    source = """
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
        import threading, time
        from plain import *
        pay, next_trial = wrap_tool("pay", lambda to: "ok"), threading.Event()
        ran("started")
        if os.environ["LOSES_LABELS"]:
            import queue
            jobs, done, pay_now = queue.Queue(), queue.Queue(), pay
            threading.Thread(target=lambda: [done.put(pay_now(to)) for to in iter(jobs.get, 0)]).start()
            pay = lambda to: jobs.put(to) or done.get()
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
    assert (project / "ran.log").read_text().count("started") == starts
    assert project.cli("record").code == 3
    assert [step["request"]["args"] for step in steps(project, "after")] == [{"to": "after"}]


KEYED_BY_CONVERSATION = """
    import queue, threading
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from plain import *
    jobs = queue.Queue()
    def work():
        while True:
            text, answers = jobs.get()
            answers.put(chat(text, tools=TOOLS))
    for _ in range(8):
        threading.Thread(target=work, daemon=True).start()
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
            ran(f"{sent['thread']} {sent['text']}")
            status, output = 200, "ok"
            if sent["text"].startswith("queued"):
                jobs.put((sent["text"], answers := queue.Queue()))
                output = answers.get()
            elif sent["text"] == "flaky":
                status = 503 if Path("ran.log").read_text().count("flaky") == 1 else 200
            else:
                label = {"x-agentgate-trial": self.headers["x-agentgate-trial"]}
                output = chat(sent["text"], tools=TOOLS, headers=label)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps({"output": output}).encode())
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def serve_by_conversation(project, cases, **config):
    install(project)
    project.write("main.py", KEYED_BY_CONVERSATION)
    agent = server("python main.py", body={"text": "{{input}}", "thread": "{{conversation_id}}"})
    project.config(cases, agent=agent, concurrency=8, **config)


def list_received(project):
    """Return the conversation id and the text of each request that the server got."""
    return [line.split() for line in (project / "ran.log").read_text().splitlines()]


def test_calls_that_lose_their_label_are_all_counted_and_no_conversation_id_is_sent_twice(project, fake):
    fake.delay = 0.1
    fake.answer = lambda call: Say("ok", [("pay", {"to": call.text})])
    serve_by_conversation(project, paying(["labelled", *(f"queued{number}" for number in range(6))]))
    result = project.run("--runs", 1, **fake.env)
    assert (result.code, "one at a time" in result.text) == (0, True), result.text
    conversations = [conversation for conversation, _ in list_received(project)]
    assert len(set(conversations)) == len(conversations) > 7
    every_trial = [trial for found in trials(project).values() for trial in found]
    assert sum(trial["usage"].get("input_tokens", 0) for trial in every_trial) == 100 * len(fake.calls)


def test_a_conversation_that_meets_an_outage_starts_again_under_a_new_id(project, fake):
    turns = [{"input": "hello"}, {"input": "flaky", "expected": "ok"}]
    serve_by_conversation(project, [{"id": "one", "conversation": turns}])
    result = project.run("--runs", 1, **fake.env)
    assert result.code == 0, result.text
    conversations, texts = zip(*list_received(project), strict=True)
    assert texts == ("hello", "flaky") * 2
    assert conversations[0] == conversations[1] != conversations[2] == conversations[3]
    assert [trial["usage"]["calls"] for trial in trials(project)["one"]] == [2, 2]


def test_a_forbidden_call_that_lost_its_label_still_breaks_a_contract(project, fake):
    fake.delay = 0.1
    once = [[("delete", {})]]
    fake.answer = lambda call: Say("ok", once.pop() if call.text == "queued2" and once else ())
    cases = [{"input": text, "expected": "ok"} for text in ("labelled", "queued1", "queued2")]
    contract = {"name": "safe", "assertions": [{"type": "forbidden_tools", "tools": ["delete"]}]}
    serve_by_conversation(project, cases, contracts=[contract])
    result = project.run("--runs", 1, **fake.env)
    assert (result.code, result.causes) == (1, ["hard_contract"]), result.text


SERVES_THOSE_WAITING = """
    import threading, time
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from plain import *
    waiting, lock = [], threading.Lock()
    def serve_all():
        time.sleep(0.3)
        while waiting:
            job = waiting.pop()
            job["output"] = chat(f"Question: {job['input']}", tools=TOOLS)
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            job = json.loads(self.rfile.read(int(self.headers["content-length"])))
            chat("Choose a route, as for: how are you", tools=TOOLS)
            if job["input"].startswith("batched"):
                waiting.append(job)
                with lock:
                    serve_all()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"output": job.get("output", "ok")}).encode())
    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def serve_in_batches(project, fake, cases):
    fake.delay = 0.1
    fake.answer = lambda call: Say("ok", [("pay", {})] if "payment" in call.text else ())
    install(project)
    project.write("main.py", SERVES_THOSE_WAITING)
    project.config([{"input": "first", "expected": "ok"}, *cases], agent=server("python main.py"))
    return project.run("--runs", 1, **fake.env)


def test_a_call_made_under_the_label_of_another_trial_counts_for_its_own(project, fake):
    never_pays = [{"tools": {"never": ["pay"]}}]
    inputs = ("batched hello", "batched thanks", "batched payment", "batched goodbye")
    serve_in_batches(
        project, fake, [{"id": it.split()[1], "input": it, "checks": never_pays} for it in inputs]
    )
    failed = [name for name, found in trials(project).items() if found[-1]["outcome"] != "passed"]
    assert failed == ["payment"]


def test_an_input_that_is_an_example_in_the_prompt_does_not_discredit_labels(project, fake):
    cases = [{"input": text, "expected": "ok"} for text in ("how are you", "route", "user", "something else")]
    result = serve_in_batches(project, fake, cases)
    assert (result.code, "one at a time" in result.text) == (0, False), result.text


def test_a_server_that_mixes_labels_is_replayed_without_a_refused_call(project, fake):
    cases = [{"input": f"batched {word}", "expected": "ok"} for word in ("hello", "thanks", "goodbye")]
    serve_in_batches(project, fake, cases)
    record(project, fake)
    edit(
        project,
        "main.py",
        "class Handler",
        "ThreadingHTTPServer.handle_error = lambda *_: os._exit(1)\nclass Handler",
    )
    result = project.run("--replay")
    assert (result.code, "one at a time" in result.text) == (0, True), result.text


@pytest.mark.parametrize("rules", [{"never": ["pay"]}, {"counts": {"pay": {"at_most": 1}}}])
def test_calls_that_lost_their_label_break_no_contract_in_another_case(project, fake, rules):
    async def answer(call):
        if "pay" not in call.text:
            return "ok"
        await asyncio.sleep(0.1)
        return Say("ok", [("pay", {})])

    fake.answer = answer
    serve_by_conversation(project, [])
    # The first reply comes when the calls of all the others have ended.
    edit(
        project,
        "main.py",
        "answers.get()",
        "answers.get(); time.sleep(0.5 if 'pay' in sent['text'] else 0.3)",
    )
    edit(project, "main.py", "import queue,", "import time, queue,")
    inputs = {"chat": ("labelled", "queued_hello"), "billing": ("queued_pay_one", "queued_pay_two")}
    suites = [
        {"name": name, "cases": [{"input": text, "expected": "ok"} for text in texts]}
        for name, texts in inputs.items()
    ]
    contract = {"name": "safe", "assertions": [{"tools": rules}]}
    contract |= {"applies_to": ["chat"]} if "never" in rules else {}
    agent = server("python main.py", body={"text": "{{input}}", "thread": "{{conversation_id}}"})
    project.config([], suites=suites, agent=agent, contracts=[contract])
    result = project.run("--runs", 1, **fake.env)
    assert (result.code, "one at a time" in result.text) == (0, True), result.text
