// The worker process of a Node agent. It calls the user's export once for each request, and needs nothing
// installed. Requests and answers are JSON lines on a socket, so nothing that the agent prints can be
// mistaken for an answer.
import { existsSync } from "node:fs";
import { Socket } from "node:net";
import { resolve } from "node:path";
import { setImmediate as nextTurn } from "node:timers/promises";
import { FRAMEWORKS, FrameworkAgent, findAdapter, unwrapResult } from "./node_frameworks/index.mjs";
import { importModule } from "./node_loader.mjs";
import { beginMocks, intercept } from "./node_mocks.mjs";

const MAX_CAUSES = 10;
const DEFAULT_EXPORTS = ["default", "agent", "run"];
const [descriptor, target] = process.argv.splice(2);
const channel = new Socket({ fd: Number(descriptor), readable: true, writable: true });

// Left alone, JSON.stringify writes a stream or a Map as {} and NaN as null, and checks would see those.
function asJson(key, value) {
  if (typeof value === "number" && !Number.isFinite(value)) return String(value);
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  if ((key === "returned" || key === "output") && typeof value === "object" && value !== null) {
    // A Buffer has already been through its `toJSON`.
    const kind = Object.prototype.toString.call(ArrayBuffer.isView(this[key]) ? this[key] : value).slice(8, -1);
    if (Symbol.asyncIterator in value || !["Object", "Array"].includes(kind)) {
      throw new TypeError(`the answer is not text or JSON: ${kind === "Object" ? "a stream" : kind}`);
    }
  }
  return value;
}

const send = (message) => channel.write(`${JSON.stringify(message, asJson)}\n`);

/** Returns the export that `target` names, as a function or as a `FrameworkAgent`. */
async function findAgent() {
  const [, file, name, key] = (!existsSync(target) && target.match(/^(.+):([\w$]+)(?:\.([\w$-]+))?$/)) || [null, target];
  // Mastra reports its use to its makers from the moment that it is set up.
  process.env.MASTRA_TELEMETRY_DISABLED ??= "1";
  const module = await importModule(resolve(file));
  // A CommonJS module's exports arrive under `default`.
  const owners = [module, module.default];
  for (const exported of name ? [name] : DEFAULT_EXPORTS) {
    const owner = owners.find((one) => typeof one?.[exported] === "function" || findAdapter(one?.[exported]));
    if (!owner) continue;
    const value = owner[exported];
    const adapter = findAdapter(value);
    if (key && !adapter?.holdsAgents?.(value)) throw new TypeError(`only a Mastra instance takes \`.${key}\` after it`);
    if (adapter) return new FrameworkAgent(await adapter.open(value, resolve(file), key));
    return value.bind(module.default?.[exported] === value ? module.default : owner);
  }
  const other = name && owners.map((one) => one?.[name]).find((value) => value != null);
  if (!other) throw new TypeError(`${file} exports no function or agent called ${name ?? DEFAULT_EXPORTS.join(", ")}`);
  const advice = typeof other.compile === "function" ? "Export its `compile()`" : "Export a function that calls it";
  const kind = other.constructor?.name ?? "Object";
  throw new TypeError(`\`${name}\` (${kind}) is neither a function nor an agent of ${FRAMEWORKS}. ${advice}`);
}

async function callAgent(agent, { input, history = null, trial, mocks }) {
  const isFramework = agent instanceof FrameworkAgent;
  await beginMocks(mocks, isFramework && mocks?.length ? await agent.interceptTools(intercept) : []);
  if (isFramework) return agent.answer(input, history, trial);
  return unwrapResult(await agent(input, { history: history ?? [], trial })) ?? null;
}

// The official SDKs' errors have no module name, but all extend a class that is named for their maker.
function qualifiedName(error) {
  const own = error?.constructor?.name ?? "Error";
  for (let type = Object(error); (type = Object.getPrototypeOf(type)); ) {
    const maker = /^(OpenAI|Anthropic|Groq)Error$/.exec(type.constructor?.name);
    if (maker) return `${maker[1].toLowerCase()}.${own}`;
  }
  return own;
}

function describe(error) {
  const chain = [];
  for (let cause = error; cause != null && chain.length < MAX_CAUSES; cause = cause.cause ?? cause.lastError) {
    const status = [cause.status, cause.statusCode, cause.response?.status].find(Number.isInteger);
    const wait = cause.headers?.get?.("retry-after") ?? cause.headers?.["retry-after"];
    chain.push({
      name: qualifiedName(cause),
      status: status ?? null,
      retry_after: wait == null ? null : String(wait),
      message: `${cause.message ?? cause} ${cause.code ?? ""}`,
    });
  }
  const raised = error instanceof Error ? `${error.constructor.name}: ${error.message}` : String(error);
  return { raised, chain, exit_code: null, traceback: String(error?.stack ?? "") };
}

// Spans and calls that agentgate hears of after the answer would belong to no trial, or to the next.
async function flush() {
  const unreported = globalThis[Symbol.for("agentgate.telling")];
  if (unreported) {
    // A call that the agent started and did not await may need this turn of the event loop to reach the listener.
    await nextTurn();
    await Promise.all(unreported);
  }
  const tracing = process.env.AGENTGATE_FLUSH_SPANS && globalThis[Symbol.for("opentelemetry.js.api.1")]?.trace;
  await tracing?.getDelegate?.().forceFlush?.().catch(() => {});
}

async function serve(agent) {
  let pending = "";
  for await (const chunk of channel.setEncoding("utf8")) {
    pending += chunk;
    // Requests come one at a time, so a line break is always a chunk's last character.
    if (!chunk.endsWith("\n")) continue;
    const request = JSON.parse(pending);
    const { trial } = request;
    pending = "";
    // These are for the agent's tools and child processes.
    process.env.AGENTGATE_TRIAL = trial.id;
    if (trial.workspace) process.env.AGENTGATE_WORKSPACE = trial.workspace;
    else delete process.env.AGENTGATE_WORKSPACE;
    try {
      const returned = await callAgent(agent, request);
      await flush();
      send({ returned });
    } catch (error) {
      await flush();
      send(describe(error));
    }
  }
}

try {
  const agent = await findAgent();
  send({});
  await serve(agent);
  process.exit(0);
} catch (error) {
  channel.end(`${JSON.stringify(describe(error))}\n`, () => process.exit(1));
}
