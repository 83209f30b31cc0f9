import { openai } from "@ai-sdk/openai";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { z } from "zod";

const instructions = "You handle refunds for a shop. Look up the order first, and refund exactly its total.";

const orders: Record<string, { status: string; total: number }> = { "1042": { status: "delivered", total: 25 } };

function findOrder(order: string) {
  if (!orders[order]) throw new Error(`There is no order ${order}.`);
  return orders[order];
}

const lookupOrder = createTool({
  id: "lookup_order",
  description: "Returns an order's status and total.",
  inputSchema: z.object({ order: z.string() }),
  execute: async ({ order }) => findOrder(order),
});

const issueRefund = createTool({
  id: "issue_refund",
  description: "Pays an amount back.",
  inputSchema: z.object({ order: z.string(), amount: z.number() }),
  execute: async ({ order, amount }) => ({ order, refunded: amount }),
});

export const agent = new Agent({
  id: "refunds",
  name: "Refunds",
  model: openai.chat("gpt-4o-mini"),
  instructions,
  tools: { lookup_order: lookupOrder, issue_refund: issueRefund },
});
