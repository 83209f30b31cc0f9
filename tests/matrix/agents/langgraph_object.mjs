import { ChatOpenAI } from "@langchain/openai";
import { createAgent, tool } from "langchain";
import { TOOLS } from "./shop.mjs";

const tools = TOOLS.map(({ name, description, parameters, run }) =>
  tool(async (args) => run(args), { name, description, schema: parameters }),
);

export const agent = createAgent({ model: new ChatOpenAI({ model: "gpt-4o-mini", maxRetries: 0 }), tools });
