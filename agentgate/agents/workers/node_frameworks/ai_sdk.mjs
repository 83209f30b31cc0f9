// The adapter for the AI SDK: a `ToolLoopAgent`, or anything else that implements its `Agent` interface.
import { asText, describeError, interceptMethod, refusePause, refuseStream, toUsage } from "./common.mjs";

export const title = "the AI SDK";
export const isAgent = (value) => value.version === "agent-v1" && typeof value.generate === "function";
export const isResult = (value) =>
  /^Default(?:Generate|Stream)(?:Text|Object)Result$/.test(value.constructor?.name) ||
  (Object.getPrototypeOf(value) !== Object.prototype && "steps" in value && "totalUsage" in value);

export function open(agent) {
  return {
    startSession: (history) => history,

    async answer(earlier, input, files) {
      const messages = [...earlier, toUserMessage(input, files)];
      const result = await agent.generate({ messages });
      // From version 7, `response` holds only the last step's messages.
      const session = [...messages, ...(result.responseMessages ?? result.response.messages)];
      return { envelope: readResult(result), session };
    },

    interceptTools(intercept) {
      const tools = Object.entries(agent.tools ?? {}).filter(([, tool]) => tool.execute);
      for (const [name, tool] of tools) interceptMethod(tool, "execute", name, intercept);
      return tools.map(([name]) => name);
    },
  };
}

export function toUserMessage(input, files) {
  if (!files.length) return { role: "user", content: asText(input) };
  const parts = files.map(({ name, media_type, data }) => ({ type: "file", filename: name, mediaType: media_type, data }));
  return { role: "user", content: [{ type: "text", text: asText(input) }, ...parts] };
}

export function readResult(result) {
  if ("textStream" in result) refuseStream();
  const { inputTokens, outputTokens } = result.totalUsage ?? result.usage;
  const usage = toUsage(inputTokens, outputTokens);
  if (!result.steps) return { output: result.object, usage };
  const parts = result.steps.flatMap((step) => step.content);
  const ended = (call) => parts.some((part) => isOutcome(part) && part.toolCallId === call.toolCallId);
  const waiting = result.steps.at(-1).content.find((part) => part.type === "tool-approval-request");
  if (waiting && !ended(waiting.toolCall)) refusePause(`the approval of \`${waiting.toolCall.toolName}\``);
  return { output: readOutput(result), tool_calls: result.steps.flatMap(listToolCalls), usage };
}

const isOutcome = (part) => part.type === "tool-result" || part.type === "tool-error";

function listToolCalls({ content }) {
  return content
    .filter((part) => part.type === "tool-call")
    .map(({ toolCallId: id, toolName: name, input: args }) => {
      const outcome = content.find((part) => isOutcome(part) && part.toolCallId === id);
      if (outcome?.type === "tool-error") return { id, name, args, error: describeError(outcome.error) };
      return { id, name, args, result: outcome?.output };
    });
}

/** Reading `output` throws if the last step did not finish, as when the agent stops at a tool. */
function readOutput(result) {
  return result.finishReason === "stop" ? (result.output ?? result.text) : result.text;
}
