import { Agent, tool } from "@openai/agents";
import { z } from "zod";

const instructions = "You handle refunds for a shop. Look up the order first, and refund exactly its total.";

const orders: Record<string, { status: string; total: number }> = { "1042": { status: "delivered", total: 25 } };

function findOrder(order: string) {
  if (!orders[order]) throw new Error(`There is no order ${order}.`);
  return orders[order];
}

const lookupOrder = tool({
  name: "lookup_order",
  description: "Returns an order's status and total.",
  parameters: z.object({ order: z.string() }),
  execute: async ({ order }) => findOrder(order),
});

const issueRefund = tool({
  name: "issue_refund",
  description: "Pays an amount back.",
  parameters: z.object({ order: z.string(), amount: z.number() }),
  execute: async ({ order, amount }) => ({ order, refunded: amount }),
});

export const agent = new Agent({
  name: "Refunds",
  model: "gpt-4o-mini",
  instructions,
  tools: [lookupOrder, issueRefund],
});
