import { Agent, tool } from "@openai/agents";
import { TOOLS } from "./shop.mjs";

const tools = TOOLS.map(({ run, ...definition }) => tool({ ...definition, strict: false, execute: (args) => run(args) }));

export const agent = new Agent({ name: "Refunds", model: "gpt-4o-mini", tools });
