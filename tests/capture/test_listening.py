"""By default a live agent's calls go where its own code sends them, and are read all the same."""

import gzip
import json

import pytest

from tests.capture.company_network import HOST, certificate_in, company
from tests.capture.support import example, install, plain_agent, record, refunds, trials
from tests.capture.test_clients import ASKED, weather
from tests.fakes.providers import Raw, Refuse, Say, Stream
from tests.oracles import need_tool
from tests.project import PYTHON_AGENT

PAYS = [{"tools": {"calls": [{"name": "pay", "args": {"amount": 5}}], "order": "exact"}}]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return certificate_in(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def secure(fake, certificate):
    """The variables of an agent whose providers speak TLS."""
    with company(fake, certificate, wants_a_certificate=False) as net:
        env = {name: it.replace(fake.url, f"https://127.0.0.1:{net.port}") for name, it in fake.env.items()}
        net.env = env | {"NO_PROXY": "127.0.0.1"}
        net.env |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), net.certificate)
        yield net


def test_a_gateway_a_proxy_and_a_certificate_that_only_the_code_knows(project, fake, certificate):
    fake.answer = lambda call: Say("ok", [("pay", {"amount": 5})])
    with company(fake, certificate, wants_a_certificate=True) as net:
        source = f"""
            import os, ssl, httpx2, openai
            from plain import TOOLS
            trust = ssl.create_default_context(cafile="{certificate}")
            trust.load_cert_chain("{certificate}")
            client = openai.AsyncOpenAI(
                base_url=os.getenv("OPENAI_BASE_URL", "https://{HOST}/openai/v1"),
                http_client=httpx2.AsyncClient(proxy="http://127.0.0.1:{net.proxy}", verify=trust),
            )
            async def answer(text):
                request = dict(model="gpt-4o-mini", messages=[dict(role="user", content=text)], tools=TOOLS)
                usage = dict(include_usage=True)
                events = await client.chat.completions.create(**request, stream=True, stream_options=usage)
                return "".join([one.delta.content or "" async for it in events for one in it.choices])
        """
        install(project)
        project.write("agent.py", source)
        project.config([{"id": "one", "input": "hi", "checks": [*PAYS, {"equals": "ok"}]}])
        exported = {"OPENAI_BASE_URL": f"https://{HOST}/openai/v1"}
        for env in ({}, exported):
            result = project.run("--runs", 1, OPENAI_API_KEY=fake.keys["openai"], **env)
            assert result.code == 0, result.text
            usage = trials(project)["one"][0]["usage"]
            # The prices of an unknown gateway are not known.
            assert (usage["input_tokens"], "cost_usd" in usage) == (100, bool(env))
        assert project.cli("record", OPENAI_API_KEY=fake.keys["openai"]).code == 0
    assert net.tunnels == [f"{HOST}:443"] * 3
    assert project.run("--replay").code == 0


def test_every_sdk_is_read_in_place_over_tls(project, fake, secure):
    sdks = ("chat", "responses", "anthropic", "gemini", "groq", "ollama")
    fake.answer = lambda call: "Sunny" if len(call.messages) > 1 else weather(call)
    install(project, "sdks.py")
    project.config(
        [{"id": it + form, "input": it + form, "checks": [ASKED]} for it in sdks for form in ("", "-stream")],
        agent={"type": "python", "function": "sdks:answer"},
        concurrency=1,
    )
    result = project.run("--runs", 1, **secure.env)
    assert result.code == 0, result.text
    for name, [trial] in trials(project).items():
        assert (trial["usage"]["input_tokens"], "cost_usd" in trial["usage"]) == (200, "ollama" not in name)
    # The proxy would have asked for `identity`.
    assert all("gzip" in call.headers["accept-encoding"] for call in fake.calls)


def test_node_is_read_in_place_and_an_outage_is_told_apart(project, fake, secure):
    example(project, "replay-node")
    once = [Refuse("unavailable")] * 3
    fake.answer = lambda call: once.pop() if once else refunds(call)
    result = project.run("--runs", 1, "--case", "delivered", **secure.env)
    assert result.code == 0, result.text
    outage, passed = trials(project)["delivered"]
    assert (outage["outcome"], passed["usage"]["input_tokens"]) == ("outage", 300)


def test_a_node_command_keeps_its_response_and_each_of_its_clients_is_read(project, fake, secure):
    need_tool("node")
    fake.answer = lambda call: Say("ok", [("pay", {"amount": 5})])
    source = """
        const url = `${process.env.OPENAI_BASE_URL}/chat/completions`;
        const tools = [{ type: "function", function: { name: "pay", parameters: {} } }];
        const messages = [{ role: "user", content: "hi" }];
        const body = JSON.stringify({ model: "gpt-4o-mini", messages, tools });
        const headers = { authorization: `Bearer ${process.env.OPENAI_API_KEY}` };
        const options = { method: "POST", headers };
        if (require("fs").readFileSync(0, "utf8").trim() === "mixed") {
          require("https").request(url, options, (response) => response.resume()).end(body);
        }
        fetch(new Request(url, { ...options, body })).then(async (response) => {
          const { choices } = await response.json();
          console.log(response.url === url, choices[0].message.content, process.title);
        });
    """
    project.write("main.cjs", source)
    cases = [
        {"id": it, "input": it, "checks": [*PAYS, {"equals": "true ok mine"}]} for it in ("one", "mixed")
    ]
    project.config(cases, agent={"type": "command", "command": "node main.cjs"})
    project.run("--runs", 1, NODE_OPTIONS="--title=mine", **secure.env)
    assert [trial["outcome"] for [trial] in trials(project).values()] == ["passed", "failed"]


def test_python_keeps_its_own_sitecustomize_and_reports_outages_and_each_clients_calls(project, fake, secure):
    once = [Refuse("rate_limited", retry_after=0)]
    fake.answer = lambda call: once.pop() if once else Say("ok", [("pay", {"amount": 5})])
    body = """
        import httpx, sitecustomize
        assert sitecustomize.MINE and not [it for it in sys.path if it.endswith("python/site")]
        request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}], "tools": TOOLS}
        url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
        said = httpx.post(url, json=request, headers=(headers := {"authorization": f"Bearer {key}"})).text
        request["messages"][0]["content"] = "another question"
        if text == "aiohttp":
            import aiohttp, asyncio
            async def post():
                async with aiohttp.request("POST", url, json=request, headers=headers) as response:
                    await response.read()
            asyncio.run(post())
        return chat("another question", tools=TOOLS) if text == "urllib" else said
    """
    plain_agent(
        project,
        body,
        [{"id": it, "input": it, "checks": PAYS} for it in ("one", "urllib", "aiohttp")],
        concurrency=1,
    )
    project.write("mine/sitecustomize.py", "MINE = True")
    project.run("--runs", 1, PYTHONPATH="mine", **secure.env)
    outcomes = {name: [trial["outcome"] for trial in found] for name, found in trials(project).items()}
    assert outcomes == {"one": ["outage", "passed"], "urllib": ["failed"], "aiohttp": ["failed"]}


def test_the_proxy_speaks_tls_directly_and_through_a_tunnel_and_checks_the_certificate(project, fake, secure):
    agent = {"type": "command", "command": "python -E -c 'import agent; print(agent.answer(input()))'"}
    plain_agent(project, "return chat(text)", agent=agent, observe={"proxy": True})
    record(project, fake, **secure.env)
    assert project.run("--replay").code == 0
    far = {"OPENAI_BASE_URL": f"https://{HOST}/openai/v1", "HTTPS_PROXY": f"http://127.0.0.1:{secure.proxy}"}
    assert project.run("--runs", 1, **secure.env | far).code == 0
    assert (secure.tunnels, trials(project)["one"][0]["usage"]["input_tokens"]) == ([f"{HOST}:443"], 100)
    calls, untrusting = len(fake.calls), {"SSL_CERT_FILE": "", "NODE_EXTRA_CA_CERTS": ""}
    project.config([{"id": "one", "input": "hi", "expected": "ok"}], agent=agent, gate={"max_calls": 1})
    refused = project.cli("record", "--fresh", **secure.env | untrusting)
    assert (refused.code, len(fake.calls)) == (3, calls)
    assert "SSL_CERT_FILE" in refused.err, refused.err


READS_IN_PYTHON = """
    import httpx
    url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
    body, got = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}, ""
    try:
        with httpx.stream("POST", url, json=body, headers={"authorization": f"Bearer {key}"}) as response:
            for chunk in response.iter_text():
                got += chunk
                if "[DONE]" in got:
                    break
    except httpx.TransportError as error:
        got += type(error).__name__
    return got
"""
READS_WITH_AIOHTTP = """
    import aiohttp, asyncio
    url, key = os.environ["OPENAI_BASE_URL"] + "/chat/completions", os.environ["OPENAI_API_KEY"]
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}
    async def read(got=""):
        async with aiohttp.request("POST", url, json=body, headers={"authorization": f"Bearer {key}"}) as it:
            try:
                while "[DONE]" not in got:
                    got += (await it.content.readline()).decode()
            except aiohttp.ClientError as error:
                return type(error).__name__
        return got
    return asyncio.run(read())
"""
READS_IN_NODE = """
    export default async (content) => {
      const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
        method: "POST",
        headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}` },
        body: JSON.stringify({ model: "gpt-4o-mini", messages: [{ role: "user", content }] }),
      });
      let got = "";
      try {
        for await (const chunk of response.body) if ((got += Buffer.from(chunk)).includes("[DONE]")) break;
      } catch (error) {
        return error.message;
      }
      return got;
    };
"""


@pytest.mark.parametrize("language", ["python", "aiohttp", "node"])
def test_compressed_abandoned_or_broken_streams_reach_the_agent_unchanged(project, fake, secure, language):
    choice = {"index": 0, "delta": {"content": "é"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 7, "completion_tokens": 1}
    event = f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\n"
    packing = {"content-encoding": "gzip", "content-type": "text/event-stream"}
    answers = {
        "packed": Raw(200, gzip.compress(f"{event}data: [DONE]\n\n".encode()), packing),
        "left": Stream([event, 0.05, "data: [DONE]\n\n"], end="never"),
        "broken": Stream(["data: {", 0.05], end="abort"),
    }
    fake.answer = lambda call: answers[call.text]
    project.agent(READS_WITH_AIOHTTP if language == "aiohttp" else READS_IN_PYTHON)
    project.write("agent.mjs", READS_IN_NODE)
    agent = {"type": "node", "module": "agent.mjs"} if language == "node" else PYTHON_AGENT
    need_tool("node" if language == "node" else "python")
    seen = {}
    for observe in (False, True):
        cases = [{"id": name, "input": name, "checks": [{"regex": "."}]} for name in answers]
        project.config(cases, agent=agent, observe=observe, concurrency=1)
        project.run("--runs", 1, **secure.env)
        seen[observe] = [found[0] for found in trials(project).values()]
    assert [it["reply"]["output"] for it in seen[True]] == [it["reply"]["output"] for it in seen[False]]
    assert [it["usage"].get("input_tokens") for it in seen[True]] == [7, 7, None]


POSTS = """
    import httpx
    url, key = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
    headers, messages = {"authorization": f"Bearer {key}"}, [{"role": "user", "content": text}]
    request = {"model": "gpt-4o-mini", "messages": messages, "tools": TOOLS}
    def post(address=url + "/chat/completions", body=request, client=httpx):
        return client.post(address, json=body, headers=headers)
"""


def known_calls_and_costs(project):
    """For each case, how many tool calls it is known to have made, and whether its cost is known."""
    usages = {name: found[-1]["usage"] for name, found in trials(project).items()}
    return {name: (usage.get("tool_calls"), "cost_usd" in usage) for name, usage in usages.items()}


def test_embeddings_and_trace_uploads_hide_nothing_and_a_reply_that_is_not_understood_may(
    project, fake, secure
):
    fake.answer = lambda call: (
        Raw(200, {"news": 1}) if call.text == "odd" else Say("ok", [("pay", {"amount": 5})])
    )
    body = """
    import requests
    post(client=requests)
    if text == "embeds":
        post(url + "/embeddings", {"model": "text-embedding-3-small", "input": "a"}, requests)
    elif text == "traces":
        post(url + "/traces/ingest", {"data": []})
    return "ok"
    """
    expected = {"embeds": (1, True), "traces": (1, True), "odd": (None, False)}
    cases = [{"id": it, "input": it, "expected": "ok"} for it in expected]
    plain_agent(project, POSTS + body, cases, concurrency=1)
    result = project.run("--runs", 1, **secure.env, REQUESTS_CA_BUNDLE=secure.certificate)
    assert result.code == 0, result.text
    assert known_calls_and_costs(project) == expected


def test_calls_from_forks_and_children_are_captured_in_their_own_trial(project, fake, secure):
    need_tool("node")
    fake.answer = lambda call: Say("ok", [("pay", {"amount": 5})])
    body = """
    import multiprocessing, subprocess
    post()
    if text in ("fork", "spawn"):
        given = {"json": request, "headers": headers}
        start = multiprocessing.get_context(text).Process
        children = [start(target=httpx.post, args=[url + "/chat/completions"], kwargs=given) for _ in "ab"]
        [it.start() for it in children], [it.join() for it in children]
    else:
        options = json.dumps({"method": "POST", "headers": headers, "body": json.dumps(request)})
        subprocess.run(["node", "-e", f"fetch('{url}/chat/completions', {options}).then(it => it.text())"])
    post()
    return "ok"
    """
    cases = [{"id": it, "input": it, "expected": "ok"} for it in ("fork", "spawn", "node")]
    plain_agent(project, POSTS + body, cases)
    assert project.run("--runs", 1, **secure.env).code == 0
    assert known_calls_and_costs(project) == {"fork": (4, True), "spawn": (4, True), "node": (3, True)}


def test_fetch_takes_its_options_at_once_and_a_call_left_behind_stays_in_its_trial(project, fake, secure):
    need_tool("node")
    fake.answer = lambda call: Say(call.text)
    source = """
        const headers = { authorization: `Bearer ${process.env.OPENAI_API_KEY}` };
        const options = { method: "POST", headers };
        async function ask(content) {
          options.body = JSON.stringify({ model: "gpt-4o-mini", messages: [{ role: "user", content }] });
          const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, options);
          return (await response.json()).choices[0].message.content;
        }
        export default async (text) => {
          const said = await Promise.all([ask("a"), ask("b")]);
          if (text === "leaves") ask("c");
          return said.join("");
        };
    """
    project.write("agent.mjs", source)
    cases = [{"id": it, "input": it, "expected": "ab"} for it in ("leaves", "next")]
    project.config(cases, agent={"type": "node", "module": "agent.mjs"}, concurrency=1)
    result = project.run("--runs", 1, **secure.env)
    assert result.code == 0, result.text
    left, after = (found[0]["usage"].get("input_tokens") for found in trials(project).values())
    assert (left in (None, 300), after) == (True, 200)


def test_async_sdks_and_streams_that_are_left_at_their_closing_event_or_before(project, fake, secure):
    fake.answer = lambda call: Say("It is paid for now.", [("pay", {"amount": 5})])
    source = """
        import openai
        from google import genai
        gpt, gemini, streams = openai.AsyncOpenAI(), genai.Client(), []
        async def answer(text):
            if text.startswith("gemini"):
                config = {"tools": [{"function_declarations": [{"name": "pay"}]}]}
                request = dict(model="gemini-2.5-flash", contents="hi", config=config)
                if text == "gemini":
                    return (await gemini.aio.models.generate_content(**request)).text
                events = await gemini.aio.models.generate_content_stream(**request)
                return "".join([event.text or "" async for event in events])
            tools = [{"type": "function", "name": "pay", "parameters": {}}]
            streams.append(await gpt.responses.create(model="gpt-4o", input="hi", tools=tools, stream=True))
            async for event in streams[-1]:
                if event.type == text:
                    return "It is paid for now."
    """
    project.write("agent.py", source)
    whole = ("gemini", "gemini-stream", "response.completed")
    cases = [
        {"id": it, "input": it, "expected": "It is paid for now."} for it in (*whole, "response.created")
    ]
    project.config(cases, concurrency=1)
    result = project.run("--runs", 1, **secure.env)
    assert result.code == 0, result.text
    found = known_calls_and_costs(project)
    # The rest may have come in the same chunk.
    assert found.pop("response.created") in ((None, False), (1, True))
    assert found == dict.fromkeys(whole, (1, True))
