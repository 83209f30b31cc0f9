// One outgoing call, whichever client makes it: asking what to do with it, and reporting or playing its response.
"use strict";

const { clearInterval, setInterval } = require("node:timers");
const { setImmediate: nextTurn, setTimeout: sleep } = require("node:timers/promises");
const { threadId } = require("node:worker_threads");
const { ask, tell } = require("./connection.cjs");
const { currentLabel, currentTool, trials } = require("./context.cjs");
const { recordedTool } = require("./released_wrapper.cjs");

const MAX_BODY_BYTES = 32 << 20;
const MAX_TIMER_MS = 2 ** 31 - 1;
const FRAMING_HEADERS = ["connection", "content-length", "keep-alive", "transfer-encoding"];
const { AGENTGATE_PROXY } = process.env;

/** Promises for the calls whose bodies are still being read. A worker awaits them before it answers. */
const unreported = new Set();
let callCount = 0;

/** Returns the `trial` and `tool` fields of a message about something that the running code starts. */
function attribution() {
  return { trial: currentLabel(), tool: currentTool() ?? recordedTool() };
}

class Call {
  id = `${threadId}.${++callCount}`;
  #hasResponse = false;
  #isOver = false;
  #noteEnd;

  /** Reports a request, whose `body` is null if it was not read, and returns agentgate's decision. */
  request({ method, url, headers }, body) {
    const isOmitted = body === null || body.length > MAX_BODY_BYTES;
    const message = { op: "request", method, url, headers, body_omitted: isOmitted };
    return this.#begin(message, isOmitted ? undefined : body);
  }

  openWebSocket({ url, headers }) {
    return this.#begin({ op: "ws_open", url: url.replace(/^http/, "ws"), headers });
  }

  connect({ host, port }, protocol) {
    return this.#begin({ op: "connect", host, port, protocol });
  }

  #begin(message, body) {
    const reply = ask({ ...message, id: this.id, ...attribution() }, body);
    if (reply.action === "watch" || reply.action === "answer") this.#noteEnd = trials.getStore()?.noteCall?.();
    // agentgate already has the whole of a call that it answers.
    if (reply.action === "answer") this.#noteEnd?.();
    return reply;
  }

  response(status, headers) {
    if (status < 200) return;
    this.#hasResponse = true;
    this.report({ op: "response", status, headers });
  }

  /** Notes that the response is now a stream of WebSocket messages. */
  upgrade() {
    this.#hasResponse = true;
  }

  data(bytes) {
    this.report({ op: "data" }, bytes);
  }

  /** Reports the end: "" if the response is whole, "broken" if it was cut off, "open" if the client left. */
  end(end = "") {
    this.#finish({ op: "end", end });
  }

  /** Reports that the network or the server ended the call. */
  fail(error) {
    if (this.#hasResponse) this.end("broken");
    else this.#finish({ op: "failed", cause: String(error?.code ?? error?.message ?? "closed") });
  }

  /** Reports that the client ended the call. Giving up on a server that never responded is a failure. */
  leave(reason) {
    const isTimeout = [reason, reason?.cause].some((error) => error?.name === "TimeoutError");
    if (isTimeout && !this.#hasResponse) this.fail({ code: "timeout" });
    else this.end("open");
  }

  report(message, body) {
    if (!this.#isOver) tell({ ...message, id: this.id }, body);
  }

  #finish(message) {
    if (this.#isOver) return;
    this.report(message);
    this.#noteEnd?.();
    this.#isOver = true;
  }
}

/** Returns headers as an object with lower-case names, from an object, pairs, or a flat list of names and values. */
function normalizeHeaders(given) {
  let pairs = given?.[Symbol.iterator] ? [...given] : Object.entries(given ?? {});
  if (pairs.length && !Array.isArray(pairs[0])) {
    pairs = pairs.flatMap((name, index, flat) => (index % 2 ? [] : [[name, flat[index + 1]]]));
  }
  const headers = Object.create(null);
  for (const [key, value] of pairs) {
    const name = String(key).toLowerCase();
    if (value === undefined || name.startsWith(":")) continue;
    headers[name] = [headers[name] ?? [], value].flat().join(", ");
  }
  return headers;
}

const isForProxy = (url) => Boolean(AGENTGATE_PROXY) && `${url}/`.startsWith(`${AGENTGATE_PROXY}/`);
const isWebSocket = (upgrade) => String(upgrade).toLowerCase() === "websocket";

/** Returns the trial header for a request to agentgate's proxy, "LABEL" or "LABEL/TOOL", or "" if it needs none. */
function proxyLabel(given) {
  if (given?.includes("/")) return given;
  const label = given ?? currentLabel() ?? "";
  return currentTool() ? `${label}/${currentTool()}` : label;
}

const connectionError = (code, message) => Object.assign(new Error(message), { code });
const refusal = () => connectionError("ECONNREFUSED", "agentgate lets no such call out during a replay");
const cutOff = () => connectionError("ECONNRESET", "other side closed");

/** Returns an answer's headers, without those that describe how the recorded response was framed. */
function answerHeaders(answer) {
  const headers = normalizeHeaders(answer.headers);
  for (const name of FRAMING_HEADERS) delete headers[name];
  return headers;
}

/**
 * Waits until an answer's first piece is due, and takes that wait off the piece. A provider sends its headers
 * only then, and the timeouts of the SDKs end when the headers come.
 */
async function waitForHeaders({ pieces: [first] = [] }, signal) {
  if (!(first?.[1] > 0)) return;
  await sleep(first[1], null, { signal }).catch(() => {});
  first[1] = 0;
}

/**
 * Yields an answer's pieces, each after its wait. An answer that stays open then holds the process, as a
 * connection would. Aborting `signal` ends it early, without an error.
 */
async function* pacedPieces({ pieces = [], body, end }, signal) {
  let start = 0;
  for (const [length, waitMs] of pieces) {
    await (waitMs > 0 ? sleep(waitMs, null, { signal }).catch(() => {}) : nextTurn());
    if (signal.aborted) return;
    yield body.subarray(start, (start += length));
  }
  // The client gets a turn to read the last piece, which an error would discard.
  if (end === "broken") await nextTurn();
  if (end !== "open" || signal.aborted) return;
  const timer = setInterval(() => {}, MAX_TIMER_MS);
  await new Promise((resolve) => signal.addEventListener("abort", resolve));
  clearInterval(timer);
}

module.exports = {
  Call,
  MAX_BODY_BYTES,
  answerHeaders,
  attribution,
  cutOff,
  isForProxy,
  isWebSocket,
  normalizeHeaders,
  pacedPieces,
  proxyLabel,
  refusal,
  unreported,
  waitForHeaders,
};
