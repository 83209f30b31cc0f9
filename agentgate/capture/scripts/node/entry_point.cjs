// Undoes the one way in which preloading with `--import` could stop a program from starting.
"use strict";

const Module = require("node:module");
const { extname } = require("node:path");
const { isMainThread } = require("node:worker_threads");

const LOADER_FLAG = /(?:^|\s)--(?:import|loader|experimental-loader)\b/g;
const ENTRY_AS_COMMONJS = `export async function resolve(specifier, context, next) {
  const resolved = await next(specifier, context);
  return context.parentURL ? resolved : { ...resolved, format: "commonjs" };
}`;

function isKnownToModuleLoader(extension) {
  if (["", ".js", ".cjs", ".mjs", ".wasm"].includes(extension)) return true;
  return Boolean(process.features.typescript) && /^\.[cm]?ts$/.test(extension) && !require.extensions[extension];
}

/**
 * Any `--import` sends the entry point through the ES module loader, which refuses extensions that
 * CommonJS accepts, as in `node -r ts-node/register agent.ts`. Such a file is handed back to CommonJS.
 */
function keepCommonJs() {
  if (!isMainThread || isKnownToModuleLoader(extname(process.argv[1] ?? ""))) return;
  const flags = [process.env.NODE_OPTIONS, ...process.execArgv].join(" ");
  const isOnlyLoader = flags.match(LOADER_FLAG)?.length === 1;
  if (isOnlyLoader) Module.register?.(`data:text/javascript,${encodeURIComponent(ENTRY_AS_COMMONJS)}`);
}

module.exports = { keepCommonJs };
