// A refund agent on OpenAI's SDK, streaming. Try it with no key: `npm install openai`, `agentgate run --replay`.
import OpenAI from "openai";
import { wrapTool } from "./agentgate_tools.mjs";

const ORDERS = { 1042: { total: 25, status: "delivered" }, 2077: { total: 80, status: "in transit" } };
const PROMPT = "You handle refunds. Look the order up, and refund it only if it was delivered.";

const client = new OpenAI();

const TOOLS = {
  lookup_order: wrapTool("lookup_order", ({ order }) => ORDERS[order]),
  issue_refund: wrapTool("issue_refund", async ({ amount }) => ({ refunded: amount })),
};

const declared = (name, properties) => ({
  type: "function",
  function: { name, parameters: { type: "object", properties } },
});
const DECLARED = [
  declared("lookup_order", { order: { type: "string" } }),
  declared("issue_refund", { order: { type: "string" }, amount: { type: "number" } }),
];

export default async function answer(text) {
  const messages = [
    { role: "system", content: `${PROMPT} Today is ${new Date().toISOString().slice(0, 10)}.` },
    { role: "user", content: text },
  ];
  for (;;) {
    const request = { model: "gpt-5.4-mini", messages, tools: DECLARED, stream_options: { include_usage: true } };
    const { content, tool_calls } = await client.chat.completions.stream(request).finalMessage();
    if (!tool_calls?.length) return content;
    messages.push({ role: "assistant", content, tool_calls });
    for (const call of tool_calls) {
      const result = await TOOLS[call.function.name](JSON.parse(call.function.arguments));
      messages.push({ role: "tool", tool_call_id: call.id, content: JSON.stringify(result) });
    }
  }
}
