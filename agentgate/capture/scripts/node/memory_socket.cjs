// Stands in for the connection of a call that agentgate answers.
"use strict";

const { Duplex } = require("node:stream");
const { clearTimeout, setTimeout } = require("node:timers");

/** A socket that leads nowhere. It discards what the client writes, and gives it what is passed to `deliver`. */
class MemorySocket extends Duplex {
  connecting = false;
  #closing = new AbortController();
  #idleTimer;

  /** Aborts when the socket is destroyed. */
  get signal() {
    return this.#closing.signal;
  }

  deliver(bytes) {
    this.#idleTimer?.refresh();
    if (!this.destroyed) this.push(bytes);
  }

  setTimeout(milliseconds, listener) {
    clearTimeout(this.#idleTimer);
    this.#idleTimer = milliseconds > 0 ? setTimeout(() => this.emit("timeout"), milliseconds).unref() : undefined;
    return listener ? this.once("timeout", listener) : this;
  }

  destroySoon() {
    this.destroy();
  }

  _read() {}

  _write(_chunk, _encoding, done) {
    done();
  }

  _destroy(error, done) {
    clearTimeout(this.#idleTimer);
    this.#closing.abort();
    done(error);
  }
}

for (const name of ["ref", "unref", "setKeepAlive", "setNoDelay"]) {
  MemorySocket.prototype[name] = function () {
    return this;
  };
}

module.exports = { MemorySocket };
