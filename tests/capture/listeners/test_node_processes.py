"""The Node listener follows children, threads and served requests, and lets every program start."""

import json
from pathlib import Path

import pytest

from tests.capture.listeners.node_peer import SCRIPTS, node_sandbox

SERVE = """
    import { once } from "node:events";
    import http from "node:http";
    import { setTimeout as sleep } from "node:timers/promises";
    import { upstream } from "./clients.mjs";
    const model = async (name) => (await fetch(`${upstream.http}/echo/${name}`)).text();
    const listen = async (server) => {
      await once(server.listen(0, "127.0.0.1").unref(), "listening");
      return `http://127.0.0.1:${server.address().port}`;
    };
    const trial = async (url, label) => {
      const headers = { "x-agentgate-trial": label, "content-type": "application/json" };
      await (await fetch(url, { method: "POST", headers, body: JSON.stringify({ label }) })).text();
    };
    const labelOf = (request) => request.headers["x-agentgate-trial"];
    console.log("null");
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with node_sandbox(tmp_path_factory.mktemp("node")) as sandbox:
        yield sandbox


def labels(run):
    """The trial that each model call was reported under, by the last part of its URL."""
    calls = [message for message in run.sent("request") if "/echo/" in message["url"]]
    return {message["url"].rpartition("/")[2]: message["trial"] for message in calls}


def test_children_with_a_replaced_environment_say_hello(node):
    run = node.run("""
        import * as child from "node:child_process";
        import { once } from "node:events";
        import { writeFileSync } from "node:fs";
        import { promisify } from "node:util";
        writeFileSync("child.cjs", "console.log(process.env.PYTHONPATH); process.exit()");
        const options = { env: { PYTHONPATH: "own" }, silent: true };
        const line = `"${process.execPath}" child.cjs`;
        await once(child.spawn(process.execPath, ["child.cjs"], options), "exit");
        await once(child.fork("child.cjs", options), "exit");
        await promisify(child.exec)(line, options);
        child.spawnSync(process.execPath, ["child.cjs"], options);
        child.execFileSync(process.execPath, ["child.cjs"], options);
        const printed = String(child.execSync(line, options)).trim();
        child.execSync("true | true");
        console.log(JSON.stringify([printed, child.spawnSync("./missing").error.code]));
        process.exit();
    """)
    assert run.printed == [f"{SCRIPTS / 'python' / 'site'}:own", "ENOENT"]
    *nodes, pipeline = run.sent("spawn")
    assert [Path(message["program"]).name for message in (*nodes, pipeline)] == ["node"] * 6 + ["sh"]
    assert {message["spawn"] for message in run.sent("hello")} == {None, *(it["token"] for it in nodes)}


def test_worker_threads_are_listened_to(node):
    source = """
        import { once } from "node:events";
        import { writeFileSync } from "node:fs";
        import { SHARE_ENV, Worker } from "node:worker_threads";
        import { upstream } from "./clients.mjs";
        const variants = [{}, { env: {} }, { execArgv: [] }, { env: SHARE_ENV }, { env: {}, execArgv: [] }];
        for (const [index, options] of variants.entries()) {
          const source = (name) => `fetch("${upstream.http}/echo/${name}${index}").then((it) => it.text())`;
          writeFileSync("thread.cjs", source("file"));
          await once(new Worker("./thread.cjs", options), "exit");
          await once(new Worker(source("eval"), { ...options, eval: true }), "exit");
        }
        console.log("null");
    """
    run = node.run(source, "--title=agent", "--no-warnings")
    assert list(labels(run)) == [f"{kind}{index}" for index in range(5) for kind in ("file", "eval")]
    assert len({message["id"] for message in run.sent("request")}) == 10


def test_a_process_under_the_permission_model_starts(node):
    probe = 'console.log(process.allowedNodeEnvironmentFlags.has("--permission"))'
    flag = "--permission" if node.run(probe).printed else "--experimental-permission"
    confined = node.run("console.log(1)", flag, f"--allow-fs-read={node.folder}")
    assert (confined.printed, confined.messages) == (1, [])
    allowed = node.run("console.log(1)", flag, "--allow-fs-read=*")
    assert (allowed.printed, [message["op"] for message in allowed.messages]) == (1, ["hello"])


def test_an_entry_point_that_only_commonjs_can_load_starts(node):
    (node.folder / "register.cjs").write_text('require.extensions[".ts"] = require.extensions[".js"];')
    run = node.run("console.log(require.main === module)", "-r", "./register.cjs", name="main.ts")
    assert run.printed is True
    assert run.sent("hello")


def test_base_urls_are_restored_here_and_redirected_again_for_children(node):
    proxy = node.upstream["proxy"]
    source = """
        import { execSync } from "node:child_process";
        const { A, B, C } = process.env;
        console.log(JSON.stringify([A, B, C, String(execSync("echo $A $B $C")).trim()]));
    """
    restore = json.dumps({"A": "first", "B": None, "C": "first"})
    run = node.run(
        source, AGENTGATE_PROXY=proxy, AGENTGATE_RESTORE=restore, A=f"{proxy}/a", B=f"{proxy}/b", C="own"
    )
    assert run.printed == ["first", None, "own", f"{proxy}/a {proxy}/b own"]


def test_a_label_reaches_the_calls_that_its_request_causes(node):
    source = """
        import http2 from "node:http2";
        import express from "express";
        const viaCallbacks = (request, response) => {
          const get = (path, then) => http.get(upstream.http + path, (it) => it.resume().on("end", then));
          const second = () => get(`/echo/${labelOf(request)}`, () => response.end());
          request.resume().on("end", () => get("/port", second));
        };
        const app = express().use(express.json());
        app.post("/", async (request, response) => response.send(await model(request.body.label)));
        const urls = { express: await listen(http.createServer(app)) };
        urls.plain = await listen(http.createServer(viaCallbacks));
        const session = http2.connect(await listen(http2.createServer(viaCallbacks)));
        const overHttp2 = (label) =>
          once(session.request({ ":method": "POST", "x-agentgate-trial": label }).end("x").resume(), "end");
        for (const round of [[1, 2, 3], [4, 5, 6]]) {
          await Promise.all(round.flatMap((n) => [
            trial(urls.express, `express${n}`), trial(urls.plain, `plain${n}`), overHttp2(`h2${n}`),
          ]));
        }
        session.close();
    """
    run = node.run(SERVE + source)
    names = [f"{kind}{number}" for kind in ("express", "plain", "h2") for number in range(1, 7)]
    assert labels(run) == {name: name for name in names}
    assert sorted(message["trial"] for message in run.sent("serving")) == sorted(names)
    assert run.sent("labels_mixed") == []


def test_a_child_inherits_the_label_of_the_request_that_started_it(node):
    source = """
        import { spawn } from "node:child_process";
        const url = await listen(http.createServer((request, response) => {
          const code = `fetch("${upstream.http}/echo/child").then((it) => it.text())`;
          spawn(process.execPath, ["-e", code], { env: {} }).on("exit", () => response.end());
        }));
        await trial(url, "parent");
    """
    run = node.run(SERVE + source)
    assert (labels(run), run.sent("spawn")[0]["trial"]) == ({"child": "parent"}, "parent")


def test_a_timer_or_a_loop_that_a_request_started_does_not_keep_its_label(node):
    source = """
        const jobs = { timer: [], loop: [] };
        const enqueue = (kind, name) =>
          new Promise((done) => jobs[kind].push(() => model(kind + name).then(done)));
        let isRunning = true;
        const url = await listen(http.createServer(async (request, response) => {
          if (labelOf(request) === "first") {
            setInterval(() => jobs.timer.shift()?.(), 1).unref();
            (async () => { while (isRunning) await (jobs.loop.shift()?.() ?? sleep(1)); })();
            await trial(url, "during");
          } else {
            await enqueue("timer", labelOf(request));
            if (labelOf(request) === "after") await enqueue("loop", "after");
          }
          response.end();
        }));
        await trial(url, "first");
        await trial(url, "after");
        isRunning = false;
    """
    assert labels(node.run(SERVE + source)) == {"timerduring": None, "timerafter": None, "loopafter": None}


QUEUE = """
    import { withTrial } from "./agentgate_tools.mjs";
    const jobs = [];
    async function drain() {
      for (; jobs.length; jobs.shift()) await jobs[0]();
    }
    const enqueue = (job) => new Promise((done) => jobs.push(() => job().then(done)) === 1 && drain());
    const lock = () => new Promise((acquired) => enqueue(() => new Promise(acquired)));
    let arrived = 0;
    const url = await listen(http.createServer(async (request, response) => {
      const label = labelOf(request);
      const work = async () => { while (arrived < 2) await sleep(1); await model(label); };
      arrived++;
      %s;
      while (jobs.length) await sleep(1);
      response.end();
    }));
    await Promise.all([trial(url, "a"), trial(url, "b")]);
"""


@pytest.mark.parametrize(
    "handler",
    [
        "await enqueue(work)",
        "if (jobs.length) return jobs.push(() => work().then(() => response.end()));\nawait enqueue(work)",
        "await enqueue(work); await sleep(2); return response.end()",
    ],
    ids=["promises", "callbacks", "first_ends_early"],
)
def test_a_queue_that_mixes_open_requests_is_reported(node, handler):
    assert len(node.run(SERVE + QUEUE % handler).sent("labels_mixed")) == 1


@pytest.mark.parametrize(
    "handler",
    ["await enqueue(() => withTrial(label, work))", "const unlock = await lock(); await work(); unlock()"],
    ids=["with_trial", "lock"],
)
def test_a_queue_that_keeps_each_label_is_not_reported(node, handler):
    run = node.run(SERVE + QUEUE % handler)
    assert (labels(run), run.sent("labels_mixed")) == ({"a": "a", "b": "b"}, [])


@pytest.mark.parametrize("wrapper", ["agentgate_tools.mjs", "released_tools.mjs"])
def test_a_call_inside_a_wrapped_tool_names_the_tool(node, wrapper):
    (node.folder / "proxy.mjs").write_text("""
        import { createServer } from "node:http";
        const server = createServer((_, response) => response.end('{"id": 7, "recording": true}'));
        server.listen(0, "127.0.0.1", () => process.send(`http://127.0.0.1:${server.address().port}`));
    """)
    (node.folder / "agent.mjs").write_text(f"""
        import {{ trialHeaders, withTrial, wrapTool }} from "./{wrapper}";
        const {{ http }} = JSON.parse(process.env.UPSTREAM);
        const model = (name) => fetch(`${{http}}/echo/${{name}}`, {{ headers: trialHeaders() }});
        await withTrial("t", async () => {{ await wrapTool("look", model)("inner"); await model("outer"); }});
    """)
    run = node.run("""
        import { fork, spawnSync } from "node:child_process";
        import { once } from "node:events";
        const proxy = fork("proxy.mjs");
        const [AGENTGATE_PROXY] = await once(proxy, "message");
        const env = { ...process.env, AGENTGATE_PROXY };
        const { status } = spawnSync(process.execPath, ["agent.mjs"], { env });
        proxy.kill();
        console.log(status);
    """)
    assert run.printed == 0
    assert [message["tool"] for message in run.sent("request")] == [7, None]
    assert [message["headers"]["x-agentgate-trial"] for message in run.sent("request")] == ["t", "t"]
