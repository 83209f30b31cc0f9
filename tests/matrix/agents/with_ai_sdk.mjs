import { createOpenAI } from "@ai-sdk/openai";
import { APICallError, generateText, jsonSchema, stepCountIs, streamText, tool } from "ai";
import { APOLOGY, TOOLS } from "./shop.mjs";

const openai = createOpenAI({ baseURL: "https://gateway.invalid/openai/v1" });
const tools = Object.fromEntries(
  TOOLS.map(({ name, description, parameters, run }) => [
    name,
    tool({ description, inputSchema: jsonSchema(parameters), execute: async (args) => run(args) }),
  ]),
);

export async function answer({ text, stream }) {
  const request = { model: openai.chat("gpt-4o-mini"), prompt: text, tools, stopWhen: stepCountIs(6), maxRetries: 0 };
  try {
    if (!stream) return (await generateText(request)).text;
    let output = "";
    for await (const piece of streamText({ ...request, onError: () => (output = APOLOGY) }).textStream) output += piece;
    return output;
  } catch (error) {
    if (APICallError.isInstance(error)) return APOLOGY;
    throw error;
  }
}
