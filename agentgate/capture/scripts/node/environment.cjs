// The variables that agentgate sets: undone for this process where they must be, and kept for its children.
"use strict";

const path = require("node:path");

const ENTRY = path.join(__dirname, "listen.cjs");
const PYTHON_LISTENER = path.join(__dirname, "..", "python", "site");
const PRELOAD =
  /--import=data:\S*listen\.cjs\S*/.exec(process.env.NODE_OPTIONS)?.[0] ?? `--require ${JSON.stringify(ENTRY)}`;
const OWN_NAMES = ["AGENTGATE_LISTENER", "AGENTGATE_OFFLINE", "AGENTGATE_PROXY", "AGENTGATE_RESTORE"];
const OWN_VARIABLES = Object.fromEntries(Object.entries(process.env).filter(([name]) => OWN_NAMES.includes(name)));

const restored = [];

/** Puts back the base URLs that were pointed at agentgate's proxy for programs in other languages. */
function install() {
  for (const [name, original] of Object.entries(JSON.parse(OWN_VARIABLES.AGENTGATE_RESTORE || "{}"))) {
    const redirected = process.env[name];
    if (!redirected?.startsWith(OWN_VARIABLES.AGENTGATE_PROXY)) continue;
    restored.push({ name, original, redirected });
    if (original === null) delete process.env[name];
    else process.env[name] = original;
  }
}

/** Returns a copy of an environment in which Node and Python load their listeners, and others use the proxy. */
function childEnvironment(given) {
  const env = {};
  // Node passes on inherited properties too.
  for (const name in given) env[name] = given[name];
  Object.assign(env, OWN_VARIABLES);
  for (const { name, original, redirected } of restored) {
    if ((env[name] ?? null) === original) env[name] = redirected;
  }
  const nodeOptions = String(env.NODE_OPTIONS ?? "");
  if (!nodeOptions.includes(PRELOAD)) env.NODE_OPTIONS = `${PRELOAD} ${nodeOptions}`.trim();
  const folders = env.PYTHONPATH ? String(env.PYTHONPATH).split(path.delimiter) : [];
  const others = folders.filter((folder) => folder !== PYTHON_LISTENER);
  env.PYTHONPATH = [PYTHON_LISTENER, ...others].join(path.delimiter);
  return env;
}

module.exports = { ENTRY, childEnvironment, install };
