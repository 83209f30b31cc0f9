// Hooks `http` and `https`, and so axios, node-fetch, gaxios, the AWS SDK and the `ws` package.
// The client gets Node's own request object. Only the moment at which it is given a socket is put off.
"use strict";

const http = require("node:http");
const https = require("node:https");
const calls = require("./calls.cjs");
const { guard } = require("./connection.cjs");
const { TRIAL_HEADER } = require("./context.cjs");
const { HeldBody } = require("./held_body.cjs");
const { claimSocket } = require("./sockets.cjs");

const websocket = () => require("./websocket.cjs");

function install() {
  for (const client of [http, https]) {
    const { request } = client;
    client.request = (...given) => startRequest(client, request, given);
    client.get = (...given) => startRequest(client, request, given).end();
  }
}

const isUrl = (value) => typeof value === "string" || Boolean(value?.href && value.protocol && !("path" in value));

function startRequest(client, makeRequest, given) {
  const url = isUrl(given[0]) ? [given[0]] : [];
  const callbacks = given.filter((value) => typeof value === "function");
  const options = { ...given.slice(url.length).find((value) => typeof value === "object") };
  const isValid = !options.agent || typeof options.agent.addRequest === "function";
  // A tunnel is no call of its own. What goes through it is reported.
  if (!isValid || String(options.method).toUpperCase() === "CONNECT") return makeRequest(...given);
  const route = options.agent == null && options.createConnection ? ownConnection(options) : ownAgent(client, options);
  const request = makeRequest(...url, { ...options, ...route.standIn }, ...callbacks);
  request.agent = route.agent;
  intercept(request, options, route);
  return request;
}

/** Returns the way to the server through an agent, with options that stop Node from taking it yet. */
function ownAgent(client, options) {
  const defaultAgent = options._defaultAgent ?? client.globalAgent;
  const agent = options.agent === false ? new defaultAgent.constructor() : (options.agent ?? defaultAgent);
  const addRequest = (_request, target) => (route.target = target);
  const route = {
    agent,
    standIn: { agent: new Proxy(agent, { get: (_agent, name) => (name === "addRequest" ? addRequest : agent[name]) }) },
    // Proxy agents that are not told `secureEndpoint` look for `https` in the call stack, which it has left.
    connect: (request) =>
      agent.addRequest(request, { secureEndpoint: request.protocol === "https:", ...route.target, agent }),
  };
  return route;
}

/** Returns the way to the server through `createConnection`, with options that stop Node from taking it yet. */
function ownConnection({ agent, createConnection }) {
  const route = {
    agent,
    standIn: {
      createConnection(target, onCreated) {
        route.target = target;
        route.connect = () => {
          const socket = createConnection.call(target, target, onCreated);
          if (socket) onCreated(null, socket);
        };
      },
    },
  };
  return route;
}

function describe(request, options, { host, port }) {
  const headers = calls.normalizeHeaders(Array.isArray(options.headers) ? options.headers : request.getHeaders());
  const isUsualPort = Number(port) === (request.protocol === "https:" ? 443 : 80);
  const authority = (host.includes(":") ? `[${host}]` : host) + (isUsualPort ? "" : `:${port}`);
  // A request for a forward proxy has the whole URL as its path.
  const url = /^https?:/.test(request.path) ? request.path : `${request.protocol}//${authority}${request.path}`;
  return { method: request.method, url, headers };
}

function intercept(request, options, route) {
  request.prependOnceListener("socket", claimSocket);
  const { url } = describe(request, options, route.target);
  if (calls.isForProxy(url)) {
    const label = calls.proxyLabel(request.getHeader(TRIAL_HEADER));
    if (label && !request.headersSent) request.setHeader(TRIAL_HEADER, label);
    connect(request, route);
  } else if (request.destroyed) {
    request.onSocket();
  } else {
    holdRequest(request, (body) => decide(request, route, describe(request, options, route.target), body));
  }
}

function holdRequest(request, onBody) {
  const declaredLength = () => Number(request.getHeader("content-length"));
  // Node emits a destroyed request's `error` and `close` when it is given its socket, or none.
  const held = new HeldBody(request, { declaredLength, onBody, onDestroyed: () => request.onSocket() });
  if (request.hasHeader("expect")) held.release();
}

function connect(request, route) {
  try {
    route.connect(request);
  } catch (error) {
    request.onSocket(undefined, error);
  }
}

function decide(request, route, described, body) {
  const call = new calls.Call();
  const isUpgrade = calls.isWebSocket(described.headers.upgrade);
  const reply = isUpgrade ? call.openWebSocket(described) : call.request(described, body);
  if (reply.action === "watch") watchRequest(request, call);
  if (reply.action === "watch" || reply.action === "ignore") connect(request, route);
  else if (reply.action !== "answer") request.onSocket(undefined, calls.refusal());
  else if (isUpgrade) answerUpgrade(request, described.headers, call, reply);
  else answerRequest(request, reply);
}

/** Runs `before` ahead of one object's method. A listener would not do, as Node acts on whether there are any. */
function precede(target, name, before) {
  const method = target[name];
  target[name] = function (...given) {
    guard("watch a response", () => before(...given));
    return method.apply(this, given);
  };
}

function watchRequest(request, call) {
  let hasTimedOut = false;
  precede(request, "destroy", (reason) => call.leave(hasTimedOut ? { name: "TimeoutError" } : reason));
  precede(request, "emit", (event, value, socket) => {
    if (event === "response") watchResponse(value, call);
    else if (event === "upgrade") websocket().watchSocket(socket, call);
    else if (event === "timeout") hasTimedOut = true;
    else if (event === "error") call.fail(value);
  });
}

function watchResponse(response, call) {
  call.response(response.statusCode, calls.normalizeHeaders(response.rawHeaders));
  precede(response, "push", (chunk) => {
    if (chunk !== null) call.data(chunk);
    else if (response.complete) call.end();
  });
  precede(response, "destroy", (error) => (response.socket?.destroyed ? call.fail(error) : call.leave(error)));
}

function responseHead(status, headers) {
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  return Buffer.from(`HTTP/1.1 ${status} ${http.STATUS_CODES[status] ?? ""}\r\n${lines.join("")}\r\n`, "latin1");
}

function answerUpgrade(request, headers, call, reply) {
  const socket = new (websocket().AnsweredSocket)(call, reply);
  socket.deliver(responseHead(101, websocket().acceptHeaders(headers)));
  request.onSocket(socket);
}

async function answerRequest(request, reply) {
  const socket = new (require("./memory_socket.cjs").MemorySocket)();
  const hasBody = request.method !== "HEAD" && ![204, 304].includes(reply.status);
  const framing = { connection: "close", "transfer-encoding": "chunked" };
  request.onSocket(socket.setTimeout(request.timeout ?? request.agent?.options?.timeout));
  await calls.waitForHeaders(reply, socket.signal);
  if (socket.signal.aborted) return;
  socket.deliver(responseHead(reply.status, { ...calls.answerHeaders(reply), ...framing }));
  if (!hasBody) return;
  for await (const piece of calls.pacedPieces(reply, socket.signal)) {
    const size = Buffer.from(`${piece.length.toString(16)}\r\n`);
    if (piece.length) socket.deliver(Buffer.concat([size, piece, Buffer.from("\r\n")]));
  }
  socket.deliver(reply.end === "broken" ? null : Buffer.from("0\r\n\r\n"));
}

module.exports = { install };
