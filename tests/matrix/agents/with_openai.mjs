import OpenAI from "openai";
import { APOLOGY, TOOLS, runTool } from "./shop.mjs";

const client = new OpenAI({ maxRetries: 0 });
const tools = TOOLS.map(({ name, description, parameters }) => ({
  type: "function",
  function: { name, description, parameters, parse: JSON.parse, function: (args) => runTool(name, args)[0] },
}));

export async function answer({ text, stream }) {
  const request = { model: "gpt-4o-mini", messages: [{ role: "user", content: text }], tools };
  const streaming = stream ? { stream, stream_options: { include_usage: true } } : {};
  try {
    return await client.chat.completions.runTools({ ...request, ...streaming }).finalContent();
  } catch (error) {
    if (error instanceof OpenAI.APIError) return APOLOGY;
    throw error;
  }
}
