// Which trial and which wrapped tool the running code works for.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");

const TRIAL_HEADER = "x-agentgate-trial";
const INHERITED_LABEL = process.env.AGENTGATE_TRIAL_LABEL || null;

// agentgate_tools.mjs uses the same two stores. They hold `{ label }` and `{ number }`, each of which gains
// `isOver` when its request or tool ends, because a queue or a timer may carry it on to unrelated work.
const { trials, tools } = (globalThis[Symbol.for("agentgate.context")] ??= {
  trials: new AsyncLocalStorage(),
  tools: new AsyncLocalStorage(),
});

/** Returns the label of the trial being served, or null where that is not certain. */
function currentLabel() {
  const trial = trials.getStore();
  if (!trial) return INHERITED_LABEL;
  return trial.isOver ? null : trial.label;
}

/** Returns the number of the wrapped tool that is running, 0 if it has none, or null outside of one. */
function currentTool() {
  const tool = tools.getStore();
  return tool && !tool.isOver ? tool.number : null;
}

/** Starts something that later requests may share, such as a pooled socket, outside of any trial or tool. */
function runDetached(work) {
  if (trials.getStore()) return trials.run(undefined, runDetached, work);
  return tools.getStore() ? tools.run(undefined, work) : work();
}

module.exports = { TRIAL_HEADER, currentLabel, currentTool, runDetached, trials };
