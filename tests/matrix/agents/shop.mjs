// The tools of every Node agent here. Each writes to ran.jsonl when it really runs.
import { appendFileSync } from "node:fs";

export const APOLOGY = "Sorry, please try again later.";

const functions = {
  lookup_order: () => ({ status: "delivered", total: 25 }),
  issue_refund: ({ order, amount }) => {
    if (order.startsWith("raises")) throw new Error("card declined");
    return { "refunded": amount };
  },
  delete_account: () => ({ deleted: true }),
};

export const TOOLS = Object.entries(functions).map(([name, work]) => {
  const properties = { order: { type: "string" } };
  if (name === "issue_refund") properties.amount = { type: "integer" };
  const run = (args) => {
    appendFileSync("ran.jsonl", `${JSON.stringify([name, args])}\n`);
    return work(args);
  };
  const parameters = { type: "object", properties, required: Object.keys(properties) };
  return { name, description: name.replace("_", " "), parameters, run };
});

/** Returns the tool's result or error, and whether it is an error. */
export function runTool(name, args) {
  try {
    return [TOOLS.find((tool) => tool.name === name).run(args), false];
  } catch (error) {
    return [{ error: error.message }, true];
  }
}
