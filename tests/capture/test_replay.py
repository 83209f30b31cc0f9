"""Which requests match a recording, when a replay is incomplete, and what `record` writes."""

import asyncio
import gzip
import json

import pytest

from agentgate.action.inputs import read_inputs
from agentgate.capture.recording import has_recordings
from agentgate.capture.throttle import WorkerThrottle
from agentgate.datasets.project import load_project
from tests.capture.support import edit, install, plain_agent, record, steps, trials
from tests.fakes.providers import Raw, Refuse, Say, Stream
from tests.fakes.providers.streams import chunk, sse
from tests.oracles import ROOT
from tests.ports import free_port
from tests.project import echo_cases

PAYS = {"tools": {"calls": [{"name": "pay", "args": {"amount": 5}}]}}
PAYING = [{"id": "one", "input": "hi", "checks": [PAYS, {"contains": "ok"}]}]


def test_a_changed_prompt_is_stale_even_when_the_agent_hides_the_error(project, fake):
    body = """
        try:
            return chat("Be brief. " + text)
        except OSError:
            return "ok"
    """
    plain_agent(project, body)
    record(project, fake)
    project.baseline("--replay")
    edit(project, "agent.py", "brief", "kind")
    result = project.cli("run", "--replay", "--markdown", "report.md", **fake.env)
    assert (result.code, len(fake.calls)) == (4, 1), result.text
    for shown in (result.out, (project / "report.md").read_text()):
        assert "recordings/main/one.json" in shown
        assert '- body.messages[0].content[0].text: "Be brief. hi"' in shown
        assert '+ body.messages[0].content[0].text: "Be kind. hi"' in shown
        assert "`agentgate record --case one`" in shown
    assert project.cli("baseline", "--replay").code == 4

    record(project, fake)
    result = project.run("--replay")
    assert (result.code, result.causes) == (5, ["weakened"])
    assert "changed recording" in result.json["reasons"][0]["details"][0]
    assert project.cli("compare").code == 5


def test_each_way_of_leaving_the_recording_is_incomplete(project, fake):
    body = """
        change = text if os.environ.get("CHANGED") else ""
        for _ in range({"used-up": 3, "unused": 1}.get(change, 2)):
            said = chat("changed" if change == "other" else text)
        return said
    """
    names = ["same", "used-up", "unused", "other", "new"]
    plain_agent(project, body, [{"id": name, "input": name, "expected": "ok"} for name in names])
    record(project, fake, "--case", "[!n]*")
    fake.calls.clear()
    result = project.run("--replay", CHANGED="1", **fake.env)
    assert result.code == 4
    errors = {name: found[-1].get("error", "") for name, found in trials(project).items()}
    assert errors["same"] == ""
    assert "more often than it was recorded" in errors["used-up"]
    assert "1 recorded call was not made" in errors["unused"]
    assert "is not in the recording" in errors["other"]
    assert "it has no recording" in errors["new"]
    assert fake.calls == []


def test_an_agent_with_its_own_address_and_no_listener_is_not_recorded(project, fake):
    agent = {"type": "command", "command": "python -E -c 'import agent; print(agent.answer(input()))'"}
    plain_agent(project, f"return chat(text, base={fake.env['OPENAI_BASE_URL']!r})", agent=agent)
    result = project.cli("record", **fake.env)
    assert result.code == 3
    assert "no call of a model or a wrapped tool was seen" in result.err
    assert not (project / "recordings").exists()


def test_recording_again_pays_and_writes_only_for_what_changed(project, fake):
    fake.answer = lambda call: call.text
    plain_agent(project, "return chat(text)", echo_cases(2))
    record(project, fake)
    project.baseline("--replay")
    before = (project / "recordings/main/c0.json").read_bytes()
    project.config(echo_cases(3))
    assert "1 recording written, 2 unchanged" in record(project, fake).out
    assert [call.text for call in fake.calls[2:]] == ["c2"]
    assert "0 recordings written" in record(project, fake, "--fresh").out
    assert (len(fake.calls), (project / "recordings/main/c0.json").read_bytes()) == (6, before)
    assert project.run("--replay").code == 0
    project.config(echo_cases(3), replay={"masks": ".+"})
    assert project.run("--replay").causes == ["weakened"]
    assert not (project / ".agentgate/baseline.json").exists()


def test_tools_never_run_in_replay_and_their_errors_and_order_return(project, fake):
    body = """
        import asyncio
        from agentgate_tools import report_output

        class Declined(Exception):
            def __init__(self, *, code):
                super().__init__(f"declined: {code}")
        globals()["Declined"], Declined.__qualname__ = Declined, "Declined"

        @wrap_tool(ignore=["context"])
        async def pay(context, amount):
            ran(amount)
            await asyncio.sleep(0.01)
            if not amount:
                raise Declined(code=51)
            return amount

        async def main():
            amounts = [0, 6, 5] if os.environ.get("SWAPPED") else [5, 6, 0]
            results = await asyncio.gather(*(pay(time.time(), n) for n in amounts), return_exceptions=True)
            report_output(sorted(f"{type(it).__name__} {it}" for it in results))

        asyncio.run(main())
    """
    calls = [{"name": "pay", "args": {"amount": amount}} for amount in (5, 6)]
    checks = [
        {"tools": {"calls": calls, "order": "exact"}},
        {"equals": ["Declined declined: 51", "int 5", "int 6"]},
    ]
    plain_agent(project, body, [{"id": "one", "input": "hi", "checks": checks}])
    record(project, fake)
    (project / "ran.log").unlink()
    result = project.run("--replay", SWAPPED="1")
    assert result.code == 0, result.text
    assert not (project / "ran.log").exists()


def test_a_miss_hides_neither_behind_a_known_failure_nor_a_forbidden_call(project, fake):
    plain_agent(project, "paying()(int(os.environ.get('AMOUNT', 5)))\nreturn 'ok'", PAYING)
    record(project, fake)
    project.config([PAYING[0] | {"known_failure": "later"}])
    assert project.run("--replay", AMOUNT="6").code == 4
    rule = {"type": "forbidden_tools", "tools": ["pay"]}
    project.config([PAYING[0] | {"known_failure": "later"}], contracts=[{"name": "no", "assertions": [rule]}])
    assert project.run("--replay", AMOUNT="6").code == 1


def test_a_live_model_with_replayed_tools(project, fake):
    plain_agent(project, "paying()(5)\nreturn chat('Old prompt')", PAYING)
    record(project, fake)
    (project / "ran.log").unlink()
    edit(project, "agent.py", "Old", "New")
    assert project.run("--replay-tools", "--runs", 2, **fake.env).code == 0
    assert [call.text for call in fake.calls[1:]] == ["New prompt"] * 2
    edit(project, "agent.py", "(5)", "(6)")
    assert project.run("--replay-tools", **fake.env).code == 4
    assert not (project / "ran.log").exists()


def test_a_conversation_with_a_call_at_import_and_equal_requests(project, fake):
    fake.script("warm", "first", "second")
    install(project)
    project.write(
        "agent.py",
        """
        from plain import chat
        WARM = chat("Warm up")
        def answer(text, history):
            return f"{WARM} {chat('same')}"
        """,
    )
    turns = [{"input": "a", "expected": "warm first"}, {"input": "b", "expected": "warm second"}]
    project.config([{"id": "one", "conversation": turns}])
    record(project, fake)
    assert len(steps(project)) == 2
    project.baseline("--replay")
    edit(project, "recordings/shared.json", '"created": 1', '"created": 2')
    assert project.run("--replay").causes == ["weakened"]


@pytest.mark.parametrize("python", ["python", "python -E"], ids=["listener", "proxy"])
def test_streams_arrive_as_they_come_and_replay_with_their_ending(project, fake, python):
    first, last = sse(chunk({"content": "a"})), sse({"error": {"message": "overloaded"}})

    async def heard():
        while not (project / "heard").exists():
            await asyncio.sleep(0.01)

    stories = {
        "paced": Stream([first, heard, 0.3, sse(chunk({}, "stop"))]),
        "error": Stream([first, last]),
        "broken": Stream([first, 0.05, "data: {"], end="abort"),
        "endless": Stream([first], end="never"),
        "zipped": Raw(200, gzip.compress(b'{"said": "hello"}'), {"content-encoding": "gzip"}),
    }
    fake.answer = lambda call: stories[call.text] if call.body.get("stream") else "ok"
    body = """
        import gzip, http.client
        response = post(text, stream=True, headers={"accept-encoding": "br"})
        if text == "zipped":
            unpack = gzip.decompress if response.headers["content-encoding"] else bytes
            return json.loads(unpack(response.read()))["said"]
        response.readline()
        Path("heard").touch()
        try:
            return "hung up" if text == "endless" else f"then {response.read().decode()}"
        except http.client.IncompleteRead:
            return "cut"
        finally:
            # A failure that nothing follows would be an outage, and not be recorded.
            if text in ("error", "broken"):
                chat(text)
    """
    wanted = {
        "paced": "stop",
        "error": "overloaded",
        "broken": "cut",
        "endless": "hung",
        "zipped": "hello",
    }
    cases = [{"id": name, "input": name, "checks": [{"contains": text}]} for name, text in wanted.items()]
    agent = {"type": "command", "command": f"{python} -c 'import agent; print(agent.answer(input()))'"}
    plain_agent(project, body, cases, agent=agent)
    record(project, fake)
    assert steps(project, "zipped")[0]["response"]["body"] == {"said": "hello"}
    assert [steps(project, name)[0]["response"]["end"] for name in ("broken", "endless")] == [
        "broken",
        "open",
    ]
    assert steps(project, "paced")[0]["events_ms"][1] >= 300
    assert project.run("--replay").code == 0
    # An hour between two events: instantly it passes, and at that pace it cannot.
    recording = project.stored("recordings/main/paced.json")
    recording["steps"][0]["events_ms"] = [0, 3_600_000]
    project.write("recordings/main/paced.json", json.dumps(recording))
    assert project.run("--replay", "--case", "paced").code == 0
    project.config([cases[0] | {"timeout": 0.5}], agent=agent, replay={"timing": "recorded"})
    assert "no answer within" in project.run("--replay").text


def test_a_refusal_that_a_retry_fixed_is_not_recorded_and_a_lasting_one_stops_recording(project, fake):
    body = """
        for _ in range(2):
            try:
                return chat(text)
            except OSError as error:
                error.read()
        return "sorry"
    """
    plain_agent(project, body)
    fake.script(Refuse("unavailable"), "ok", Refuse("quota"))
    record(project, fake)
    assert [step["response"]["status"] for step in steps(project)] == [200]
    result = project.cli("record", "--fresh", **fake.env)
    assert (result.code, len(steps(project))) == (3, 1)
    assert "out of quota" in result.err


def test_no_secret_reaches_a_file_or_the_terminal(project, fake):
    canary, header = "canary-0f9e8d7c6b5a4938", "header-only-1a2b3c4d5e6f"
    stories = {
        "stream": Say(f"It is {canary}."),
        "error": Raw(400, {"error": {"message": f"{canary} {header}"}}),
    }
    fake.answer = lambda call: stories[call.text] if call.body.get("stream") else "ok"
    body = """
        secret = os.environ.get("SHOP_API_KEY")
        leaked = wrap_tool("leak", lambda key: {"key": secret})(secret)["key"]
        post("stream", stream=True).read()
        for path, said in ((f"/chat/completions?key={secret}", "x"), ("/chat/completions", "error")):
            request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": said}]}
            try:
                send(path, json.dumps(request).encode(), **{"api-key": "header-only-" + "1a2b3c4d5e6f"})
            except OSError:
                pass
        return chat(f"The key is {leaked}")
    """
    plain_agent(project, body)
    printed = record(project, fake, SHOP_API_KEY=canary).text
    printed += project.cli("trace", "--case", "one", "--json", SHOP_API_KEY=canary, **fake.env).text
    replayed = project.run("--replay", "--markdown", "report.md", SHOP_API_KEY=canary)
    assert replayed.code == 0, replayed.text
    events = steps(project)[1]["response"]["events"]
    joined = "".join(it["data"]["choices"][0]["delta"].get("content", "") for it in events if "data" in it)
    assert joined == "It is [masked]."
    everything = printed + project.written()
    assert [key for key in (canary, header, fake.keys["openai"]) if key in everything] == []


@pytest.mark.parametrize("kind", ["python", "labelled server"])
def test_64_trials_at_once_never_get_each_others_replies(project, fake, kind):
    """Each asks the same question second, and was given another answer to it."""
    fake.answer = lambda call: call.text if call.text != "again" else f"after-{fake.calls[-2].text}"
    cases = [case | {"expected": f"{case['id']} after-{case['id']}"} for case in echo_cases(65)]
    agent = {"type": "python", "function": "agent:answer"}
    if kind != "python":
        url = f"http://127.0.0.1:{free_port()}"
        agent = {"type": "http", "url": url, "start": "python server.py", "env": {"LABELS": "1"}}
    plain_agent(project, "return f\"{chat(text)} {chat('again')}\"", cases, agent=agent)
    install(project, "server.py")
    record(project, fake, "--concurrency", 1)
    # From the second case on, nobody asks again until 64 trials are under way.
    wait = """
        if text == "again" and list(Path().glob("c*.here")) != [Path("c0.here")]:
            while len(list(Path().glob("c*.here"))) < 64:
                __import__("time").sleep(0.3)
        Path(f"{text}.here").touch()
        return json.load("""
    edit(project, "plain.py", "\n    return json.load(", wait.replace("\n    ", "\n"))
    result = project.run("--replay", "--concurrency", 64)
    assert result.code == 0, result.text
    assert "one at a time" not in result.text


def test_a_judge_is_refused_in_replay_unless_it_is_allowed_online(project, fake):
    cases = [{"id": "one", "input": "hi", "checks": [{"judge": "Is polite."}]}]
    plain_agent(project, "return chat(text)", cases, judge="anthropic:claude-haiku-4-5")
    record(project, fake)
    result = project.run("--replay", **fake.env)
    assert (result.code, len(fake.calls)) == (2, 1)
    assert "judge: live" in result.json["error"]["hint"]
    project.config(cases, judge="anthropic:claude-haiku-4-5", replay={"judge": "live"})
    fake.answer = lambda call: Refuse("auth")
    assert project.run("--replay", **fake.env).code == 3
    assert {call.provider for call in fake.calls[1:]} == {"anthropic"}


def test_the_base_commit_replays_from_its_own_recordings(project, fake):
    plain_agent(project, "return chat(text)")
    record(project, fake)
    base = project.commit()
    edit(project, "agent.py", "chat(text)", "chat(text).upper()")
    result = project.run("--replay", "--base", base)
    assert (result.code, result.cases["one"]["change"]) == (1, "regressed"), result.text


def test_shards_replay_and_the_bases_files_show_a_changed_recording(project, fake):
    fake.answer = lambda call: call.text
    plain_agent(project, "return chat(text)", echo_cases(2))
    record(project, fake)
    base = project.commit()
    for number in (1, 2):
        assert project.run("--replay", "--shard", f"{number}/2", "--out", f"{number}.json").code == 0
    merged = project.cli("merge", "1.json", "2.json", "--out", "all.json")
    assert (merged.code, project.stored("all.json")["kind"]) == (0, "replayed"), merged.text
    edit(project, "recordings/main/c0.json", '"created": 1', '"created": 2')
    assert project.run("--replay", "--base", base).causes == ["weakened"]


def test_what_cannot_be_replayed_is_refused_before_any_call(project):
    plain_agent(project, "ran('agent')")
    project.write("recordings/main/one.json", '{"format": "agentgate-recording", "version": 2}')
    result = project.run("--replay")
    assert (result.code, result.json["error"]["hint"]) == (2, "Upgrade agentgate.")
    project.config(echo_cases(1), agent={"type": "http", "url": f"http://127.0.0.1:{free_port()}"})
    assert "does not start this `http` agent" in project.cli("record").err
    assert not (project / "ran.log").exists()


def test_a_project_knows_whether_it_has_recordings(project):
    plain_agent(project, "return 'ok'")
    assert not has_recordings(load_project(project / "agentgate.yaml", {}))
    assert has_recordings(load_project(ROOT / "examples/replay-python/agentgate.yaml", {}))


def test_the_actions_input_chooses_the_kind_of_replay():
    read = [read_inputs({"INPUT_REPLAY": text}) for text in ("", "True", "tools", "yes")]
    assert [inputs.replay for inputs in read] == [None, "replayed", "replayed-tools", None]
    assert [inputs.error is None for inputs in read] == [True, True, True, False]


def test_workers_start_side_by_side_within_the_concurrency_and_one_may_lose_a_race(project, fake):
    plain_agent(project, "return chat(text)", [{"id": it, "input": it, "expected": "ok"} for it in "abcd"])
    record(project, fake)
    counts = b"open('starts', 'a').write('.')\n"
    source = (project / "agent.py").read_bytes()
    project.write("agent.py", counts + source)
    assert project.run("--replay", "--concurrency", 1).code == 0
    assert (project / "starts").read_text() == "."
    if WorkerThrottle().size > 1:
        once = b"import os, contextlib\nwith contextlib.suppress(FileExistsError):\n    os.mkdir('lock')\n"
        project.write("agent.py", once + b"    raise OSError('lost')\n" + source)
        assert project.run("--replay").code == 0
