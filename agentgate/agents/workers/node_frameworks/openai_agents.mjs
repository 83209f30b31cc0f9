// The adapter for the OpenAI Agents SDK: an `Agent`, with those that it hands off to.
import { findPackage, importSameBuild } from "../node_loader.mjs";
import { asDataUrl, asText, describeError, isImage, parseResult, refusePause, refuseStream, toUsage } from "./common.mjs";

// This is what the SDK tells the model when a tool throws, unless the tool has an `errorFunction`.
const TOOL_FAILED = "An error occurred while running the tool. Please try again.";

export const title = "the OpenAI Agents SDK";
export const isAgent = (value) => Array.isArray(value.handoffs) && typeof value.asTool === "function";
export const isResult = (value) => "newItems" in value && "rawResponses" in value && "finalOutput" in value;

export async function open(agent, file) {
  const path = findPackage("@openai/agents", file) ?? findPackage("@openai/agents-core", file);
  if (!path) throw new Error(`\`@openai/agents\` cannot be imported from ${file}`);
  const sdk = await importSameBuild(path, "index.mjs");
  // Spans are made but sent nowhere. Only a span shows a failure that a tool's `errorFunction` has put into words.
  sdk.setTraceProcessors([]);
  sdk.setTracingDisabled(false);

  const errors = new Map();
  let intercept = (_name, _args, runReal) => runReal();
  const tools = listFunctionTools(agent);
  for (const tool of tools) {
    const { invoke } = tool;
    tool.invoke = async (context, input, details) => {
      let isReal = false;
      const runReal = () => ((isReal = true), invoke.call(tool, context, input, details));
      try {
        const result = await intercept(tool.name, parseResult(input), runReal);
        if (sdk.getCurrentSpan()?.error) errors.set(details?.toolCall?.callId, describeError(result));
        return result;
      } catch (error) {
        if (isReal) throw error;
        errors.set(details?.toolCall?.callId, describeError(error));
        return TOOL_FAILED;
      }
    };
  }

  return {
    startSession: (history) => ({ current: agent, items: history.map(({ role, content }) => sdk[role](content)) }),

    async answer({ current, items }, input, files) {
      errors.clear();
      const session = new sdk.MemorySession({ initialItems: items });
      const content = [{ type: "input_text", text: asText(input) }, ...files.map(toFilePart)];
      const result = await sdk.run(current, files.length ? [sdk.user(content)] : asText(input), { session });
      const next = { current: result.lastAgent ?? current, items: await session.getItems() };
      return { envelope: readResult(result, errors), session: next };
    },

    interceptTools(given) {
      intercept = given;
      return tools.map((tool) => tool.name);
    },
  };
}

function listFunctionTools(first) {
  const agents = new Set([first]);
  for (const agent of agents) for (const next of agent.handoffs) agents.add(next.agent ?? next);
  return [...new Set([...agents].flatMap((agent) => agent.tools))].filter((tool) => tool.type === "function");
}

function toFilePart(file) {
  if (isImage(file)) return { type: "input_image", image: asDataUrl(file) };
  return { type: "input_file", file: asDataUrl(file), filename: file.name };
}

export function readResult(result, errors = new Map()) {
  if (Symbol.asyncIterator in result) refuseStream();
  const [waiting] = result.interruptions ?? [];
  if (waiting) refusePause(`the approval of \`${waiting.rawItem.name}\``);
  const { newItems } = result;
  const calls = [];
  for (const [position, { type, rawItem }] of newItems.entries()) {
    if (type !== "tool_call_item" && type !== "handoff_call_item") continue;
    const id = rawItem.callId ?? rawItem.id;
    const outcome = newItems.slice(position).find((item) => /output_item$/.test(item.type) && item.rawItem.callId === id);
    const output = outcome?.output ?? outcome?.rawItem.output?.text ?? rawItem.output;
    const error = errors.get(id) ?? (String(output).startsWith(TOOL_FAILED) ? output : undefined);
    const args = rawItem.arguments ?? rawItem.action ?? rawItem.operation;
    const ending = error ? { error } : { result: parseResult(output) };
    calls.push({ id, name: rawItem.name ?? rawItem.type, args, ...ending });
  }
  const { inputTokens, outputTokens } = result.runContext?.usage ?? {};
  return { output: result.finalOutput ?? null, tool_calls: calls, usage: toUsage(inputTokens, outputTokens) };
}
