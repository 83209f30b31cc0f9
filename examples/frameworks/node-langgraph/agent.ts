import { ChatOpenAI } from "@langchain/openai";
import { createAgent, tool } from "langchain";
import { z } from "zod";

const instructions = "You handle refunds for a shop. Look up the order first, and refund exactly its total.";

const orders: Record<string, { status: string; total: number }> = { "1042": { status: "delivered", total: 25 } };

function findOrder(order: string) {
  if (!orders[order]) throw new Error(`There is no order ${order}.`);
  return orders[order];
}

const lookupOrder = tool(async ({ order }) => findOrder(order), {
  name: "lookup_order",
  description: "Returns an order's status and total.",
  schema: z.object({ order: z.string() }),
});

const issueRefund = tool(async ({ order, amount }) => ({ order, refunded: amount }), {
  name: "issue_refund",
  description: "Pays an amount back.",
  schema: z.object({ order: z.string(), amount: z.number() }),
});

export const agent = createAgent({
  model: new ChatOpenAI({ model: "gpt-4o-mini" }),
  systemPrompt: instructions,
  tools: [lookupOrder, issueRefund],
});
