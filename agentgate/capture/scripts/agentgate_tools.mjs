// Lets agentgate see, record and replay an agent's tools. Copy this file into your project.
// It needs only Node, and outside agentgate it does nothing.
import { AsyncLocalStorage } from "node:async_hooks";
import { MessageChannel, Worker, receiveMessageOnPort } from "node:worker_threads";

export const TRIAL_HEADER = "x-agentgate-trial";

const PROXY = process.env.AGENTGATE_PROXY;
const REPLY_TIMEOUT_MS = 60_000;

// The trial being served and the tool that is running. Agentgate's listener uses the same two stores.
const { trials, tools } = (globalThis[Symbol.for("agentgate.context")] ??= {
  trials: new AsyncLocalStorage(),
  tools: new AsyncLocalStorage(),
});

// This tells agentgate that tools may yet be wrapped, so that their mocks are not refused in advance.
globalThis[Symbol.for("agentgate.wrappers")] = true;

/** In replay, the recording has no answer for this call. The real tool did not run. */
export class NotRecorded extends Error {}

/**
 * Returns the tool, wrapped so that agentgate sees, records and replays its calls. A first argument that is an
 * object counts as the tool's arguments, and any others go under "...", except a framework's context.
 * `args` chooses the arguments in another way, and `decode` rebuilds a result from its JSON.
 */
export function wrapTool(name, tool, { args = defaultArgs, decode } = {}) {
  if (!PROXY) return tool;
  ask({ op: "declare", name, listening: Symbol.for("agentgate.telling") in globalThis });
  const isAsync = tool.constructor.name === "AsyncFunction";
  return function (...given) {
    const reply = beginCall(name, args(...given));
    if (reply.refused) return deliver(isAsync, () => raise(new NotRecorded(`${name}: ${reply.refused}`)));
    if (reply.recorded) return deliver(isAsync || reply.recorded.promise, () => replay(reply.recorded, decode));
    return runAndReport(reply, decode, () => tool.apply(this, given));
  };
}

function beginCall(name, args) {
  const unknownTypes = [];
  const comparableArgs = toComparable(args, unknownTypes);
  const advice = "which cannot be compared; pass plain data, or give `wrapTool` an `args`";
  const unfit = unknownTypes.length ? `its arguments hold a ${unknownTypes[0]}, ${advice}` : "";
  return ask({ op: "begin", name, args: comparableArgs, unfit });
}

/** Runs the real tool, and reports its result or error once it has one. */
function runAndReport({ id, recording }, decode, runTool) {
  const running = { number: recording ? id : 0, isOver: false };

  function reportResult(result, promise) {
    running.isOver = true;
    const unfit = decode || isPlain(result) ? "" : "its result is not plain JSON; give `wrapTool` a `decode`";
    tell({ op: "end", id, result, promise, unfit });
    return result;
  }

  function reportError(error, promise) {
    running.isOver = true;
    const described = { type: error?.name ?? "Error", message: String(error?.message ?? error) };
    tell({ op: "end", id, error: { ...described, code: error?.code, status: error?.status }, promise });
    throw error;
  }

  let result;
  try {
    result = tools.run(running, runTool);
  } catch (error) {
    reportError(error, false);
  }
  if (typeof result?.then !== "function") return reportResult(result, false);
  return result.then(
    (value) => reportResult(value, true),
    (error) => reportError(error, true),
  );
}

/** Returns an MCP server's URL, or its command as an array, changed so that its calls go through agentgate. */
export function wrapMcp(name, server) {
  if (!PROXY) return server;
  if (Array.isArray(server)) return [...ask({ op: "server", name }).command, ...server];
  const { url } = ask({ op: "server", name, url: String(server) });
  return server instanceof URL ? new URL(url) : url;
}

/** Makes this the output that is checked, whatever the agent returns or prints. */
export function reportOutput(value) {
  if (PROXY) ask({ op: "output", value });
}

/** Runs `work` for the trial with this label, the value of a request's TRIAL_HEADER. Only a job queue needs it. */
export const withTrial = (label, work) => trials.run({ label: label ?? null }, work);

/** Returns the headers that carry the trial's label to another service. */
export const trialHeaders = () => (PROXY && currentLabel() ? { [TRIAL_HEADER]: currentLabel() } : {});

function currentLabel() {
  const trial = trials.getStore() ?? { label: process.env.AGENTGATE_TRIAL_LABEL };
  return trial.isOver ? null : trial.label;
}

/** Returns the headers of a message to agentgate, which also name the tool that is being recorded, if any. */
function messageHeaders() {
  const tool = tools.getStore();
  if (!tool?.number || tool.isOver) return trialHeaders();
  return { [TRIAL_HEADER]: `${currentLabel() ?? ""}/${tool.number}` };
}

const isRecord = (value) => value != null && [Object.prototype, null].includes(Object.getPrototypeOf(value));
const deliver = (asPromise, work) => (asPromise ? Promise.resolve().then(work) : work());

// What a framework passes after a tool's arguments, by a key that it always has or by its class.
const CONTEXT_KEYS = [
  "toolCallId", // The AI SDK
  "toolCall", // OpenAI's Agents SDK
  "toolUseBlock", // Anthropic's tool runner
  "toolUse",
  "recursionLimit", // LangChain
  "sendNotification", // The MCP SDK, version 1
  "mcpReq", // and version 2
];
const CONTEXT_CLASSES = /^(RunContext|CallbackManagerForToolRun|ChatCompletion(Streaming)?Runner)$/;
const isContext = (value) =>
  isRecord(value) ? CONTEXT_KEYS.some((key) => key in value) : CONTEXT_CLASSES.test(value?.constructor?.name);
// An MCP tool without parameters gets nothing else. A model's arguments never hold a function.
const isMcpContext = (value) => typeof (value?.sendNotification ?? value?.mcpReq?.notify) === "function";

function defaultArgs(...given) {
  const rest = given.slice(1).filter((value) => !isContext(value));
  while (rest.length && rest.at(-1) === undefined) rest.pop();
  if (!given.length || isMcpContext(given[0])) return {};
  if (!isRecord(given[0])) return { args: [given[0], ...rest] };
  return rest.length ? { ...given[0], "...": rest } : given[0];
}

const SECRET_NAME = /key$|token$|secret|passw|credential|auth(?!or)|authoriz|cookie|dsn/i;

/** Returns whether JSON shows all of an instance's state, and none of it is named like a secret. */
function isData(value) {
  for (let kind = value.constructor; kind; kind = Object.getPrototypeOf(kind)) {
    if (typeof kind === "function" && /\.#\w/.test(Function.prototype.toString.call(kind))) return false;
  }
  const keys = Object.keys(value);
  const shown = keys.length > 0 && keys.length === Reflect.ownKeys(value).length;
  return shown && {}.toString.call(value) === "[object Object]" && !keys.some((key) => SECRET_NAME.test(key));
}

/** Returns the value with each part that JSON would lose replaced by its type, which is added to `unknown`. */
function toComparable(value, unknown, ancestors = []) {
  if (Object(value) !== value || typeof value.toJSON === "function" || ArrayBuffer.isView(value)) return value;
  if (value instanceof AbortSignal) return undefined;
  if (ancestors.includes(value)) return "<circular>";
  const inner = (item) => toComparable(item, unknown, [...ancestors, value]);
  const fields = (pairs) => Object.fromEntries(pairs.map(([key, item]) => [key, inner(item)]));
  if (Array.isArray(value) || value instanceof Set) return [...value].map(inner);
  if (value instanceof Map) return fields([...value]);
  if (isRecord(value)) return fields(Object.entries(value));
  const whole = !unknown.length && isData(value) && fields(Object.entries(value));
  if (whole && !unknown.length) return whole;
  unknown.push(value.constructor?.name || "Object");
  return `<${unknown.at(-1)}>`;
}

function raise(error) {
  throw error;
}

function isPlain(value, depth = 0) {
  if (value == null || ["string", "boolean"].includes(typeof value) || Number.isFinite(value)) return true;
  const holds = Array.isArray(value) || isRecord(value);
  return holds && depth < 40 && Object.values(value).every((item) => isPlain(item, depth + 1));
}

function replay({ result = null, error }, decode) {
  if (!error) return decode ? decode(result) : result;
  const { type, message, ...rest } = error;
  const Kind = globalThis[type]?.prototype instanceof Error ? globalThis[type] : Error;
  throw Object.assign(new Kind(message), rest, { name: type });
}

function toJson(message) {
  const ancestors = [];
  return JSON.stringify(message, function (key, value) {
    if (typeof value === "bigint") return String(value);
    if (typeof value !== "object" || value === null) return value;
    ancestors.length = ancestors.indexOf(this) + 1;
    if (ancestors.includes(value)) return "<circular>";
    let plain = value;
    if (value instanceof Map) plain = Object.fromEntries(value);
    if (value instanceof Set) plain = [...value];
    ancestors.push(plain);
    return plain;
  });
}

/** Reports how a tool ended. A failure to do so is not the agent's concern, as agentgate notices the gap. */
function tell(message) {
  try {
    ask(message);
  } catch (error) {
    if (!(error instanceof NotRecorded)) throw error;
  }
}

// A tool that is not async must stay so, and Node has no blocking HTTP. So a thread asks while this one waits.
const MESSENGER_SOURCE = `
  const { workerData: { port, flag, url } } = require("node:worker_threads");
  const http = require("node:http");
  const agent = new http.Agent({ keepAlive: true });
  const done = (reply) => { port.postMessage(reply); Atomics.store(flag, 0, 1); Atomics.notify(flag, 0); };
  port.on("message", ({ body, headers }) => {
    http.request(url, { method: "POST", headers, agent }, async (response) => {
      let text = "";
      for await (const chunk of response.setEncoding("utf8")) text += chunk;
      done(JSON.parse(text));
    }).on("error", (error) => done({ error: { message: error.message } })).end(body);
  });`;
let messenger;

/** Sends agentgate a message and returns its reply. It is exported only for agentgate's own workers. */
export function ask(message) {
  if (!messenger) {
    const { port1, port2 } = new MessageChannel();
    messenger = { port: port1, flag: new Int32Array(new SharedArrayBuffer(4)) };
    const workerData = { port: port2, flag: messenger.flag, url: `${PROXY}/tools` };
    new Worker(MESSENGER_SOURCE, { eval: true, execArgv: [], env: {}, workerData, transferList: [port2] }).unref();
  }
  Atomics.store(messenger.flag, 0, 0);
  messenger.port.postMessage({ body: toJson(message), headers: messageHeaders() });
  Atomics.wait(messenger.flag, 0, 0, REPLY_TIMEOUT_MS);
  const reply = receiveMessageOnPort(messenger.port)?.message;
  if (!reply) messenger = undefined; // Its late answer must not be taken for the next call's.
  if (!reply || reply.error) throw new NotRecorded(reply?.error.message ?? "agentgate did not answer");
  return reply;
}
