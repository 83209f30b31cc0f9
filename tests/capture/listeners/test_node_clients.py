"""The Node listener watches and answers real clients, and changes nothing that they can see."""

import gzip

import pytest

from tests.capture.listeners.node_peer import node_sandbox

CLIENTS = [
    *("fetch", "undici_fetch", "undici_h2", "undici_proxy", "undici_retry", "undici7"),
    *("http", "https", "https_proxy", "axios", "node_fetch", "http2", "h2c"),
]
CALL_ALL = 'import { callAll } from "./clients.mjs"; console.log(JSON.stringify(await callAll(%s)));'


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with node_sandbox(tmp_path_factory.mktemp("node")) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def watched(node):
    return node.run(CALL_ALL % '["/echo", "/cut", "/dropped", "/endless"]')


def received(messages):
    return b"".join(message["body"] for message in messages if message["op"] == "data")


def test_watched_clients_get_what_they_get_without_the_listener(node, watched):
    assert (
        watched.printed
        == node.run(CALL_ALL % '["/echo", "/cut", "/dropped", "/endless"]', NODE_OPTIONS="").printed
    )
    assert watched.sent("connect") == watched.sent("problem") == []


@pytest.mark.parametrize("client", CLIENTS)
def test_a_watched_call_is_reported_once_with_how_it_ended(watched, client):
    request, response, *rest = watched.call(f"/echo/{client}")
    assert (request["method"], request["body"], request["body_omitted"]) == ("POST", "héllo".encode(), False)
    assert (response["status"], response["headers"]["x-served"]) == (200, "live")
    assert received(rest) == "got héllo".encode()
    ends = [
        watched.call(f"/{route}/{client}")[-1].get("end") for route in ("echo", "cut", "dropped", "endless")
    ]
    assert ends == ["", "broken", "broken", "open"]


def test_answered_clients_open_no_connection(node):
    before = node.counts()["connections"]
    run = node.run(CALL_ALL % '["/answer", "/answer-cut", "/answer-endless"]')
    expected = {"answer": "was héllo", "answer-cut": "was !", "answer-endless": "was !"}
    assert run.printed == {f"/{route}/{name}": text for name in CLIENTS for route, text in expected.items()}
    assert node.counts()["connections"] == before + 1


def test_without_agentgate_calls_go_through_except_in_a_replay(node):
    source = CALL_ALL % '["/echo"]'
    assert set(node.run(source, AGENTGATE_LISTENER="gone").printed.values()) == {"got héllo"}
    before = node.counts()["connections"]
    assert set(node.run(source, AGENTGATE_LISTENER="gone", AGENTGATE_OFFLINE="1").printed.values()) == {"!"}
    assert node.counts()["connections"] == before + 1


def test_a_server_that_cannot_be_reached_is_a_failed_call(node):
    run = node.run("""
        import { once } from "node:events";
        import { createServer } from "node:net";
        import { callAll, upstream } from "./clients.mjs";
        const server = createServer((socket) => socket.resetAndDestroy()).listen(0, "127.0.0.1");
        await once(server.unref(), "listening");
        for (const name in upstream) upstream[name] = upstream[name].replace(/\\d+$/, server.address().port);

        console.log(JSON.stringify(await callAll(["/echo"])));
    """)
    assert set(run.printed.values()) == {"!"}
    assert [message["op"] for message in run.messages[1:]] == ["request", "failed"] * len(CLIENTS)


def test_redirects_compression_timeouts_streams_and_reuse_work_as_usual(node):
    run = node.run("""
        import { once } from "node:events";
        import http from "node:http";
        import { text } from "node:stream/consumers";
        import { Client } from "undici";
        import { upstream } from "./clients.mjs";
        const post = async (path, options) =>
          (await fetch(upstream.http + path, { method: "POST", body: "x", ...options })).text();
        const read = async (request) => text((await once(request, "response"))[0]);
        const agent = new http.Agent({ keepAlive: true });
        const port = () => read(http.get(`${upstream.http}/port`, { agent }));
        const start = (path, options) => http.request(upstream.http + path, { method: "POST", ...options });
        const patient = start("/echo/patient").on("socket", () => patient.end("late"));
        const late = await read(patient);
        const slow = start("/silent/http", { timeout: 20 }).on("timeout", () => slow.destroy()).end();
        const [hangUp] = await once(slow, "error");
        const [unsent] = await once(start("/echo/unsent").destroy(), "error");
        const client = new Client(upstream.http);
        const queued = client.request({ method: "POST", path: "/echo/closing", body: "y" });
        client.close();
        console.log(JSON.stringify([
          await post("/redirect"),
          await post("/gzip"),
          await post("/echo/stream", { body: new Blob(["s"]).stream(), duplex: "half" }),
          await post("/silent/fetch", { signal: AbortSignal.timeout(50) }).catch((error) => error.name),
          (await port()) === (await port()),
          late, hangUp.code, unsent.code, await (await queued).body.text(),
        ]));
        agent.destroy();
    """)
    assert run.printed == [
        *("got x", "x", "got s", "TimeoutError", True),
        *("got late", "ECONNRESET", "ECONNRESET", "got y"),
    ]
    assert run.call("/redirect")[1]["status"] == 307
    assert gzip.decompress(received(run.call("/gzip"))) == b"x"
    assert run.call("/echo/stream")[0]["body_omitted"]
    assert run.call("/echo/patient")[0]["body_omitted"]
    assert [run.call(f"/silent/{name}")[-1]["cause"] for name in ("http", "fetch")] == ["timeout"] * 2


def test_an_endless_upload_starts_and_feels_back_pressure(node):
    run = node.run("""
        import { once } from "node:events";
        import http from "node:http";
        import { upstream } from "./clients.mjs";
        const start = (name) => http.request(`${upstream.http}/silent/${name}`, { method: "POST" });
        const [trickle, flood] = [start("trickle"), start("flood")];
        const timer = setInterval(() => trickle.write("x"), 1);
        let kilobytes = 0;
        while (flood.write(Buffer.alloc(1024))) kilobytes++;
        await Promise.all([once(trickle, "socket"), once(flood, "drain")]);
        console.log(kilobytes);
        process.exit();
    """)
    assert run.printed <= 1024
    assert [message["body_omitted"] for message in run.sent("request")] == [True, True]


def test_one_http2_session_mixes_answered_and_live_streams(node):
    run = node.run("""
        import { once } from "node:events";
        import { connect } from "node:http2";
        import { text } from "node:stream/consumers";
        import { ca, upstream } from "./clients.mjs";
        const post = (session, path) => text(session.request({ ":method": "POST", ":path": path }).end("x"));
        const [eager, waiting] = [connect(upstream.https, { ca }), connect(upstream.https, { ca })];
        const connected = once(waiting, "connect");
        const results = [];
        for (const path of ["/answer", "/echo", "/answer"]) results.push(await post(eager, path));
        await connected;
        results.push(...(await Promise.all([post(waiting, "/echo"), post(waiting, "/answer")])));
        await Promise.all([eager, waiting].map((session) => new Promise((done) => session.close(done))));
        console.log(JSON.stringify(results));
    """)
    assert run.printed == ["was x", "got x", "was x", "got x", "was x"]


def test_websockets_are_watched_and_answered(node):
    source = """
        import { once } from "node:events";
        import { WebSocket as Undici } from "undici";
        import Ws from "ws";
        import { upstream } from "./clients.mjs";
        const results = {};
        for (const [name, Socket] of Object.entries({ global: WebSocket, undici: Undici, ws: Ws })) {
          const origin = upstream[name === "ws" ? "https" : "http"].replace("http", "ws");
          const socket = new Socket(`${origin}/%s/${name}`);
          await once(socket, "open");
          results[name] = [];
          for (const message of ["hello hello", "hello hello", "é".repeat(40000)]) {
            socket.send(message);
            results[name].push(await new Promise((done) => (socket.onmessage = ({ data }) => done(data))));
          }
          socket.close(1000);
          results[name].push(await new Promise((done) => (socket.onclose = ({ code }) => done(code))));
        }
        console.log(JSON.stringify(results));
    """
    sent = ["hello hello", "hello hello", "é" * 40000]
    trust = {"NODE_EXTRA_CA_CERTS": node.env["CERTIFICATE"]}
    live = node.run(source % "live", "--experimental-websocket", **trust)
    before = node.counts()["connections"]
    answered = node.run(source % "answer", "--experimental-websocket")
    assert node.counts()["connections"] == before + 1
    for name in ("global", "undici", "ws"):
        assert live.printed[name] == [*(f"got {text}" for text in sent), 1000]
        assert answered.printed[name] == [*(f"recorded {text}" for text in sent), 1000]
        _, *messages, end = live.call(f"/live/{name}")
        expected = [pair for text in sent for pair in (("ws_send", text), ("ws_receive", f"got {text}"))]
        assert [(message["op"], message["body"].decode()) for message in messages] == expected
        assert end["op"] == "end"
    assert live.sent("connect") == live.sent("problem") == []


def test_websocket_frames_are_read_however_they_are_split(node):
    run = node.run("""
        import { createRequire } from "node:module";
        import { Sender } from "ws";
        const require = createRequire(import.meta.url);
        const listener = Object.keys(require.cache).find((file) => file.endsWith("listen.cjs"));
        const { MessageReader } = createRequire(listener)("./websocket.cjs");
        let seed = 7;
        const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
        const frame = (text, opcode, fin) =>
          Buffer.concat(Sender.frame(Buffer.from(text), { opcode, fin, mask: below(2) === 1 }));
        const sent = Array.from({ length: 200 }, (_, i) => `${i}`.repeat(below([3, 90, 30000][below(3)])));
        const frames = sent.flatMap((text) => {
          const cut = below(text.length + 1);
          return [frame(text.slice(0, cut), 1, false), frame("?", 9, true), frame(text.slice(cut), 0, true)];
        });
        const read = [];
        const reader = new MessageReader((opcode, payload) => opcode === 1 && read.push(String(payload)));
        for (let bytes = Buffer.concat(frames); bytes.length; ) {
          const size = 1 + below([2, 20, 9000][below(3)]);
          reader.feed(bytes.subarray(0, size));
          bytes = bytes.subarray(size);
        }
        console.log(JSON.stringify([read.length, read.every((text, i) => text === sent[i])]));
    """)
    assert run.printed == [200, True]


def test_other_connections_are_told_apart_by_their_first_bytes(node):
    run = node.run("""
        import { once } from "node:events";
        import net from "node:net";
        import tls from "node:tls";
        import { withTrial } from "./agentgate_tools.mjs";
        import { ca, upstream } from "./clients.mjs";
        const port = (name) => Number(new URL(upstream[name]).port);
        const GET = "GET /port HTTP/1.0\\r\\n\\r\\n";
        const plain = () => net.connect(port("http"), "127.0.0.1");
        const send = (socket, bytes) =>
          once(socket.end(bytes).resume(), "close").then(() => "sent", (e) => e.code);
        const tunnel = net.connect(port("proxy"), "127.0.0.1");
        tunnel.write(`CONNECT 127.0.0.1:${port("https")} HTTP/1.1\\r\\n\\r\\n`);
        await once(tunnel, "data");
        console.log(JSON.stringify([
          await send(plain(), GET),
          await send(plain(), "*1\\r\\n$4\\r\\nPING\\r\\n"),
          await send(plain(), "PO"),
          await send(tls.connect({ host: "127.0.0.1", port: port("https"), ca }), GET),
          await send(tls.connect({ socket: tunnel, host: "127.0.0.1", ca }), GET),
          await send(withTrial("refuse", plain), GET),
        ]));
    """)
    assert run.printed == ["sent"] * 5 + ["ECONNREFUSED"]
    plain, secure = (int(node.upstream[name].rpartition(":")[2]) for name in ("http", "https"))
    assert [(message["port"], message["protocol"]) for message in run.sent("connect")] == [
        *((plain, "http"), (plain, "other"), (plain, "unknown")),
        *((secure, "http"), (secure, "http"), (plain, "http")),
    ]
