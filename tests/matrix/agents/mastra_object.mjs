import { openai } from "@ai-sdk/openai";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { TOOLS } from "./shop.mjs";

const tools = TOOLS.map(({ name, description, parameters, run }) => [
  name,
  createTool({ id: name, description, inputSchema: parameters, execute: async (args) => run(args) }),
]);

export const agent = new Agent({
  id: "refunds",
  name: "Refunds",
  instructions: "You handle refunds.",
  model: openai.chat("gpt-4o-mini"),
  tools: Object.fromEntries(tools),
});
