// Reads the enclosing tool from older copies of agentgate_tools.mjs, which keep it to themselves.
// Such a copy subscribes to undici's requests, and marks those for the proxy with "LABEL/TOOL".
"use strict";

const diagnostics = require("node:diagnostics_channel");

const { AGENTGATE_PROXY } = process.env;
const markers = [];

function install() {
  const { subscribe } = diagnostics;
  diagnostics.subscribe = function (name, subscriber) {
    if (name === "undici:request:create" && String(subscriber).includes("innerLabel")) markers.push(subscriber);
    return subscribe.call(this, name, subscriber);
  };
}

/** Returns the number of the tool that an older wrapper is recording, or null. */
function recordedTool() {
  let number = null;
  const addHeader = (_name, value) => (number = Number(value.split("/").at(-1)));
  for (const mark of markers) mark({ request: { origin: AGENTGATE_PROXY, path: "/", headers: [], addHeader } });
  return number;
}

module.exports = { install, recordedTool };
