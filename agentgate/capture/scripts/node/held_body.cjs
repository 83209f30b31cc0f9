// Holds back what a client writes to a request until the body is whole, since agentgate must see it
// before anything is sent.
"use strict";

const { AsyncResource } = require("node:async_hooks");
const { clearTimeout, setTimeout } = require("node:timers");
const { MAX_BODY_BYTES, unreported } = require("./calls.cjs");

// A client that has not finished a body of unknown length by then is streaming, or waits to hear from the
// server. A body of known length may pause this long between writes.
const MAX_WAIT_MS = 100;
// A client that has written this much of a body of unknown length is asked to wait for `drain`.
const HIGH_WATER_BYTES = 1 << 20;

/** Returns the bytes of a call to `write` or `end`, or null if it has none. */
function copyChunk(chunk, encoding) {
  if (typeof chunk !== "string" && !(chunk instanceof Uint8Array)) return null;
  return Buffer.from(chunk, typeof encoding === "string" ? encoding : undefined);
}

/**
 * Calls `onBody` once, with the body, or with null if the request has to start without it, and then writes
 * what was held. If the request is destroyed first, `onDestroyed` is called instead.
 */
class HeldBody {
  #chunks = [];
  #size = 0;
  #isHeld = true;
  #timer = setTimeout(() => this.release(), MAX_WAIT_MS);
  #markReported;
  #reported = new Promise((resolve) => (this.#markReported = resolve));
  #onBody;
  #write;

  constructor(stream, { declaredLength, onBody, onDestroyed }) {
    const { write, end, destroy } = stream;
    // The request belongs to the trial and the tool that made it, whoever writes its last byte.
    this.#onBody = AsyncResource.bind(onBody);
    this.#write = write.bind(stream);
    unreported.add(this.#reported);
    stream.write = (...given) => {
      if (!this.#isHeld || !this.#hold(given, declaredLength())) return write.apply(stream, given);
      return declaredLength() > 0 || this.#size < HIGH_WATER_BYTES;
    };
    stream.end = (...given) => {
      if (this.#isHeld) this.release(copyChunk(...given) ?? Buffer.alloc(0));
      return end.apply(stream, given);
    };
    stream.destroy = (...given) => {
      const wasHeld = this.#stopHolding();
      destroy.apply(stream, given);
      if (wasHeld) onDestroyed?.();
      return stream;
    };
  }

  /** Starts the request. `last` completes the body, and is for the caller to write. */
  release(last = null) {
    if (!this.#stopHolding()) return;
    this.#onBody(last && Buffer.concat([...this.#chunks, last]));
    for (const chunk of this.#chunks.splice(0)) this.#write(chunk);
  }

  /** Returns whether the write was held. If not, the request has started. */
  #hold(given, declaredLength) {
    const chunk = copyChunk(...given);
    this.#size += chunk?.length ?? 0;
    if (!chunk || this.#size > MAX_BODY_BYTES || declaredLength > MAX_BODY_BYTES) this.release();
    else if (this.#size >= declaredLength) this.release(chunk);
    if (!this.#isHeld) return false;
    this.#chunks.push(chunk);
    if (declaredLength > 0) this.#timer.refresh();
    const callback = given.find((value) => typeof value === "function");
    if (callback) process.nextTick(callback);
    return true;
  }

  #stopHolding() {
    const wasHeld = this.#isHeld;
    this.#isHeld = false;
    clearTimeout(this.#timer);
    unreported.delete(this.#reported);
    this.#markReported();
    return wasHeld;
  }
}

module.exports = { HeldBody };
