"""Tapes of real agents of every type: what is played, what diverges, and what is never taped."""

import asyncio
import json
from dataclasses import replace

import pytest

from agentgate.agents.base import Crash, Outage
from agentgate.capture.tape_replies import holds_secret
from agentgate.llm.tapes.encoding import encode_tape
from agentgate.llm.tapes.taping import TapePlayer
from agentgate.records.tape import DivergenceKind, Doubt, NotReusable, PartKind, PartName
from agentgate.redact import Redactor
from tests.capture.support import edit, install_curl_agent
from tests.fakes.providers import Raw, Refuse, Stream
from tests.oracles import need_tool
from tests.ports import free_port
from tests.tapes.attempts import DIVERGES, HAS_NO_TAPE, PLAYS, build_model
from tests.tapes.support import LOOPBACK, install_agents, list_cases, start_agent

CHANGES = {"type": "python", "function": "changes:answer"}


def start_changes(project, fake, *cases, **config):
    install_agents(project)
    fake.answer = build_model(fake)
    project.config(list_cases(*cases), agent=CHANGES, **config)
    return start_agent(project, fake.env | fake.cloud_env)


def test_each_change_to_a_request_is_named_and_nothing_is_sent(project, fake):
    diverging = DIVERGES | {"made-up-key": "the way the key is given changed"}
    with start_changes(project, fake, *PLAYS, *diverging, "crash") as agent:
        tapes = {case: agent.make(case) for case in (*PLAYS, *diverging, "crash")}
        sent = len(fake.calls)
        outputs = {case: agent.play(case, tapes[case]).reply.output for case in PLAYS}
        project.write("changed", "")
        assert {case: agent.play(case, tapes[case]).reply.output for case in PLAYS} == outputs
        assert {case: str(agent.play(case, tapes[case]).describe()) for case in diverging} == diverging
        assert isinstance(agent.play("crash", tapes["crash"]), Crash)
    assert len(fake.calls) == sent
    stored = b"".join(map(encode_tape, tapes.values())).decode()
    for text in ("careful assistant", "Looks an order up", "Use a tool", "total\\", fake.keys["openai"]):
        assert text not in stored


def test_a_played_trial_runs_its_tools_and_has_the_timeline_tokens_and_time_of_the_live_one(project, fake):
    fake.delay = 0.2
    with start_changes(project, fake, "unchanged") as agent:
        tape = agent.make("unchanged")
        played = agent.play("unchanged", tape)
        paced = agent.play("unchanged", tape, paced=True)
    assert (project / "ran.log").read_text().split() == ["get_order"] * 3
    assert [(call.name, call.result) for call in played.reply.tool_calls] == [("get_order", {"total": 25})]
    assert played.usage.input_tokens == 200
    assert min(played.usage.latency_ms, paced.usage.latency_ms, tape.waited_ms) >= 395


def test_what_depends_on_something_unseen_has_no_tape(project, fake):
    with start_changes(project, fake, *HAS_NO_TAPE) as agent:
        assert {case: agent.make(case).doubt for case in HAS_NO_TAPE} == HAS_NO_TAPE
        assert [call.status for call in fake.calls] == [200] * (len(HAS_NO_TAPE) - 1)


@pytest.mark.parametrize("case", ["unseen", "unseen-in-tool", "child-in-tool"])
def test_traffic_that_cannot_be_read_leaves_no_tape(project, fake, case):
    need_tool("perl")
    with start_changes(project, fake, case) as agent:
        assert agent.make(case).doubt is Doubt.UNREAD_TRAFFIC


def test_an_unreadable_connection_that_a_change_adds_is_refused(project, fake):
    with start_changes(project, fake, "becomes-unseen") as agent:
        tape = agent.make("becomes-unseen")
        project.write("changed", "")
        assert agent.play("becomes-unseen", tape).reason.doubt is Doubt.UNREAD_TRAFFIC
    assert not (project / "ran.log").exists()


def test_a_model_call_at_the_start_leaves_no_tape(project, fake):
    install_agents(project)
    project.write("agent.py", "from changes import *\nask('Write my instructions.')\n")
    project.config(list_cases("seed"))
    with start_agent(project, fake.env) as agent:
        assert agent.make("seed") == NotReusable(Doubt.OUTSIDE_TRIAL)


def test_a_process_that_was_refused_a_call_serves_no_live_trial(project, fake):
    with start_changes(project, fake, "apology") as agent:
        tape = agent.make("apology")
        project.write("changed", "")
        assert agent.play("apology", tape).kind is DivergenceKind.CHANGED
        assert agent.run_live("apology").reply.output == "done 1"


def test_clocks_and_ids_are_named_and_masks_cover_them_but_never_the_model(project, fake):
    masked = replace(LOOPBACK, masks=(r"\d{19}", "id-[0-9a-f]{32}", r"\d{4}-\d\d-\d\d"))
    varying = {"clock": PartName(PartKind.SYSTEM), "random-id": PartName(PartKind.RESULT, "get_order")}
    with start_changes(project, fake, *varying, "model", "seed") as agent:
        for case, part in varying.items():
            tape = agent.make(case)
            assert agent.play(case, tape).find_unstable_parts(agent.play(case, tape)) == {part}
            assert agent.play(case, tape, masked).reason.doubt is Doubt.MASKS
            assert "done" in agent.play(case, agent.make(case, masked), masked).reply.output
        model, seed = agent.make("model", masked), agent.make("seed")
        project.write("changed", "")
        assert str(agent.play("model", model, masked).describe()) == "the model changed"
        assert not agent.play("seed", seed).find_unstable_parts(agent.play("seed", seed))
        assert agent.play("seed", seed, replace(LOOPBACK, hosts=())).reason.doubt is Doubt.UNLISTED_HOST


def test_a_retry_is_left_out_and_any_other_failure_leaves_no_tape(project, fake):
    with start_changes(project, fake, "retry-loop", "apology") as agent:
        fake.script(Refuse("unavailable"), Refuse("rate_limited"), "done")
        tape = agent.make("retry-loop")
        assert (len(tape.turns[0]), agent.play("retry-loop", tape).reply.output) == (1, "done")
        fake.script(Refuse("bad_request", "Too long: hi"))
        assert agent.make("apology").doubt is Doubt.FAILED_CALL
        fake.script(Refuse("unavailable"))
        assert agent.make("apology").doubt is Doubt.UNFINISHED


def test_a_timeout_that_the_model_would_not_meet_goes_live(project, fake):
    with start_changes(project, fake, "seed") as agent:
        tape = agent.make("seed")
        slow = replace(tape, turns=((replace(tape.turns[0][0], waited_ms=3_600_000),),))
        assert agent.play("seed", slow).reason.doubt is Doubt.TOO_SLOW


def test_without_its_key_a_command_plays_a_conversation_and_sends_nothing_live(project, fake):
    install_agents(project)
    fake.answer = build_model(fake)
    source = """
        import os, sys
        from changes import ask, pick
        assert os.environ["OPENAI_API_KEY"] and "ANTHROPIC_API_KEY" not in os.environ
        text = sys.stdin.read()
        print(ask(os.environ["AGENTGATE_HISTORY"] + pick(text, text.replace("second", "other"))))
    """
    project.write("chat.py", source)
    turns = [{"input": "first"}, {"input": "second", "expected": "done 1"}]
    project.config(
        [{"id": "talk", "conversation": turns}], agent={"type": "command", "command": "python chat.py"}
    )
    address = {"OPENAI_BASE_URL": fake.env["OPENAI_BASE_URL"]}
    with start_agent(project, address | {"OPENAI_API_KEY": fake.keys["openai"]}) as agent:
        tape = agent.make("talk")
    assert tape.key_variables == ("OPENAI_API_KEY",)
    with start_agent(project, address | {"OPENAI_API_KEY": ""}, tape.key_variables) as agent:
        assert agent.play("talk", tape).reply.output == "done 1"
        outage = agent.run_live("talk")
        assert isinstance(outage, Outage) and "no key is set in OPENAI_API_KEY" in str(outage)
        project.write("changed", "")
        assert agent.play("talk", tape).turn == 2
    assert len(fake.calls) == 2


def test_a_server_plays_side_by_side_and_is_started_again_if_a_refusal_ends_it(project, fake):
    need_tool("node")
    install_agents(project)
    fake.answer = lambda call: f"done {call.text}"
    server = {"type": "http", "url": f"http://127.0.0.1:{free_port()}", "start": "exec node chat_server.mjs"}
    project.config(list_cases(*"abcd", "edited"), agent=server)

    async def play_together(agent, tapes):
        plays = (agent.run_trial(case, TapePlayer(tapes[case], LOOPBACK)) for case in "abcd")
        return [response.reply.output for response in await asyncio.gather(*plays)]

    with start_agent(project, fake.env) as agent:
        tapes = {case: agent.make(case) for case in (*"abcd", "edited")}
        project.write("changed", "")
        assert str(agent.play("edited", tapes["edited"]).describe()) == "a user message changed"
        assert agent.wait(play_together(agent, tapes)) == [f"done {case}" for case in "abcd"]
        assert len(fake.calls) == 5
        assert agent.run_live("edited").reply.output == "done another question"
    assert (project / "starts.log").read_text().count("started") == 2


@pytest.mark.parametrize("queued", ["", "yes"])
def test_a_server_that_keeps_retrying_a_refused_call_never_gets_it_out(project, fake, queued):
    install_agents(project)
    fake.answer = build_model(fake)
    server = {"type": "http", "url": f"http://127.0.0.1:{free_port()}", "start": "python chat_server.py"}
    project.config(list_cases("retry-loop", "unchanged"), agent=server | {"env": {"QUEUED": queued}})
    with start_agent(project, fake.env) as agent:
        tapes = {case: agent.make(case) for case in ("retry-loop", "unchanged")}
        project.write("changed", "")
        assert agent.play("retry-loop", tapes["retry-loop"]).kind is DivergenceKind.CHANGED
        agent.wait(asyncio.sleep(0.3))
        assert agent.play("unchanged", tapes["unchanged"]).reply.output == "done 1"
        assert agent.run_live("unchanged").reply.output == "done 2"
    assert "ho" not in [call.text for call in fake.calls]
    assert (project / "ran.log").read_text().count("started") == 2


def test_a_command_in_another_language_is_taped_through_the_proxy(project, fake):
    install_curl_agent(project)
    project.config(list_cases("one"), agent={"type": "command", "command": "sh ask.sh"})
    with start_agent(project, fake.env) as agent:
        tape = agent.make("one")
        assert '"ok"' in agent.play("one", tape).reply.output
        edit(project, "request.json", '"pay"', '"refund"')
        assert str(agent.play("one", tape).describe()) == "the tool `pay` changed"
    assert len(fake.calls) == 1


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
def test_a_prompt_agent_plays_without_a_key_and_diverges_on_any_setting(project, fake, provider):
    fake.answer = build_model(fake)
    project.write("prompt.md", "Be brief.")
    settings = {"type": "prompt", "model": f"{provider}:small", "prompt": "prompt.md"}
    project.config(list_cases("one"), agent=settings)
    with start_agent(project, fake.env) as agent:
        tape = agent.make("one")
    keyless = {name: value for name, value in fake.env.items() if not name.endswith("_KEY")}

    def play(**changes):
        project.config(list_cases("one"), agent=settings | changes)
        with start_agent(project, keyless, tape.key_variables) as agent:
            assert isinstance(agent.run_live("one"), Outage)
            return agent.play("one", tape)

    assert (play().reply.output, play().usage.input_tokens) == ("done 0", 100)
    assert str(play(model=f"{provider}:large").describe()) == "the model changed"
    assert any("temperature" in part.name.name for part in play(sampling={"temperature": 1}).changed)
    assert PartName(PartKind.TOOL, "pay") in [part.name for part in play(tools=[{"name": "pay"}]).changed]
    assert play(sampling={"extra": {"mcp_servers": [{"url": "a"}]}}).reason.doubt is Doubt.HIDDEN_STATE
    project.write("prompt.md", "Be rude.")
    assert str(play().describe()) == "the system prompt changed"
    assert len(fake.calls) == 1 and b"Be brief" not in encode_tape(tape)


def _format_events(*events):
    return Stream([f"data: {json.dumps(event)}\n\n" for event in events])


def test_what_a_response_repeats_of_its_request_is_not_kept_and_is_played(project, fake):
    install_agents(project)
    source = """
        from changes import *
        def answer(text):
            body = {"model": "gpt-4o-mini", "input": text, "stream": text == "streamed"}
            tool = {"type": "function", "name": "pay", "description": "Moves money."}
            body |= {"instructions": "Our house rules.", "tools": [tool]}
            return "done " + send("/responses", json.dumps(body).encode()).read().decode()
    """
    project.write("agent.py", source)
    project.config(list_cases("whole", "streamed"))

    def echo(call):
        message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]}
        response = {"id": "resp_1", "status": "completed", "output": [message]}
        response |= {name: call.body[name] for name in ("instructions", "tools")}
        events = ({"type": f"response.{name}", "response": response} for name in ("created", "completed"))
        return _format_events(*events) if call.body["stream"] else Raw(200, response)

    fake.answer = echo
    with start_agent(project, fake.env) as agent:
        for case in ("whole", "streamed"):
            tape = agent.make(case)
            assert b"house rules" not in encode_tape(tape) and b"Moves money" not in encode_tape(tape)
            assert agent.play(case, tape).reply.output == agent.run_live(case).reply.output


def test_a_secret_that_a_stream_splits_is_found_then_or_later(project, fake):
    install_agents(project)
    project.write(
        "agent.py", "from plain import *\nanswer = lambda text: post(text, stream=True).read().decode()\n"
    )
    project.config(list_cases("one"))

    def stream(secret):
        deltas = [
            {"delta": {"content": secret[:2]}},
            {"delta": {"content": secret[2:]}, "finish_reason": "stop"},
        ]
        return _format_events(*({"choices": [{"index": 0} | delta]} for delta in deltas))

    with start_agent(project, fake.env) as agent:
        fake.script(stream(fake.keys["openai"]), stream("learned-only-later"))
        assert agent.make("one").doubt is Doubt.SECRET_IN_REPLY
        tape = agent.make("one")
    assert (holds_secret(tape, Redactor()), holds_secret(tape, Redactor(["learned-only-later"]))) == (
        False,
        True,
    )
