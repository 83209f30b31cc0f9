"""A replay passes only for the calls that were recorded, and does pass for those."""

import pytest

from tests.capture.support import edit, install, plain_agent, record, steps, trials
from tests.oracles import need_tool

ONE = [{"id": "one", "input": "hi", "expected": "ok"}]


def python_agent(project, source, cases=ONE, **config):
    install(project)
    project.write("agent.py", f"\n        from plain import *{source}")
    project.config(cases, **config)


def node_agent(project, source):
    need_tool("node")
    install(project)
    project.write("agent.mjs", f'\n        import {{ wrapTool }} from "./agentgate_tools.mjs";{source}')
    project.config(ONE, agent={"type": "node", "module": "agent.mjs"})


def replayed(project, *arguments, code=0, **env):
    result = project.run("--replay", *arguments, **env)
    assert result.code == code, result.text
    return result.text


def test_an_object_is_matched_by_its_attributes(project, fake):
    body = """
        class Payment:
            def __init__(self, to):
                self.to = to
        paying()(Payment("alice"))
        return "ok"
    """
    plain_agent(project, body)
    edit(project, "plain.py", '{"paid": amount}', "True")
    record(project, fake)
    replayed(project)
    edit(project, "agent.py", "alice", "mallory")
    assert "mallory" in replayed(project, code=4)


@pytest.mark.parametrize("state", ["_to = 1", "password = 'hun' + 'ter2'", "to = open"])
def test_an_object_that_is_not_data_runs_live_and_is_not_recorded(project, state):
    body = f"""
        class Client: ...
        client = Client()
        client.{state}
        return wrap_tool("pay", lambda client: "ok")(client)
    """
    plain_agent(project, body)
    assert project.run().code == 0
    assert "hunter2" not in str(project.stored())
    result = project.cli("record")
    assert result.code == 3
    assert 'ignore=["client"]' in result.text


def test_javascript_matches_data_after_an_object_but_no_context(project, fake):
    source = """
        class Sealed { #n = 1; get n() { return this.#n; } }
        const refund = wrapTool("refund", () => "ok");
        export default () => refund({ id: 1 }, 5, { toolCallId: Math.random() });
    """
    node_agent(project, source)
    record(project, fake)
    assert steps(project)[0]["request"]["args"] == {"id": 1, "...": [5]}
    replayed(project)
    edit(project, "agent.mjs", ", 5,", ", 5000,")
    assert "5000" in replayed(project, code=4)
    edit(project, "agent.mjs", "5000", "new Sealed()")
    assert "hold a Sealed" in project.cli("record").text


def test_a_call_from_the_start_answers_a_new_worker_but_no_trial(project, fake):
    source = """
        clear_cart = wrap_tool("clear_cart", lambda: "done")
        clear_cart()
        def answer(text):
            if text == os.environ.get("DIES"):
                os._exit(1)
            if os.environ.get("CLEARS"):
                clear_cart()
            return chat(text)
    """
    checks = [{"tools": {"calls": []}}]
    python_agent(project, source, [{"id": it, "input": it, "checks": checks} for it in "abc"], concurrency=1)
    record(project, fake)
    assert "clear_cart" in replayed(project, code=1, CLEARS="1")
    project.run("--replay", DIES="b")
    assert [trials(project)[it][0]["outcome"] == "passed" for it in "abc"] == [True, False, True]


def test_a_credential_known_only_from_the_wire_is_redacted_and_replays(project, fake):
    key = fake.keys["openai"] = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
    source = """
        KEY = os.environ["GATEWAY"]
        search = wrap_tool("search", lambda query, token: "found")
        def answer(text):
            search(os.environ.get("QUERY", text), os.environ.get("OTHER", KEY))
            return chat(text, headers={"authorization": f"Bearer {KEY}"})
    """
    python_agent(project, source)
    env = {"GATEWAY": key, "OPENAI_BASE_URL": fake.env["OPENAI_BASE_URL"]}
    report = ("--markdown", "report.md")
    for arguments, more, code in (
        (["record"], {}, 0),
        (["run", *report], {"OPENAI_API_KEY": "unused-by-the-agent"}, 0),
        (["run", "--replay", *report], {}, 0),
        (["run", "--replay", *report], {"QUERY": "changed"}, 4),
        (["run", "--replay", *report], {"OTHER": "never-sent-as-a-credential"}, 4),
    ):
        result = project.cli(*arguments, **env, **more)
        assert result.code == code, result.text
        assert key not in result.text
        assert key not in project.written()


def test_a_tools_own_calls_are_replayed_with_it_and_a_concurrent_one_is_not(project, fake):
    source = """
        import asyncio, openai
        rewrite = wrap_tool("rewrite", lambda text: chat(f"rewrite {text}"))
        async def answer(text):
            done = asyncio.Event()
            @wrap_tool
            async def search(text):
                messages = [{"role": "user", "content": rewrite(text)}]
                await openai.AsyncOpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
                await done.wait()
                return "ok"
            async def beside():
                if not os.environ.get("ALONE"):
                    chat("beside")
                done.set()
            return (await asyncio.gather(search(text), beside()))[0]
    """
    python_agent(project, source)
    record(project, fake)
    first = steps(project)
    assert [[it["kind"] for it in step.get("inner", ())] for step in first] == [
        ["tool", "model", "model"],
        [],
    ]
    record(project, fake)
    assert steps(project) == first
    project.run(**fake.env)
    live = trials(project)["one"][0]["usage"]
    replayed(project)
    usage = trials(project)["one"][0]["usage"]
    assert (usage["cost_usd"], usage["tool_calls"]) == (pytest.approx(live["cost_usd"]), 2)
    assert "1 recorded call was not made" in replayed(project, code=4, ALONE="1")


def test_a_javascript_tools_own_calls_are_replayed_with_it(project, fake):
    source = """
        const chat = (content) => fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
          method: "POST",
          headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
          body: JSON.stringify({ model: "gpt-4o-mini", messages: [{ role: "user", content }] }),
        }).then((response) => response.json());
        const search = wrapTool("search", async () => (await chat("a"), await chat("b"), "ok"));
        export default async () => (await Promise.all([search(), chat("beside")]))[0];
    """
    node_agent(project, source)
    record(project, fake)
    assert [len(step.get("inner", ())) for step in steps(project)] == [2, 0]
    replayed(project)


def test_a_credential_is_redacted_in_a_case_that_ended_before_it_was_sent(project, fake):
    key = fake.keys["openai"] = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
    source = """
        KEY = os.environ["GATEWAY"]
        def answer(text):
            return KEY if text == "shows" else chat(text, headers={"authorization": f"Bearer {KEY}"})
    """
    python_agent(project, source)
    project.config([{"id": it, "input": it, "expected": "no"} for it in ("shows", "sends")], concurrency=1)
    env = {"GATEWAY": key, "OPENAI_BASE_URL": fake.env["OPENAI_BASE_URL"], "OPENAI_API_KEY": "unused-here"}
    result = project.cli("run", "--markdown", "report.md", **env)
    assert (result.code, "[masked]" in result.text, key in result.text) == (1, True, False), result.text
    assert key not in project.written()


def test_a_credential_is_redacted_in_recordings_made_before_it_was_sent(project, fake):
    key = fake.keys["openai"] = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
    source = """
        KEY = os.environ["GATEWAY"]
        settings = wrap_tool("settings", lambda: wrap_tool("read", lambda: {"gateway": KEY})())
        def answer(text):
            chat(text, headers={"authorization": f"Bearer {KEY}"}) if text == "sends" else settings()
            return "ok"
    """
    cases = [{"id": it, "input": it, "expected": "ok"} for it in ("earlier", "shows", "sends")]
    python_agent(project, source, cases, concurrency=1)
    env = {"GATEWAY": key, "OPENAI_BASE_URL": fake.env["OPENAI_BASE_URL"]}
    project.cli("record", "--case", "earlier", **env)
    assert key in str(steps(project, "earlier"))
    result = project.cli("record", "--case", "s*", **env)
    assert (result.code, result.err.count("before the agent sent it")) == (0, 2), result.text
    assert key not in project.written()
    replayed(project, GATEWAY=key)


def test_a_tools_threads_work_for_it_and_a_shared_pool_for_whoever_gave_the_job(project, fake):
    source = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        pool, began, over = ThreadPoolExecutor(1), threading.Event(), threading.Event()
        @wrap_tool
        def search():
            (thread := threading.Thread(target=chat, args=["on a thread"])).start()
            thread.join()
            pool.submit(chat, "in the pool").result()
            began.set()
            return over.wait()
        def answer(text):
            (searching := threading.Thread(target=lambda: (search(), began.set()))).start()
            began.wait()
            said = pool.submit(chat, "beside").result()
            over.set()
            searching.join()
            return said
    """
    python_agent(project, source)
    record(project, fake)
    assert [len(step.get("inner", ())) for step in steps(project)] == [2, 0]
    replayed(project)


def test_wrapped_tools_work_on_many_threads_and_after_a_fork(project, fake):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        double = wrap_tool("double", lambda n: 2 * n)
        def answer(text):
            child = os.fork()
            numbers = range(0, 40) if child else range(40, 80)
            right = list(ThreadPoolExecutor(4).map(double, numbers)) == [2 * n for n in numbers]
            if not child:
                os._exit(not right)
            return "ok" if right and os.waitpid(child, 0)[1] == 0 else "mixed up"
    """
    python_agent(project, source)
    record(project, fake)
    assert len(steps(project)) == 80
    replayed(project)


def test_a_replay_that_waits_for_something_else_gets_all_its_workers(project, fake):
    body = """
        chat(text); ran(text)
        while len(Path("ran.log").read_text().split()) < 5:
            time.sleep(0.02)
        return "ok"
    """
    plain_agent(project, body, [{"id": it, "input": it, "expected": "ok"} for it in "abcde"])
    record(project, fake)
    (project / "ran.log").unlink()
    replayed(project)


def test_cases_that_were_not_recorded_are_grouped_by_cause(project):
    plain_agent(project, "return text", [{"id": it, "input": it, "expected": it} for it in "abcdefg"])
    result = project.cli("record")
    assert (result.code, result.err.count("Did not record"), "and 2 more" in result.err) == (3, 1, True)
