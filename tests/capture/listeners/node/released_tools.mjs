// Lets agentgate see, record and replay an agent's tools. Copy this file into your project.
// It needs only Node, and outside agentgate it does nothing.
import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import { MessageChannel, Worker, receiveMessageOnPort } from "node:worker_threads";

export const TRIAL_HEADER = "x-agentgate-trial";

const PROXY = process.env.AGENTGATE_PROXY;
const PATIENCE_MS = 60_000;
const trial = new AsyncLocalStorage();
const outer = new AsyncLocalStorage();

// Only while recording: a `fetch` to the proxy says which wrapped tool, if any, is making it.
if (PROXY) {
  subscribe("undici:request:create", ({ request }) => {
    if (!outer.getStore() || !`${request.origin}${request.path}`.startsWith(`${PROXY}/`)) return;
    const at = Array.isArray(request.headers) ? request.headers.indexOf(TRIAL_HEADER) : -1;
    if (at < 0) request.addHeader(TRIAL_HEADER, innerLabel());
    else request.headers[at + 1] += `/${outer.getStore()}`;
  });
}

/** In replay, the recording has no answer for this call. The real tool did not run. */
export class NotRecorded extends Error {}

/**
 * The tool's first argument is taken for its arguments when it is an object. Any others go under "...",
 * but for a framework's context. `args` picks them in another way, and `decode` rebuilds a result from JSON.
 */
export function wrapTool(name, tool, { args = usualArgs, decode } = {}) {
  if (!PROXY) return tool;
  ask({ op: "declare", name, listening: Symbol.for("agentgate.telling") in globalThis });
  const isAsync = tool.constructor.name === "AsyncFunction";
  return function (...given) {
    const unknown = [];
    const compared = comparable(args(...given), unknown);
    const advice = "which cannot be compared; pass plain data, or give `wrapTool` an `args`";
    const unfit = unknown.length ? `its arguments hold a ${unknown[0]}, ${advice}` : "";
    const told = ask({ op: "begin", name, args: compared, unfit });
    if (told.refused) return settled(isAsync, () => raise(new NotRecorded(`${name}: ${told.refused}`)));
    if (told.recorded) return settled(told.recorded.promise, () => replayed(told.recorded, decode));
    const end = (promise) => (result) => {
      const unfit = decode || isPlain(result) ? "" : "its result is not plain JSON; give `wrapTool` a `decode`";
      tell({ op: "end", id: told.id, result, promise, unfit });
      return result;
    };
    const fail = (promise) => (error) => {
      const described = { type: error?.name ?? "Error", message: String(error?.message ?? error) };
      tell({ op: "end", id: told.id, error: { ...described, code: error?.code, status: error?.status }, promise });
      throw error;
    };
    let result;
    try {
      result = outer.run(told.recording && told.id, () => tool.apply(this, given));
    } catch (error) {
      fail(false)(error);
    }
    return typeof result?.then === "function" ? result.then(end(true), fail(true)) : end(false)(result);
  };
}

/** An MCP server's URL, or its command as an array, changed so that its calls go through agentgate. */
export function wrapMcp(name, server) {
  if (!PROXY) return server;
  if (Array.isArray(server)) return [...ask({ op: "server", name }).command, ...server];
  const { url } = ask({ op: "server", name, url: String(server) });
  return server instanceof URL ? new URL(url) : url;
}

/** Make this the output that is checked, whatever the agent returns or prints. */
export function reportOutput(value) {
  if (PROXY) ask({ op: "output", value });
}

/** In a server: serve one request inside this, with the value of its TRIAL_HEADER. */
export const withTrial = (label, work) => trial.run(label, work);

/** In a server: the extra headers for a model call. */
export const trialHeaders = () => (PROXY && trial.getStore() ? { [TRIAL_HEADER]: trial.getStore() } : {});

const isRecord = (value) => value != null && [Object.prototype, null].includes(Object.getPrototypeOf(value));
const innerLabel = () => `${trial.getStore() ?? ""}/${outer.getStore()}`;
const settled = (promise, work) => (promise ? Promise.resolve().then(work) : work());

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

function usualArgs(...given) {
  const rest = given.slice(1).filter((value) => !isContext(value));
  while (rest.length && rest.at(-1) === undefined) rest.pop();
  if (!given.length || isMcpContext(given[0])) return {};
  if (!isRecord(given[0])) return { args: [given[0], ...rest] };
  return rest.length ? { ...given[0], "...": rest } : given[0];
}

const NOT_DATA = /key$|token$|secret|passw|credential|auth(?!or)|authoriz|cookie|dsn/i;

/** Whether JSON shows all of an instance's state, and none of it is named like a secret. */
function isData(value) {
  for (let kind = value.constructor; kind; kind = Object.getPrototypeOf(kind)) {
    if (typeof kind === "function" && /\.#\w/.test(Function.prototype.toString.call(kind))) return false;
  }
  const keys = Object.keys(value);
  const shown = keys.length > 0 && keys.length === Reflect.ownKeys(value).length;
  return shown && {}.toString.call(value) === "[object Object]" && !keys.some((key) => NOT_DATA.test(key));
}

/** The value with each part that JSON would lose given as its type, which is added to `unknown`. */
function comparable(value, unknown, above = []) {
  if (Object(value) !== value || typeof value.toJSON === "function" || ArrayBuffer.isView(value)) return value;
  if (value instanceof AbortSignal) return undefined;
  if (above.includes(value)) return "<circular>";
  const inner = (item) => comparable(item, unknown, [...above, value]);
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

function replayed({ result = null, error }, decode) {
  if (!error) return decode ? decode(result) : result;
  const { type, message, ...rest } = error;
  const Kind = globalThis[type]?.prototype instanceof Error ? globalThis[type] : Error;
  throw Object.assign(new Kind(message), rest, { name: type });
}

function asJson(message) {
  const above = [];
  return JSON.stringify(message, function (key, value) {
    if (typeof value === "bigint") return String(value);
    if (typeof value !== "object" || value === null) return value;
    above.length = above.indexOf(this) + 1;
    if (above.includes(value)) return "<circular>";
    const plain = value instanceof Map ? Object.fromEntries(value) : value instanceof Set ? [...value] : value;
    above.push(plain);
    return plain;
  });
}

// The tool has run. Agentgate knows when it could not hear how, and the agent need not.
function tell(message) {
  try {
    ask(message);
  } catch (error) {
    if (!(error instanceof NotRecorded)) throw error;
  }
}

// A tool that is not async must stay so, and Node has no blocking HTTP. So a thread asks while this one waits.
const COURIER = `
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
let courier;

function ask(message) {
  if (!courier) {
    const { port1, port2 } = new MessageChannel();
    courier = { port: port1, flag: new Int32Array(new SharedArrayBuffer(4)) };
    const workerData = { port: port2, flag: courier.flag, url: `${PROXY}/tools` };
    new Worker(COURIER, { eval: true, execArgv: [], env: {}, workerData, transferList: [port2] }).unref();
  }
  Atomics.store(courier.flag, 0, 0);
  const headers = outer.getStore() ? { [TRIAL_HEADER]: innerLabel() } : trialHeaders();
  courier.port.postMessage({ body: asJson(message), headers });
  Atomics.wait(courier.flag, 0, 0, PATIENCE_MS);
  const told = receiveMessageOnPort(courier.port)?.message;
  if (!told) courier = undefined; // Its late answer must not be taken for the next call's.
  if (!told || told.error) throw new NotRecorded(told?.error.message ?? "agentgate did not answer");
  return told;
}
