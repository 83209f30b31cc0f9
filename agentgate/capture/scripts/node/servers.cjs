// Carries the trial's label from a request that this process serves to the calls which that request causes.
"use strict";

const net = require("node:net");
const timers = require("node:timers");
const { tell } = require("./connection.cjs");
const { TRIAL_HEADER, runDetached, trials } = require("./context.cjs");

const REQUEST_EVENTS = ["request", "checkContinue", "checkExpectation"];

const openRequests = new Set();
let clock = 0;
let isServing = false;
let areLabelsMixed = false;

/**
 * A labelled request while it is being served.
 *
 * A queue that one request started may run another's job under the first one's label. The sign of that is a
 * request which makes no model call of its own, and is served by the code of one that does. A request that
 * only waited for a lock goes on to make its own call.
 */
class ServedRequest {
  #startedAt = ++clock;
  #lastCallAt = 0;
  #callsInFlight = 0;
  #helpers = new Set();
  #hasResumed = false;

  constructor(label) {
    this.label = label;
    openRequests.add(this);
  }

  get isOver() {
    return areLabelsMixed || !openRequests.has(this);
  }

  /** Notes a model call under this label, and returns the function that notes its end. */
  noteCall() {
    if (!this.isOver) this.#lastCallAt = ++clock;
    this.#callsInFlight++;
    return () => this.#callsInFlight--;
  }

  /** Notes which request's code is settling a promise that this one made, or ending its response. */
  noteHelper() {
    const other = trials.getStore();
    if (!(other instanceof ServedRequest) || !other.#mayHaveCalledFor(this)) return;
    this.#helpers.add(other);
    timers.setImmediate(() => (this.#hasResumed = true)).unref();
  }

  /** Tells agentgate, before the response is sent, if this request's calls may be mixed up with another's. */
  end() {
    this.noteHelper();
    const wasServedByAnother = this.#helpers.size > 0 && !this.#lastCallAt;
    if (!this.isOver && (wasServedByAnother || [...openRequests].some((other) => this.#seemsToServe(other)))) {
      areLabelsMixed = true;
      tell({ op: "labels_mixed" });
    }
    openRequests.delete(this);
  }

  #seemsToServe(other) {
    const hasHelped = other.#hasResumed && other.#helpers.has(this);
    return this.#mayHaveCalledFor(other) && (hasHelped || this.#callsInFlight > 0);
  }

  #mayHaveCalledFor(other) {
    return other.label !== this.label && !other.#lastCallAt && this.#lastCallAt > other.#startedAt;
  }
}

function install() {
  // The servers of http, https and http2 all inherit this method.
  const { emit } = net.Server.prototype;
  net.Server.prototype.emit = function (event, ...given) {
    const [first, second] = given;
    const dispatch = () => emit.call(this, event, ...given);
    if (REQUEST_EVENTS.includes(event)) return serve(first?.headers?.[TRIAL_HEADER], first, second, dispatch);
    if (event === "stream") return serve(second?.[TRIAL_HEADER], first, first, dispatch);
    return dispatch();
  };
}

function serve(label, request, response, dispatch) {
  if (typeof label !== "string" || !label) return dispatch();
  // An HTTP/2 server emits `request` from within `stream`.
  if (request.stream && trials.getStore()?.label === label) return dispatch();
  if (!isServing) startServing();
  tell({ op: "serving", trial: label });
  const trial = new ServedRequest(label);
  // Events come from the connection, which is older than the request and may outlive it.
  for (const emitter of new Set([request, response])) {
    const { emit } = emitter;
    emitter.emit = (...given) => trials.run(trial, () => emit.apply(emitter, given));
  }
  const { end } = response;
  response.end = function (...given) {
    trial.end();
    return end.apply(this, given);
  };
  response.once("close", () => trial.end());
  return trials.run(trial, dispatch);
}

/** Installs the guards against a wrong label, which only a server needs to pay for. */
function startServing() {
  isServing = true;
  for (const owner of [globalThis, timers]) {
    const { setInterval } = owner;
    owner.setInterval = (...given) => runDetached(() => setInterval(...given));
  }
  require("node:module").syncBuiltinESMExports();
  const makers = new WeakMap();
  require("node:v8").promiseHooks.createHook({
    init(promise, parent) {
      // A promise with a parent comes from `then` or `await`, and cannot be handed to a queue to settle.
      const trial = parent ? undefined : trials.getStore();
      if (trial instanceof ServedRequest) makers.set(promise, trial);
    },
    settled: (promise) => makers.get(promise)?.noteHelper(),
  });
}

module.exports = { install };
