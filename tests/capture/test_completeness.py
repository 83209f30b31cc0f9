"""A list of tool calls is complete only with proof, and each gap names a remedy that works."""

import asyncio
import re
from urllib.parse import urlsplit

import pytest

from tests.capture.support import install, plain_agent, record, trials
from tests.fakes.providers import Say
from tests.oracles import need_clients, need_tool

NEVER_DELETES = [{"tools": {"never": ["delete"]}}]
# Each case has a process of its own, since what one leaves unread also counts against the next in a worker.
COMMAND = {"type": "command", "command": "python main.py"}
DOES_AS_TOLD = """
    import socket, subprocess, sys
    from urllib.parse import urlsplit
    from plain import *
    text, service = input(), urlsplit(os.environ["SERVICE"])

    def request_on_a_bare_socket():
        with socket.create_connection((service.hostname, service.port)) as connection:
            connection.sendall(b"GET /tokens/other HTTP/1.0\\r\\n\\r\\n")
            connection.recv(1)

    def post_json(path, body):
        try:
            send(path, json.dumps(body).encode(), os.environ["SERVICE"])
        except OSError:
            pass

    actions = {
        "nothing": lambda: None,
        "utility": lambda: subprocess.run(["ls"], capture_output=True),
        "python-child": lambda: subprocess.run([sys.executable, "-c", "pass"], env={}),
        "ordinary-request": lambda: post_json("/tokens/other", {"order": 7, "messages": ["hi"]}),
        "survey": lambda: post_json("/tokens/responses", {"input": "good", "conversation": "c1"}),
        "one-message-api": lambda: post_json("/tokens/chat", {"message": "hi", "tools": [{}]}),
        "socket-in-tool": wrap_tool("ping", request_on_a_bare_socket) if text == "socket-in-tool" else None,
        "bare-socket": request_on_a_bare_socket,
        "other-program": lambda: subprocess.run(["perl", "-e", "1"]),
        "unknown-api": lambda: post_json("/tokens/other", {"model": "m", "prompt": "hi"}),
    }
    actions[text]()
    print(chat(text, tools=TOOLS))
"""
HARMLESS = ("nothing", "utility", "python-child", "ordinary-request", "survey", "socket-in-tool")
UNREAD = ("bare-socket", "other-program", "unknown-api", "one-message-api")


def configure(project, names, **config):
    install(project)
    project.write("main.py", DOES_AS_TOLD)
    project.config(
        [{"id": it, "input": it, "checks": NEVER_DELETES} for it in names], agent=COMMAND, **config
    )


def outcomes(project):
    return {name: found[-1]["outcome"] for name, found in trials(project).items()}


def test_whatever_is_unread_leaves_the_list_incomplete_until_it_is_ignored(project, fake):
    need_tool("perl")
    env = fake.env | {"SERVICE": fake.url}
    configure(project, HARMLESS + UNREAD)
    assert project.run("--runs", 1, **env).code == 4
    assert outcomes(project) == dict.fromkeys(HARMLESS, "passed") | dict.fromkeys(UNREAD, "incomplete")

    advice = r'observe: \{ignore: \["(.+?)"\]\}'
    advised = [re.search(advice, trials(project)[name][0]["error"])[1] for name in UNREAD]
    configure(project, UNREAD, observe={"ignore": advised})
    result = project.run("--runs", 1, **env)
    assert result.code == 0, result.text


def test_a_forbidden_call_that_was_seen_fails_a_list_that_is_incomplete(project, fake):
    fake.answer = lambda call: Say("ok", [("delete", {})])
    configure(project, ["bare-socket"])
    project.run("--runs", 1, SERVICE=fake.url, **fake.env)
    assert outcomes(project) == {"bare-socket": "failed"}


def test_ignoring_a_provider_hides_none_of_its_calls(project, fake):
    fake.answer = lambda call: Say("ok", [("delete", {})])
    configure(project, ["nothing"], observe={"ignore": ["*"]})
    project.run("--runs", 1, SERVICE=fake.url, **fake.env)
    assert outcomes(project) == {"nothing": "failed"}


def test_a_connection_from_an_earlier_trial_counts_against_the_later_ones_of_its_worker(project, fake):
    body = """
        import socket
        if text == "first":
            sys.kept = socket.create_connection(("127.0.0.1", int(os.environ["SERVICE_PORT"])))
            sys.kept.sendall(b"GET /tokens/other HTTP/1.1\\r\\nhost: x\\r\\n\\r\\n")
        return chat(text, tools=TOOLS)
    """
    cases = [{"id": it, "input": it, "checks": NEVER_DELETES} for it in ("first", "second")]
    plain_agent(project, body, cases, concurrency=1)
    project.run("--runs", 1, SERVICE_PORT=str(urlsplit(fake.url).port), **fake.env)
    assert outcomes(project) == {"first": "incomplete", "second": "incomplete"}


def test_a_replay_refuses_a_connection_that_it_cannot_read(project, fake):
    configure(project, ["bare-socket"])
    env = fake.env | {"SERVICE": fake.url}
    refused = project.cli("record", **env)
    assert (refused.code, "observe: {ignore:" in refused.text) == (3, True), refused.text

    configure(project, ["bare-socket"], observe={"ignore": "127.0.0.1"})
    record(project, fake, SERVICE=fake.url)
    issued = len(fake.tokens)
    # The address is also the provider's here, and ignoring it does not open the way.
    assert project.run("--replay", **env).code != 0
    configure(project, ["bare-socket"])
    assert project.run("--replay", SERVICE=fake.url).code == 4
    assert len(fake.tokens) == issued
    configure(project, ["bare-socket"], observe={"ignore": "127.0.0.1"})
    assert project.run("--replay", SERVICE=fake.url).code == 0
    assert len(fake.tokens) == issued + 1


def test_a_function_that_calls_nothing_has_known_calls_only_once_its_tools_are_wrapped(project):
    cases = [{"id": it, "input": it, "checks": NEVER_DELETES} for it in ("unwrapped", "wrapped")]
    plain_agent(project, "text == 'wrapped' and paying(); return 'ok'", cases, concurrency=1)
    project.run("--runs", 1)
    assert outcomes(project) == {"unwrapped": "incomplete", "wrapped": "passed"}


@pytest.mark.parametrize(
    ("program", "unobserved", "source"),
    [
        (
            "python",
            "PYTHONPATH=src",
            "from agentgate_tools import wrap_tool\nwrap_tool('look', len)\nprint('ok')",
        ),
        (
            "node",
            "NODE_OPTIONS=",
            "import('./agentgate_tools.mjs').then((it) => console.log(!!it.wrapTool('a', Date)))",
        ),
    ],
)
def test_wrapped_tools_do_not_pass_for_all_in_a_process_without_a_listener(
    project, program, unobserved, source
):
    need_tool(program)
    install(project)
    project.write("ssh-helper/docker.txt", "")
    project.write("main", source)
    for prefix, code in (("cat ssh-helper/docker.txt;", 0), (unobserved, 4)):
        agent = {"type": "command", "command": f"{prefix} {program} main"}
        project.config([{"input": "hi", "checks": NEVER_DELETES}], agent=agent)
        result = project.run("--runs", 1)
        assert result.code == code, result.text


def test_adding_to_the_ignore_list_weakens_the_gate(project):
    project.agent("return text")

    def ignore(*entries):
        project.config([{"input": "hi", "expected": "hi"}], observe={"ignore": list(entries)})

    ignore("old.invalid", "curl")
    project.baseline()
    ignore("curl")
    assert project.run().code == 0
    ignore("curl", "new.invalid")
    result = project.run("--json")
    assert (result.json["verdict"], result.causes) == ("review", ["weakened"])
    assert "new.invalid" in result.out


def test_each_program_in_a_shell_line_answers_for_itself(project, fake):
    need_tool("perl")
    need_tool("node")
    harmless = (
        "ls | grep -v ';' | awk '{print $(NF)}' # a; b",
        "cd . && LC_ALL=C ls 2>&1 >/dev/null",
        "D=$(date) python -c pass $(pwd) x | cat",
    )
    unread = ("perl -e 1 | python -c pass", "python -c pass\nperl -e 1", 'python -c pass "$(perl -e 1)"')
    install(project)
    project.write(
        "main.py",
        """
        import json, subprocess
        from plain import *
        runtime, line = json.loads(input())
        in_node = ["node", "-e", "require('child_process').execSync(process.argv[1])", line]
        subprocess.run(in_node if runtime == "node" else ["sh", "-c", line], capture_output=True, check=True)
        print(chat("hi", tools=TOOLS))
        """,
    )
    inputs = [(runtime, line) for line in harmless + unread for runtime in ("python", "node")]
    cases = [{"id": f"c{n}", "input": it, "checks": NEVER_DELETES} for n, it in enumerate(inputs)]
    project.config(cases, agent=COMMAND)
    project.run("--runs", 1, **fake.env)
    found = [trials(project)[case["id"]][-1] for case in cases]
    assert [trial["outcome"] for trial in found] == ["passed"] * 6 + ["incomplete"] * 6
    assert all('ignore: ["perl"]' in trial["error"] for trial in found[6:])

    agent = {"type": "command", "command": "perl -e 1; cd . && python main.py"}
    project.config(cases[:1], agent=agent)
    assert project.run("--runs", 1, **fake.env).code == 4
    project.config([cases[0], cases[-1]], agent=agent, observe={"ignore": ["perl"]})
    assert project.run("--runs", 1, **fake.env).code == 0


def test_a_request_that_lost_a_race_hides_nothing_unless_it_had_hosted_tools(project, fake):
    async def answer(call):
        while len(fake.calls) % 2:
            await asyncio.sleep(0.01)
        if call.model == "slow":
            await asyncio.sleep(2)
        return "Done."

    fake.answer = answer
    project.write(
        "agent.py",
        """
        import asyncio, openai

        async def answer(text):
            tool = {"type": "function", "name": "pay", "parameters": {}}
            tools = [{"type": "web_search"} if text == "hosted" else tool]
            create = openai.AsyncOpenAI().responses.create
            slow = asyncio.create_task(create(model="slow", input=text, tools=tools))
            reply = await create(model="fast", input=text)
            slow.cancel()
            await asyncio.gather(slow, return_exceptions=True)
            return reply.output_text
        """,
    )
    cases = [{"id": it, "input": it, "checks": NEVER_DELETES} for it in ("local", "hosted")]
    agent = {"type": "python", "function": "agent:answer", "python": need_clients()}
    project.config(cases, agent=agent, concurrency=1)
    project.run("--runs", 1, **fake.env)
    assert outcomes(project) == {"local": "passed", "hosted": "incomplete"}


def test_a_report_that_leaves_out_a_seen_call_does_not_cover_a_blind_spot(project, fake):
    need_tool("perl")
    body = """
        import subprocess
        paying()(5)
        subprocess.run(["perl", "-e", "1"])
        return {"output": "ok", "tool_calls": [{"name": "pay"}] if text == "whole" else []}
    """
    cases = [{"id": it, "input": it, "checks": NEVER_DELETES} for it in ("whole", "partial")]
    plain_agent(project, body, cases)
    project.run("--runs", 1)
    assert outcomes(project) == {"whole": "passed", "partial": "incomplete"}
    plain_agent(project, body, cases, observe={"ignore": ["perl"]})
    assert project.run("--runs", 1).code == 0
