// Hooks undici's dispatchers, and so global `fetch`, the global `WebSocket` and the `undici` package.
"use strict";

const { subscribe } = require("node:diagnostics_channel");
const EventEmitter = require("node:events");
const calls = require("./calls.cjs");
const { guard, reportProblem } = require("./connection.cjs");
const { TRIAL_HEADER } = require("./context.cjs");
const { claimSocket } = require("./sockets.cjs");
const { answerHandler, failHandler, watchHandler } = require("./undici_handlers.cjs");

// An Agent passes a request to a Pool, and that to a Client. This key in its options marks it as reported.
const REPORTED = Symbol("agentgate.reported");
const hooked = new WeakSet();
let dispatchDepth = 0;

function install() {
  // Node has its own copy of undici, and packages and bundles bring more. What they share is that every
  // dispatcher is an EventEmitter, so each copy is hooked as it makes its first, and none is loaded early.
  const { init } = EventEmitter;
  EventEmitter.init = function (...given) {
    if ("dispatch" in this) hookBaseClass(this);
    return init.apply(this, given);
  };
  hookBaseClass(globalThis[Symbol.for("undici.globalDispatcher.1")]);
  subscribe("undici:client:connected", ({ socket }) => claimSocket(socket));
  subscribe("undici:request:create", ({ request }) => {
    if (!dispatchDepth) reportProblem(`a request to ${request.origin} came from an unknown version of undici`);
  });
}

/** Hooks `DispatcherBase`, the class in which all of one copy's dispatchers that reach the network meet. */
function hookBaseClass(dispatcher) {
  for (let base = dispatcher; base && !hooked.has(base); base = Object.getPrototypeOf(base)) {
    if (!["dispatch", "close", "closed", "destroy", "destroyed"].every((name) => Object.hasOwn(base, name))) continue;
    hooked.add(base);
    const { dispatch } = base;
    base.dispatch = function (options, handler) {
      const send = (sentOptions, sentHandler) => {
        dispatchDepth++;
        try {
          return dispatch.call(this, sentOptions, sentHandler);
        } finally {
          dispatchDepth--;
        }
      };
      const isNew = options?.path && !options[REPORTED] && options.method !== "CONNECT";
      const request = isNew && handler && !this.closed && !this.destroyed && describe(this, options);
      if (!request) return send(options, handler);
      return intercept(request, { ...options, [REPORTED]: true }, handler, send);
    };
  }
}

/** Returns a request's method, URL and headers, or nothing if undici is about to refuse its options. */
function describe(dispatcher, { method, origin, path, query, headers }) {
  // A Client or a Pool is bound to one origin, which it has no public way to tell.
  const urlKey = Object.getOwnPropertySymbols(dispatcher).find((key) => key.description === "url");
  const base = dispatcher[urlKey]?.origin ?? origin;
  if (!base || typeof path !== "string") return undefined;
  return guard("read a request", () => {
    const search = query ? `?${require("node:querystring").stringify(query)}` : "";
    const url = path.startsWith("/") ? `${String(base).replace(/\/$/, "")}${path}` : path;
    return { method, url: url + search, headers: calls.normalizeHeaders(headers) };
  });
}

function intercept(request, options, handler, send) {
  // An iterator of headers has just been used up.
  if (typeof options.headers?.next === "function") options.headers = request.headers;
  if (calls.isForProxy(request.url)) {
    const label = calls.proxyLabel(request.headers[TRIAL_HEADER]);
    return send(label ? { ...options, headers: { ...request.headers, [TRIAL_HEADER]: label } } : options, handler);
  }
  if (!isFetchBody(options.body, request.headers)) return decide(request, options, handler, send);
  const reading = readAll(options.body)
    .then((body) => decide(request, { ...options, body }, handler, send))
    .catch((error) => failHandler(handler, error))
    .finally(() => calls.unreported.delete(reading));
  calls.unreported.add(reading);
  return true;
}

/** `fetch` passes even a string as a generator. A known length shows that it is no open-ended stream. */
function isFetchBody(body, headers) {
  const isGenerator = body?.[Symbol.toStringTag] === "AsyncGenerator";
  return isGenerator && Number(headers["content-length"]) <= calls.MAX_BODY_BYTES;
}

async function readAll(chunks) {
  const read = [];
  for await (const chunk of chunks) read.push(bytesOf(chunk));
  return Buffer.concat(read);
}

/** Returns a body's bytes, or null if reading it would consume it. */
function bytesOf(body) {
  if (ArrayBuffer.isView(body)) return Buffer.from(body.buffer, body.byteOffset, body.byteLength);
  if (body == null || typeof body === "string" || body instanceof ArrayBuffer) return Buffer.from(body ?? "");
  return null;
}

function decide(request, options, handler, send) {
  const call = new calls.Call();
  const isUpgrade = calls.isWebSocket(options.upgrade);
  const reply = isUpgrade ? call.openWebSocket(request) : call.request(request, bytesOf(options.body));
  if (reply.action === "ignore") return send(options, handler);
  if (reply.action === "watch") return send(options, watchHandler(handler, call));
  answerHandler(handler, { call, reply, request, isUpgrade });
  return true;
}

module.exports = { install };
