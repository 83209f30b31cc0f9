// A chat route on the AI SDK, with the SDK's own test model. It remembers nothing between requests.
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { convertToModelMessages, stepCountIs, streamText, tool, validateUIMessages } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { z } from "zod";

const say = (...pieces) => [
  { type: "text-start", id: "0" },
  ...pieces.map((delta) => ({ type: "text-delta", id: "0", delta })),
  { type: "text-end", id: "0" },
];
const call = (toolCallId, toolName, input) => ({ type: "tool-call", toolCallId, toolName, input });

function decide(prompt, text) {
  const results = prompt.filter((message) => message.role === "tool");
  if (text === "total?") return say(JSON.stringify(results).includes('"total":25') ? "25" : "I do not know");
  if (text === "raise") return [...say("Hello"), { type: "error", error: new Error("the index is gone") }];
  if (!text.startsWith("refund")) return say("Hel", "lo");
  if (results.length === 0) return [...say("Let me look."), call("c1", "lookup", '{"order": 7}')];
  if (results.length === 1) return [call("c2", "notify", '{"to": "Ann"}')];
  return say("Refunded ", existsSync("broken") ? "$0" : "$25 ✓");
}

const model = new MockLanguageModelV3({
  async doStream({ prompt }) {
    const text = prompt.findLast((message) => message.role === "user").content[0].text;
    const parts = decide(prompt, text);
    const isLast = parts.at(-1).type !== "tool-call";
    const usage = { inputTokens: { total: isLast ? 30 : 0 }, outputTokens: { total: isLast ? 4 : 0 } };
    const finish = { type: "finish", finishReason: { unified: isLast ? "stop" : "tool-calls" }, usage };
    return { stream: ReadableStream.from([...parts, finish]) };
  },
});
const tools = {
  lookup: tool({ inputSchema: z.object({ order: z.number() }), execute: () => ({ total: 25 }) }),
  notify: tool({
    inputSchema: z.object({ to: z.string() }),
    execute() {
      throw new Error("mail is down");
    },
  }),
};

createServer(async (request, response) => {
  const messages = await validateUIMessages({ messages: (await json(request)).messages, tools });
  const result = streamText({
    model,
    tools,
    messages: await convertToModelMessages(messages),
    stopWhen: stepCountIs(5),
    onError() {},
  });
  result.pipeUIMessageStreamToResponse(response, {
    sendFinish: messages.at(-1).parts[0].text !== "cut",
    onError: (error) => error.message,
    messageMetadata: ({ part }) => (part.type === "finish" ? { totalUsage: part.totalUsage } : undefined),
  });
}).listen(process.env.PORT, "127.0.0.1");
