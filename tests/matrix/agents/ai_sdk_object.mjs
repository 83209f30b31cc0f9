import { openai } from "@ai-sdk/openai";
import { ToolLoopAgent, jsonSchema, tool } from "ai";
import { TOOLS } from "./shop.mjs";

const tools = TOOLS.map(({ name, description, parameters, run }) => [
  name,
  tool({ description, inputSchema: jsonSchema(parameters), execute: async (args) => run(args) }),
]);

export const agent = new ToolLoopAgent({ model: openai.chat("gpt-4o-mini"), tools: Object.fromEntries(tools) });
