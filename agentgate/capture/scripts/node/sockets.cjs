// Reports the connections that no hooked client made, once their first bytes show what they speak.
"use strict";

const dns = require("node:dns");
const net = require("node:net");
const tls = require("node:tls");
const { AsyncResource } = require("node:async_hooks");
const { Call, refusal } = require("./calls.cjs");
const { runDetached } = require("./context.cjs");

const HTTP_METHODS = ["GET ", "POST ", "PUT ", "PATCH ", "DELETE ", "HEAD ", "OPTIONS ", "PRI "];
const REQUEST_LINE = /^[A-Z]+ \S+ HTTP\/\d/;
const TUNNEL_LINE = /^CONNECT \[?(\S+?)\]?:(\d+) HTTP\//;
const TLS_HANDSHAKE = "\x16\x03";
const MAX_FIRST_BYTES = 1 << 14;

const claimed = new WeakSet();
const targets = new WeakMap();
const reporters = new WeakMap();
let postponed;

/** Marks a socket as one whose requests are reported by its client's hook. */
const claimSocket = (socket) => claimed.add(socket);
const isClaimed = (socket) => claimed.has(socket);

function install() {
  // A pool may lend a socket to later requests, so its callbacks must not keep the label of the first.
  const { connect } = net.Socket.prototype;
  net.Socket.prototype.connect = function (...given) {
    // `net.connect` passes its arguments as one array.
    const parts = Array.isArray(given[0]) ? given[0] : given;
    inspectFirstBytes(this, targetOf(parts));
    if (postponed && parts[0]?.port) parts[0] = postponed.gate(this, parts[0]);
    return runDetached(() => connect.apply(this, given));
  };
  const connectSecurely = tls.connect;
  tls.connect = (...given) => {
    const socket = runDetached(() => connectSecurely(...given));
    const { socket: carrier, servername } = given.find((value) => typeof value === "object") ?? {};
    if (carrier) claimSocket(carrier);
    const target = targets.get(carrier) ?? targetOf(given);
    inspectFirstBytes(socket, carrier && servername ? { ...target, host: servername } : target);
    return socket;
  };
}

/** Returns the host and port in the arguments of `connect`. A Unix socket has its path for a host. */
function targetOf([first, second]) {
  if (typeof first === "object")
    return { host: first?.path || first?.host || "localhost", port: Number(first?.port) || 0 };
  if (Number.isNaN(Number(first))) return { host: String(first), port: 0 };
  return { host: typeof second === "string" ? second : (second?.host ?? "localhost"), port: Number(first) };
}

function protocolOf(text) {
  if (REQUEST_LINE.test(text)) return "http";
  const mayBecomeHttp = HTTP_METHODS.some((method) => method.startsWith(text) || text.startsWith(method));
  return text.startsWith(TLS_HANDSHAKE) || (mayBecomeHttp && !text.includes("\n")) ? "unknown" : "other";
}

function inspectFirstBytes(socket, target) {
  const isInspected = targets.has(socket);
  targets.set(socket, target);
  // The connection belongs to the trial and the tool that opened it.
  reporters.set(
    socket,
    AsyncResource.bind((protocol) => new Call().connect(targets.get(socket), protocol)),
  );
  if (isInspected) return;
  let isDecided = false;

  function isRefused(chunks) {
    const text = chunks.map((chunk) => chunk.slice(0, MAX_FIRST_BYTES).toString("latin1")).join("");
    if (!text) return false;
    const [, host, port] = TUNNEL_LINE.exec(text) ?? [];
    // A tunnel is judged by what is sent through it.
    if (host) targets.set(socket, { host, port: Number(port) });
    isDecided = !host;
    return isDecided && reporters.get(socket)(protocolOf(text)).action === "refuse";
  }

  const chunksOf = { _write: (chunk) => [chunk], _writev: (entries) => entries.map(({ chunk }) => chunk) };
  for (const name of ["_write", "_writev"]) {
    const write = socket[name];
    socket[name] = function (...given) {
      if (!isDecided && !claimed.has(socket) && isRefused(chunksOf[name](given[0]))) return given.at(-1)(refusal());
      return write.apply(this, given);
    };
  }
}

/** Keeps sockets from looking up their host, and so from connecting, until `open` is called. */
class ConnectionGate {
  #waiting = [];
  #isOpen = false;

  gate(socket, options) {
    const { host = "localhost" } = options;
    const lookUpHost = net.isIP(host) ? dns.lookup : (options.lookup ?? dns.lookup);
    const lookup = (_name, ...rest) => this.#waiting.push(AsyncResource.bind(() => lookUpHost(host, ...rest)));
    const { end } = socket;
    // `end` waits for a connection, which may now never come.
    socket.end = (...given) => (this.#isOpen ? end.apply(socket, given) : socket.destroy());
    // Node looks up only names.
    return { ...options, host: net.isIP(host) ? "localhost" : host, lookup };
  }

  open = () => {
    this.#isOpen = true;
    for (const lookUp of this.#waiting.splice(0)) lookUp();
  };
}

/** Runs `work`. The sockets that it opens stay unconnected until the returned `connectNow` is called. */
function postponeConnecting(work) {
  const gate = (postponed = new ConnectionGate());
  try {
    return { result: work(), connectNow: gate.open };
  } finally {
    postponed = undefined;
  }
}

module.exports = { claimSocket, install, isClaimed, postponeConnecting };
