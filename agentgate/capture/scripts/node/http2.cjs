// Hooks `http2`, which the AWS SDK's Bedrock client and gRPC use. The client gets Node's own session and
// streams. A stream is kept pending until agentgate has seen its body, and a session connects only once one
// of its streams has to be sent.
"use strict";

const http2 = require("node:http2");
const { setImmediate } = require("node:timers");
const calls = require("./calls.cjs");
const { guard, isOffline, reportProblem } = require("./connection.cjs");
const { HeldBody } = require("./held_body.cjs");
const { isClaimed, postponeConnecting } = require("./sockets.cjs");

const { NGHTTP2_FLAG_END_HEADERS } = http2.constants;

function install() {
  const { connect } = http2;
  http2.connect = Object.defineProperties((authority, ...rest) => {
    let ownSocket;
    const { createConnection } = rest[0] ?? {};
    if (createConnection)
      rest[0] = { ...rest[0], createConnection: (...given) => (ownSocket = createConnection(...given)) };
    const { result: session, connectNow } = postponeConnecting(() => connect(authority, ...rest));
    guard("hook an HTTP/2 session", () => hookSession(session, ownSocket, connectNow));
    return session;
  }, Object.getOwnPropertyDescriptors(connect));
}

function hookSession(session, ownSocket, connectNow) {
  // Node has no public way to start a stream later than it is made.
  const queueKey = Object.getOwnPropertySymbols(session).find((key) => key.description === "kPendingRequestCalls");
  if (!queueKey) {
    connectNow();
    reportProblem("HTTP/2 calls cannot be seen in this version of Node");
    return;
  }
  const { request } = session;
  let hasStreams = false;
  session.request = (...given) => {
    // A socket that undici claimed carries requests that its dispatcher has reported.
    if (isClaimed(ownSocket)) return request.apply(session, given);
    hasStreams = true;
    const { stream, start } = makePendingStream(session, queueKey, () => request.apply(session, given));
    intercept(stream, () => {
      connectNow();
      if (session.connecting) session.once("connect", start);
      else start();
    });
    return stream;
  };
  setImmediate(() => {
    if (hasStreams || session.destroyed || !session.connecting) return;
    // The client may be waiting for the connection before it makes its first request.
    const canPretend = isOffline && !ownSocket && !session.pendingSettingsAck;
    if (canPretend) session.emit("connect", session, session.socket);
    else connectNow();
  });
}

/** Makes a stream as Node does while a session is connecting, and returns it with the function that starts it. */
function makePendingStream(session, queueKey, makeStream) {
  const queue = (session[queueKey] = []);
  Object.defineProperty(session, "connecting", { value: true, configurable: true });
  try {
    return { stream: makeStream(), start: queue[0] };
  } finally {
    delete session.connecting;
    session[queueKey] = null;
  }
}

function intercept(stream, send) {
  const { sentHeaders } = stream;
  const headers = calls.normalizeHeaders(sentHeaders);
  const scheme = sentHeaders[":scheme"] ?? "https";
  const authority = String(sentHeaders[":authority"] ?? headers.host).replace(
    scheme === "https" ? /:443$/ : /:80$/,
    "",
  );
  const url = `${scheme}://${authority}${sentHeaders[":path"] ?? ""}`;

  function onBody(body) {
    const call = new calls.Call();
    const reply = call.request({ method: sentHeaders[":method"], url, headers }, body);
    if (reply.action === "watch") watchStream(stream, call);
    if (reply.action === "watch" || reply.action === "ignore") send();
    else if (reply.action === "answer") answerStream(stream, reply);
    else process.nextTick(() => stream.destroy(calls.refusal()));
  }

  if (stream.destroyed) return;
  if (stream.writableEnded) onBody(Buffer.alloc(0));
  else new HeldBody(stream, { declaredLength: () => Number(headers["content-length"]), onBody });
}

function watchStream(stream, call) {
  const { close, destroy, push } = stream;
  let hasResponse = false;
  // Node emits `response` a tick after the headers arrive, by which time it may have pushed data.
  const early = [];
  const inOrder = (report) => (hasResponse ? report() : early.push(report));
  let declaredLength = NaN;
  let size = 0;
  stream.prependOnceListener("response", (headers) => {
    hasResponse = true;
    if (!stream.headRequest) declaredLength = Number(headers["content-length"]);
    call.response(headers[":status"], calls.normalizeHeaders(headers));
    for (const report of early) report();
  });
  stream.push = (chunk, ...rest) => {
    size += chunk?.length ?? 0;
    // Node also ends the data of a stream that was reset, or whose connection was lost.
    const isCutOff = Boolean(stream.rstCode) || stream.destroyed;
    if (chunk !== null) inOrder(() => call.data(chunk));
    else inOrder(() => call.end(isCutOff || size < declaredLength ? "broken" : ""));
    return push.call(stream, chunk, ...rest);
  };
  stream.close = (...given) => {
    const isSessionLost = stream.session?.socket?.destroyed ?? true;
    if (isSessionLost) call.fail({ code: "ECONNRESET" });
    else call.leave();
    return close.apply(stream, given);
  };
  stream.destroy = (error, ...rest) => {
    if (stream.closed || stream.session?.destroyed) call.fail(error?.cause ?? error);
    else call.leave(error);
    return destroy.call(stream, error, ...rest);
  };
}

/** Plays an answer on a stream that is never started. */
async function answerStream(stream, reply) {
  const closing = new AbortController();
  stream._write = (_chunk, _encoding, done) => done();
  stream._writev = (_chunks, done) => done();
  stream._final = (done) => done();
  stream._read = () => {};
  // A pending stream would wait to be started before it closed.
  stream.close = (_code, onClosed) => stream.once("close", onClosed ?? (() => {})).destroy();
  stream.once("close", () => closing.abort()).once("end", () => stream.destroy());
  await new Promise(setImmediate);
  await calls.waitForHeaders(reply, closing.signal);
  if (stream.destroyed) return;
  stream.emit("response", { ":status": reply.status, ...calls.answerHeaders(reply) }, NGHTTP2_FLAG_END_HEADERS);
  for await (const piece of calls.pacedPieces(reply, closing.signal)) stream.push(piece);
  if (reply.end === "broken") stream.destroy(calls.cutOff());
  else stream.push(null);
}

module.exports = { install };
