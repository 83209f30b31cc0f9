// The adapter for LangGraph: a compiled graph, or the agent that LangChain's `createAgent` builds on one.
import { randomUUID } from "node:crypto";
import { findPackage, importSameBuild } from "../node_loader.mjs";
import { asDataUrl, asText, describeError, isImage, parseResult, refusePause, toUsage } from "./common.mjs";

const TRACING_VARIABLES = ["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"];
const ANSWER_KEYS = ["structuredResponse", "finalAnswer", "finalOutput", "answer", "output", "response"];

const findGraph = (value) => [value, value.graph].find((graph) => graph?.lg_is_pregel);
const isMessage = (value) => typeof value?.getType === "function" && "content" in value;
const isAnswer = (message) => isMessage(message) && message.getType() === "ai";

export const title = "LangGraph";
export const isAgent = (value) => Boolean(findGraph(value)) && typeof value.invoke === "function";
// An object with `output` is the user's own envelope, whatever else it holds.
export const isResult = (value) =>
  isAnswer(value) || (!("output" in value) && Array.isArray(value.messages) && value.messages.some(isMessage));

export function open(agent, file) {
  for (const name of TRACING_VARIABLES) delete process.env[name];
  const graph = findGraph(agent);
  const hasCheckpointer = Boolean(graph.checkpointer?.getTuple);
  return {
    async startSession(history, isConversation) {
      if (history.length && !("messages" in graph.channels)) throw new Error("the graph has no `messages` for `history`");
      if (!hasCheckpointer) graph.checkpointer = isConversation ? await makeCheckpointer(file) : undefined;
      return { configurable: { thread_id: randomUUID() }, unsent: history };
    },

    async answer({ configurable, unsent }, input, files) {
      const log = new RunLog();
      const update = toUpdate(graph, input, files);
      if (unsent.length) update.messages = [...unsent, ...(update.messages ?? [])];
      const envelope = readState(await agent.invoke(update, { configurable, callbacks: [log.handler] }), log);
      // The next turn starts from this checkpoint, whatever a failed attempt at it has added to the thread.
      const thread = { thread_id: configurable.thread_id };
      const saved = await graph.checkpointer?.getTuple({ configurable: thread });
      const checkpoint_id = saved?.config.configurable.checkpoint_id;
      return { envelope, session: { configurable: { ...thread, checkpoint_id }, unsent: [] } };
    },

    interceptTools(intercept) {
      const graphs = [graph, ...Array.from(graph.getSubgraphs(undefined, true), ([, inner]) => inner)];
      const nodes = graphs.flatMap((one) => Object.values(one.builder?.nodes ?? {}));
      const tools = [...new Set(nodes.flatMap((node) => node.runnable?.tools ?? []))].filter((tool) => tool._call);
      for (const tool of tools) interceptTool(tool, intercept);
      return tools.map((tool) => tool.name);
    },
  };
}

async function makeCheckpointer(file) {
  const path = findPackage("@langchain/langgraph", findPackage("langchain", file) ?? file);
  if (!path) throw new Error("a conversation needs a checkpointer. Compile the graph with one");
  return new (await importSameBuild(path, "index.js")).MemorySaver();
}

/** `_call` is the method that every LangChain tool implements. It runs after the arguments are validated. */
function interceptTool(tool, intercept) {
  const real = tool._call;
  tool._call = async (args, ...rest) => {
    let isReal = false;
    const result = await intercept(tool.name, args, () => ((isReal = true), real.call(tool, args, ...rest)));
    return !isReal && tool.responseFormat === "content_and_artifact" ? [result, undefined] : result;
  };
}

/** An object whose keys all belong to the graph's state is that state. Any other input is the user's message. */
function toUpdate(graph, input, files) {
  const isObject = input?.constructor === Object;
  if (isObject && !files.length && Object.keys(input).every((key) => key in graph.channels)) return { ...input };
  if (!("messages" in graph.channels)) {
    throw new Error("the graph's state has no `messages`, so a case's input must be an object of that state's keys");
  }
  const content = files.length ? [{ type: "text", text: asText(input) }, ...files.map(toFilePart)] : asText(input);
  return { messages: [{ role: "user", content }] };
}

function toFilePart(file) {
  if (isImage(file)) return { type: "image_url", image_url: { url: asDataUrl(file) } };
  const { name: filename, media_type: mime_type, data } = file;
  return { type: "file", source_type: "base64", mime_type, data, metadata: { filename } };
}

export function readResult(result) {
  if (isMessage(result)) return { output: result.text };
  return readState(result, new RunLog());
}

function readState(state, log) {
  if (state?.__interrupt__) refusePause("an interrupt");
  const all = Array.isArray(state?.messages) ? state.messages : [];
  const isQuestion = (message) => (isMessage(message) ? message.getType() === "human" : message.role === "user");
  const messages = all.slice(all.findLastIndex(isQuestion) + 1);
  log.addMessages(messages.filter(isMessage));
  const last = messages.at(-1);
  // A graph that adds no message in this turn must not answer with the user's words, or with an earlier answer.
  const text = last?.text ?? last?.content ?? null;
  const named = ANSWER_KEYS.map((key) => state?.[key]).find((value) => value != null && value !== "");
  const output = named ?? (all.length ? text : state);
  return { output, tool_calls: log.listCalls(), usage: toUsage(log.inputTokens, log.outputTokens) };
}

/** The tool calls and tokens of one run. Callbacks also tell of those in subgraphs and in trimmed messages. */
class RunLog {
  inputTokens = 0;
  outputTokens = 0;
  #hasModelRuns = false;
  #calls = new Map();
  #callsByRun = new Map();

  handler = {
    awaitHandlers: true,
    handleLLMEnd: ({ generations }) => {
      this.#hasModelRuns = true;
      for (const [{ message }] of generations) this.#addAnswer(message);
    },
    handleToolStart: (_tool, input, runId, _parent, _tags, _metadata, name, id) => {
      this.#callsByRun.set(runId, this.#addCall({ id: id ?? runId, name, args: input }));
    },
    handleToolEnd: (output, runId) => this.#endCall(this.#callsByRun.get(runId), output),
    handleToolError: (error, runId) => {
      // A handoff to the parent graph is thrown, and is no failure.
      const ending = error?.is_bubble_up ? {} : { error: describeError(error) };
      Object.assign(this.#callsByRun.get(runId) ?? {}, ending, { hasEnded: true });
    },
  };

  /** Adds what the final state shows, such as a call that never reached its tool, or that a node ran by itself. */
  addMessages(messages) {
    for (const message of messages) {
      if (isAnswer(message)) this.#addAnswer(message, !this.#hasModelRuns);
      const call = this.#calls.get(message.tool_call_id);
      if (call && !call.error) this.#endCall(call, message);
    }
  }

  listCalls = () => [...this.#calls.values()].filter((call) => call.hasEnded);

  #addAnswer(message, countsTokens = true) {
    for (const { id, name, args } of message?.tool_calls ?? []) this.#addCall({ id, name, args });
    if (!countsTokens) return;
    this.inputTokens += message?.usage_metadata?.input_tokens ?? 0;
    this.outputTokens += message?.usage_metadata?.output_tokens ?? 0;
  }

  #addCall(call) {
    if (!this.#calls.has(call.id)) this.#calls.set(call.id, call);
    return this.#calls.get(call.id);
  }

  #endCall(call, output) {
    if (!call) return;
    call.hasEnded = true;
    if (output?.lg_name === "Command") return;
    const content = isMessage(output) ? output.content : output;
    if (isMessage(output) && output.status === "error") call.error = describeError(content);
    else call.result = parseResult(content);
  }
}
