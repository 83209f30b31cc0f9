// Runs at the start of a Node process, and logs the path of each file that it imports or reads.
// Paths are appended to the file that AGENTGATE_LOADS names, each ended by a null byte.
"use strict";

const fs = require("node:fs");
const { resolve } = require("node:path");
const { fileURLToPath } = require("node:url");

const LOG = process.env.AGENTGATE_LOADS;
const { openSync, writeSync, closeSync } = fs;
const logged = new Set();

function logPath(name) {
  try {
    if (typeof name !== "string" && !(name instanceof URL)) return;
    const path = String(name).startsWith("file:") ? fileURLToPath(name) : resolve(name);
    if (logged.has(path)) return;
    logged.add(path);
    const descriptor = openSync(LOG, fs.constants.O_WRONLY | fs.constants.O_APPEND);
    writeSync(descriptor, `${path}\0`);
    closeSync(descriptor);
  } catch {
    // Nothing that goes wrong here may reach the user's program.
  }
}

/** The inspector is the one interface that names CommonJS and ES modules alike, on every version of Node. */
function logScripts() {
  const session = new (require("node:inspector").Session)();
  session.connect();
  session.on("Debugger.scriptParsed", ({ params }) => {
    if (/^(?:file:|\/)/.test(params.url)) logPath(params.url);
  });
  session.post("Debugger.enable");
  session.post("Debugger.setSkipAllPauses", { skip: true });
  process.once("exit", () => session.disconnect());
}

function logReads(owner, name) {
  owner[name] = new Proxy(owner[name], {
    apply(read, self, given) {
      logPath(given[0]);
      return Reflect.apply(read, self, given);
    },
  });
}

try {
  if (LOG) {
    // If scripts cannot be seen this throws, and the process logs nothing instead of a misleading part.
    logScripts();
    logPath(process.argv[1]);
    logReads(fs, "createReadStream");
    for (const name of ["readFile", "readdir"]) {
      logReads(fs, name);
      logReads(fs, `${name}Sync`);
      logReads(fs.promises, name);
    }
    require("node:module").syncBuiltinESMExports();
  }
} catch {
  // The program runs as it would without this script.
}
