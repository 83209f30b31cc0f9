// Carries the trial's label from a request that this process serves to the calls which that request causes.
"use strict";

const net = require("node:net");
const timers = require("node:timers");
const { reportProblem, tell } = require("./connection.cjs");
const { TRIAL_HEADER, runDetached, trials } = require("./context.cjs");

const REQUEST_EVENTS = ["request", "checkContinue", "checkExpectation"];
const SHARED_QUEUE =
  "this server makes one request's calls from a queue that another request started, so their trials cannot be " +
  "told apart; set `concurrency: 1`, or run each job inside `withTrial`";

let clock = 0;
let isServing = false;
let areLabelsMixed = false;

/** A labelled request while it is being served. */
class ServedRequest {
  #startedAt = ++clock;
  #lastCallAt = 0;
  #hasEnded = false;
  #wasServedByAnother = false;

  constructor(label) {
    this.label = label;
  }

  get isOver() {
    return this.#hasEnded || areLabelsMixed;
  }

  noteCall() {
    if (!this.isOver) this.#lastCallAt = ++clock;
  }

  /** Notes which request's code is settling a promise that this one made, or ending its response. */
  noteHelper() {
    const other = trials.getStore();
    if (!(other instanceof ServedRequest)) return;
    this.#wasServedByAnother ||= other.label !== this.label && other.#lastCallAt > this.#startedAt;
  }

  /**
   * A request that waited for another's code, and then answers without a call of its own, had its calls made
   * under the other's label. One that only waited for a lock goes on to make its own.
   */
  end() {
    this.noteHelper();
    if (!this.isOver && this.#wasServedByAnother && !this.#lastCallAt) {
      areLabelsMixed = true;
      reportProblem(SHARED_QUEUE);
    }
    this.#hasEnded = true;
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
