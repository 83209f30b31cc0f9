// Watches and answers undici's response handlers. They have two interfaces: the callbacks `onHeaders`,
// `onData` and so on, and since undici 7 `onResponseStart`, `onResponseData` and so on, with a controller.
"use strict";

const { STATUS_CODES } = require("node:http");
const { answerHeaders, cutOff, normalizeHeaders, pacedPieces, refusal, waitForHeaders } = require("./calls.cjs");
const { guard } = require("./connection.cjs");

const websocket = () => require("./websocket.cjs");
const usesController = (handler) => typeof handler.onRequestStart === "function";

/** Returns a handler that reports each event to agentgate, and then passes it on unchanged. */
function watchHandler(handler, call) {
  const fail = (error) => {
    // An aborted call and an invalid one are the client's doing, and say nothing about the server.
    const isAborted = ["AbortError", "TimeoutError"].includes(error?.name);
    if (isAborted || error?.code === "UND_ERR_INVALID_ARG") call.leave(error);
    else call.fail(error);
  };
  const reports = {
    onHeaders: (status, headers) => call.response(status, normalizeHeaders(headers)),
    onData: (chunk) => call.data(chunk),
    onComplete: () => call.end(),
    onError: fail,
    onUpgrade: (_status, _headers, socket) => websocket().watchSocket(socket, call),
    onResponseStart: (_controller, ...given) => reports.onHeaders(...given),
    onResponseData: (_controller, chunk) => call.data(chunk),
    onResponseEnd: () => call.end(),
    onResponseError: (controller, error) => (controller?.aborted ? call.leave(error) : fail(error)),
    onRequestUpgrade: (_controller, ...given) => reports.onUpgrade(...given),
  };
  const noteLeaving = (abort) => (reason) => {
    call.leave(reason);
    return abort(reason);
  };
  return new Proxy(handler, {
    get(_target, name) {
      const member = handler[name];
      if (typeof member !== "function") return member;
      if (name === "onConnect") return (abort, ...rest) => handler.onConnect(noteLeaving(abort), ...rest);
      return (...given) => {
        if (Object.hasOwn(reports, name)) guard("watch a response", () => reports[name](...given));
        return member.apply(handler, given);
      };
    },
  });
}

/** Plays the part of a connection towards a handler of either interface. */
class Controller {
  paused = false;
  reason = null;
  rawHeaders = [];
  #handler;
  #ending = new AbortController();
  #wake;

  constructor(handler) {
    this.#handler = handler;
  }

  get signal() {
    return this.#ending.signal;
  }

  get aborted() {
    return this.reason !== null;
  }

  pause() {
    this.paused = true;
  }

  resume = () => {
    this.paused = false;
    this.#wake?.();
  };

  abort = (reason) => {
    if (this.signal.aborted) return;
    this.reason = reason ?? new DOMException("The operation was aborted.", "AbortError");
    this.#ending.abort();
    this.resume();
    failHandler(this.#handler, this.reason, this);
  };

  start() {
    this.#deliver("onRequestStart", [{}], "onConnect", [this.abort]);
  }

  respond(status, headers) {
    const text = STATUS_CODES[status] ?? "";
    this.#setRawHeaders(headers);
    this.#deliver("onResponseStart", [status, headers, text], "onHeaders", [
      status,
      this.rawHeaders,
      this.resume,
      text,
    ]);
  }

  upgrade(headers, socket) {
    this.#setRawHeaders(headers);
    this.#deliver("onRequestUpgrade", [101, headers, socket], "onUpgrade", [101, this.rawHeaders, socket]);
    this.#ending.abort();
  }

  async write(chunk) {
    if (this.paused) await new Promise((resolve) => (this.#wake = resolve));
    this.#deliver("onResponseData", [chunk], "onData", [chunk]);
  }

  end() {
    this.#deliver("onResponseEnd", [{}], "onComplete", [[]]);
    this.#ending.abort();
  }

  #setRawHeaders(headers) {
    this.rawHeaders = Object.entries(headers).flatMap((pair) => pair.map((text) => Buffer.from(text, "latin1")));
  }

  #deliver(method, methodArguments, callback, callbackArguments) {
    if (this.signal.aborted) return;
    if (usesController(this.#handler)) this.#handler[method]?.(this, ...methodArguments);
    else if (this.#handler[callback]?.(...callbackArguments) === false) this.pause();
  }
}

/** Gives a handler agentgate's answer, or a connection error if the call was refused. */
async function answerHandler(handler, { call, reply, request, isUpgrade }) {
  const controller = new Controller(handler);
  try {
    // undici never calls back before `dispatch` has returned.
    await undefined;
    if (reply.action !== "answer") throw refusal();
    controller.start();
    if (isUpgrade) {
      controller.upgrade(websocket().acceptHeaders(request.headers), new (websocket().AnsweredSocket)(call, reply));
      return;
    }
    await waitForHeaders(reply, controller.signal);
    if (controller.signal.aborted) return;
    controller.respond(reply.status, { ...answerHeaders(reply) });
    for await (const piece of pacedPieces(reply, controller.signal)) await controller.write(piece);
    if (reply.end === "broken") throw cutOff();
    controller.end();
  } catch (error) {
    controller.abort(error);
  }
}

function failHandler(handler, error, controller) {
  if (usesController(handler)) handler.onResponseError?.(controller, error);
  else handler.onError?.(error);
}

module.exports = { answerHandler, failHandler, watchHandler };
