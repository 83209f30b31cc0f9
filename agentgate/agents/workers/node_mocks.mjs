// Lets a Node worker's framework adapter answer tools from a case's mocks. Nothing is matched here: agentgate
// answers each call, just as it answers a wrapped tool's.
let mocked = [];
let ask;
let hasWrappers;

/**
 * Call this before every call of the agent. `names` is the request's `mocks`, if it has any, and `reachable` names
 * the tools that the adapter intercepts. It throws if a mock is known to have no effect.
 */
export async function beginMocks(names, reachable = []) {
  mocked = names ?? [];
  if (!mocked.length) return;
  // This must be read before the import below, which sets it too.
  hasWrappers ??= Symbol.for("agentgate.wrappers") in globalThis;
  ({ ask } = await import("../../capture/scripts/agentgate_tools.mjs"));
  const replaced = [...reachable].filter((name) => mocked.includes(name));
  askOrThrow({ op: "mocks", replaced, wrappers: hasWrappers });
}

/** Returns the mock's result or throws its error. A tool that has no mock is run with `runReal`. */
export function intercept(name, args, runReal) {
  if (!mocked.includes(name)) return runReal();
  const { result = null, error } = askOrThrow({ op: "begin", name, args: args ?? {} }).recorded;
  if (error) throw Object.assign(new Error(error.message), { name: error.type });
  return result;
}

function askOrThrow(message) {
  const reply = ask(message);
  if (reply.refused) throw new Error(reply.refused);
  return reply;
}
