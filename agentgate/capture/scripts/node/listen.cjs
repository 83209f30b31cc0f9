// Runs inside a Node agent, before its own code, and reports its outgoing calls to agentgate.
// It knows nothing of providers: agentgate decides which calls to ignore, watch or answer.
"use strict";

const connection = require("./connection.cjs");

const HOOKS = [
  "environment",
  "sockets",
  "undici",
  "http",
  "http2",
  "children",
  "servers",
  "ai_sdk",
  "released_wrapper",
];

function listen() {
  // Tool wrappers look for this to learn that a listener is present.
  globalThis[Symbol.for("agentgate.telling")] = require("./calls.cjs").unreported;
  connection.open();
  for (const name of HOOKS) connection.guard(`hook ${name}`, () => require(`./${name}.cjs`).install());
  require("node:module").syncBuiltinESMExports();
}

if (process.env.AGENTGATE_LISTENER && !(Symbol.for("agentgate.telling") in globalThis)) listen();
require("./entry_point.cjs").keepCommonJs();
