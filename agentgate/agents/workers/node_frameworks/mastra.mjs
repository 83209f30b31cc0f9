// The adapter for Mastra: an `Agent`, or the `Mastra` instance that gives it its storage.
import { randomUUID } from "node:crypto";
import { toUserMessage } from "./ai_sdk.mjs";
import { describeError, interceptMethod, refusePause, refuseStream, toUsage } from "./common.mjs";

export const holdsAgents = (value) => typeof value.getAgent === "function" && typeof value.listAgents === "function";

export const title = "Mastra";
export const isAgent = (value) =>
  holdsAgents(value) || ["generate", "getMemory", "listTools"].every((name) => typeof value[name] === "function");
export const isResult = (value) => "getFullOutput" in value || ("tripwire" in value && "totalUsage" in value);

export function open(exported, _file, key) {
  const agent = holdsAgents(exported) ? chooseAgent(exported, key) : exported;
  return {
    startSession: (history) => ({ messages: history }),

    async answer(session, input, files) {
      const { messages: earlier, thread } = session;
      // A failed attempt may leave messages in the thread, so a retry gets a new one with the earlier messages.
      session.thread = undefined;
      const id = thread ?? ((await agent.getMemory()) && randomUUID());
      const message = toUserMessage(input, files);
      // Working memory and recall belong to the resource, so that is new for each trial too.
      const options = id ? { memory: { thread: id, resource: id } } : {};
      const result = await agent.generate(thread ? [message] : [...earlier, message], options);
      const envelope = readResult(result);
      return { envelope, session: { messages: [...earlier, message, ...result.response.messages], thread: id } };
    },

    async interceptTools(intercept) {
      const agents = new Set([agent]);
      const names = new Map();
      for (const one of agents) {
        for (const inner of Object.values(await one.listAgents())) if (isAgent(inner)) agents.add(inner);
        // A tool that is built anew for each request cannot be replaced ahead of it.
        const again = await one.listTools();
        for (const [name, tool] of Object.entries(await one.listTools())) {
          if (tool.execute && tool === again[name]) names.set(tool, name);
        }
      }
      for (const [tool, name] of names) interceptMethod(tool, "execute", name, intercept);
      return [...names.values()];
    },
  };
}

function chooseAgent(mastra, key) {
  const keys = Object.keys(mastra.listAgents());
  if (key ? keys.includes(key) : keys.length === 1) return mastra.getAgent(key ?? keys[0]);
  throw new TypeError(`name one of this Mastra instance's agents after a dot, as in \`mastra.NAME\`: ${keys.join(", ")}`);
}

export function readResult(result) {
  if ("getFullOutput" in result) refuseStream();
  if (result.error) throw result.error;
  if (result.tripwire) throw new Error(`a processor stopped the agent: ${result.tripwire.reason}`);
  if (result.finishReason === "suspended") refusePause("a suspended tool");
  const { inputTokens, outputTokens } = result.totalUsage;
  const output = result.object ?? result.steps.at(-1)?.text ?? result.text;
  return { output, tool_calls: listToolCalls(result), usage: toUsage(inputTokens, outputTokens) };
}

/** `toolResults` leaves out the calls that failed, which only the messages tell of. */
function listToolCalls({ toolCalls, toolResults, messages }) {
  const invocations = messages.flatMap((message) => message.content.parts ?? []).map((part) => part.toolInvocation);
  return toolCalls.map(({ payload: { toolCallId: id, toolName: name, args } }) => {
    const outcome = toolResults.find(({ payload }) => payload.toolCallId === id)?.payload;
    const failure = invocations.findLast((one) => one?.toolCallId === id)?.errorText;
    // Arguments that fail validation come back as a result that has `error: true`.
    const hasFailed = outcome?.isError || outcome?.result?.error === true;
    if (failure || hasFailed) return { id, name, args, error: describeError(failure ?? outcome.result) };
    return { id, name, args, result: outcome?.result };
  });
}
