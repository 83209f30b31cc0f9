// Inside a Node agent: tells agentgate of each model call, and changes nothing about it.
// The call goes where the agent sent it, with the agent's own dispatcher, proxy and certificates.
"use strict";

// In base64 it stays within what the proxy reads.
const MOST_BYTES = 20 << 20;
// An agent may stop reading at a stream's closing event, and never cancel the stream.
const CLOSING = /\[DONE]|response\.(?:completed|incomplete)|message_stop|"done": ?true|finishReason/;
const MOST_EARLY = 8;
const { AGENTGATE_PROXY: PROXY, AGENTGATE_WATCHED: WATCHED } = process.env;

// A worker waits for these before it answers, or a call that it left running would count for the next trial.
const telling = new Set();

function awaited(told) {
  telling.add(told);
  return told.finally(() => telling.delete(told));
}

function listen() {
  globalThis[Symbol.for("agentgate.telling")] = telling;
  const watched = new RegExp(WATCHED);
  const plainFetch = globalThis.fetch;
  const sending = new (require("async_hooks").AsyncLocalStorage)();

  function unread(method, url) {
    if (method === "POST" && !sending.getStore() && watched.test(url)) awaited(tell({ op: "unread", url }));
  }
  const { subscribe } = require("diagnostics_channel");
  subscribe("undici:request:create", ({ request }) => unread(request.method, `${request.origin}${request.path}`));
  subscribe("http.client.request.start", ({ request }) => {
    unread(request.method, `${request.protocol}//${request.getHeader("host")}${request.path}`);
  });

  async function heard(url, input, init) {
    // Both before any wait, since the agent may go on to change `init` for its next call.
    const told = awaited(sent(url, input, init).catch(() => ({})));
    const fetching = sending.run(true, plainFetch, input, init);
    const [{ id }] = await Promise.all([told, Promise.resolve(fetching).catch(() => {})]);
    let response;
    try {
      response = await fetching;
    } catch (error) {
      const cause = error && error.cause && error.cause.code;
      if (id && cause && !/HEADERS_TIMEOUT|INVALID/.test(cause)) await tell({ op: "lost", id, cause });
      throw error;
    }
    return id ? teed(response, id).catch(() => response) : response;
  }

  if (!plainFetch) return;
  globalThis.fetch = function fetch(input, init) {
    const url = typeof input === "string" ? input : input && (input.href || input.url);
    return typeof url === "string" && watched.test(url) ? heard(url, input, init) : plainFetch(input, init);
  };
}

async function sent(url, input, init) {
  const given = (name) => (init && init[name]) || input[name];
  const method = String(given("method") || "GET").toUpperCase();
  const headers = Object.fromEntries(new Headers(given("headers")));
  let body = given("body") || "";
  if (body && body === input.body) body = new Uint8Array(await input.clone().arrayBuffer());
  const data = typeof body === "string" || body instanceof Uint8Array ? encoded(Buffer.from(body)) : null;
  return tell({ op: "sent", url, method, headers, data });
}

/** The same response, which tells what passed through it before the agent learns that it is over. */
async function teed(response, id) {
  const { status, statusText, headers, url, redirected, type } = response;
  const chunks = [];
  let size = 0;
  const head = { op: "got", id, status, headers: Object.fromEntries(headers) };
  let closing = false;
  let early = 0;
  const got = (end, more) => tell({ ...head, end, more, data: encoded(Buffer.concat(chunks)) });
  // The agent may look at nothing but the status.
  await got(response.body ? "open" : "", Boolean(response.body));
  if (!(response.body instanceof ReadableStream)) return response;
  let cancelled = false;
  let taken;
  const reader = () => (taken = taken || response.body.getReader());
  const source = {
    type: "bytes",
    async pull(controller) {
      const { done, value } = await reader().read().catch(async (error) => {
        await got(error instanceof TypeError ? "broken" : "open");
        throw error;
      });
      if (cancelled) return;
      if (done) {
        await got("");
        controller.close();
        if (controller.byobRequest) controller.byobRequest.respond(0);
      } else if (!value.length) {
        await source.pull(controller);
      } else {
        if (size <= MOST_BYTES) chunks.push(value);
        size += value.length;
        closing = closing || CLOSING.test(Buffer.concat(chunks.slice(-2)).toString("latin1"));
        if (closing && value[value.length - 1] === 10 && early++ < MOST_EARLY) await got("open", true);
        if (cancelled) return;
        controller.enqueue(new Uint8Array(value));
      }
    },
    cancel(reason) {
      cancelled = true;
      return Promise.all([reader().cancel(reason), got("open")]);
    },
  };
  const same = new Response(new ReadableStream(source), { status, statusText, headers });
  return Object.defineProperties(same, { url: { value: url }, redirected: { value: redirected }, type: { value: type } });
}

const encoded = (data) => (data.length > MOST_BYTES ? null : data.toString("base64"));

/** On a bare socket, out of reach of a proxy that the agent sets for its own requests. It never fails. */
function tell(message) {
  return new Promise((done) => {
    const { hostname, port, pathname } = new URL(PROXY);
    const body = JSON.stringify(message);
    const socket = require("net").connect({ host: hostname, port, noDelay: true });
    let text = "";
    socket.write(`POST ${pathname}/tools HTTP/1.0\r\ncontent-length: ${Buffer.byteLength(body)}\r\n\r\n${body}`);
    socket.on("data", (chunk) => (text += chunk));
    socket.on("error", () => {});
    socket.on("close", () => done({ id: Number((/"id": (\d+)/.exec(text) || [])[1]) }));
  }).catch(() => ({}));
}

try {
  if (PROXY && WATCHED) listen();
} catch (error) {
  // An older Node goes unobserved.
}
