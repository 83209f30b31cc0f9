// This thread's connection to agentgate. Reads and writes block, so a report has left the process before
// the agent runs again, nothing is lost at `process.exit()`, and the event loop is never kept alive.
"use strict";

const { readSync, writeSync } = require("node:fs");
const { Socket } = require("node:net");

const { AGENTGATE_LISTENER = "", AGENTGATE_OFFLINE, AGENTGATE_SPAWN } = process.env;
const isOffline = AGENTGATE_OFFLINE === "1";
const PREFIX_BYTES = 8;
const NO_BODY = Buffer.alloc(0);

let socket;

/** Connects and says hello. If that fails, agentgate counts as unreachable from then on. */
function open() {
  const [, port, channel] = /^(\d+)\/(.*)$/.exec(AGENTGATE_LISTENER) ?? [];
  // Node puts off connecting to an IP address until the next tick, but not to a name that resolves at once.
  const lookup = (_name, _options, found) => found(null, "127.0.0.1", 4);
  try {
    socket = new Socket().on("error", close).pause();
    socket.connect({ host: "agentgate", port: Number(port), lookup, autoSelectFamily: false });
    socket.setNoDelay(true).unref();
    // Node has no public way to make a socket block.
    socket._handle.setBlocking(true);
  } catch {
    close();
  }
  tell({ op: "hello", channel, pid: process.pid, runtime: "node", spawn: AGENTGATE_SPAWN || null });
}

function close() {
  socket?.destroy();
  socket = undefined;
}

/** Repeats `readSync` or `writeSync` until it has covered the whole buffer. */
function transfer(move, buffer) {
  for (let done = 0; done < buffer.length;) {
    try {
      const count = move(socket._handle.fd, buffer, done, buffer.length - done);
      if (count === 0) throw new Error("agentgate closed the connection");
      done += count;
    } catch (error) {
      if (error.code !== "EINTR") throw error;
    }
  }
  return buffer;
}

/** Sends a message that has no reply. It never throws. */
function tell(message, body = NO_BODY) {
  if (!socket) return;
  const header = Buffer.from(JSON.stringify(message));
  const prefix = Buffer.allocUnsafe(PREFIX_BYTES);
  prefix.writeUInt32BE(header.length, 0);
  prefix.writeUInt32BE(body.length, 4);
  try {
    transfer(writeSync, Buffer.concat([prefix, header, body]));
  } catch {
    close();
  }
}

/** Sends a message and returns the reply with its `body`. Without agentgate, only a replay refuses the call. */
function ask(message, body) {
  tell(message, body);
  const read = (length) => transfer(readSync, Buffer.allocUnsafe(length));
  try {
    const prefix = read(PREFIX_BYTES);
    return { ...JSON.parse(read(prefix.readUInt32BE(0))), body: read(prefix.readUInt32BE(4)) };
  } catch {
    close();
    return { action: isOffline ? "refuse" : "ignore" };
  }
}

const reportProblem = (message) => tell({ op: "problem", message });

/** Runs a part of the listener. If it throws, agentgate is told and the agent is not. */
function guard(purpose, work) {
  try {
    return work();
  } catch (error) {
    return reportProblem(`the Node listener could not ${purpose}: ${error?.message}`);
  }
}

module.exports = { ask, guard, isOffline, open, reportProblem, tell };
