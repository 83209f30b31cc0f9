// A support bot that keeps each conversation under the caller's id.
import { appendFileSync } from "node:fs";
import express from "express";
import OpenAI from "openai";
import { TOOLS, runTool } from "./shop.mjs";

const client = new OpenAI({ maxRetries: 0 });
const tools = TOOLS.map(({ name, parameters }) => ({ type: "function", function: { name, parameters } }));
const conversations = {};

async function ask({ body }, response) {
  appendFileSync("threads.log", `${body.thread}\n`);
  const messages = (conversations[body.thread] ??= []);
  messages.push({ role: "user", content: body.question });
  for (;;) {
    const { message } = (await client.chat.completions.create({ model: "gpt-4o-mini", messages, tools })).choices[0];
    messages.push(message);
    if (!message.tool_calls) return response.json({ output: message.content });
    for (const call of message.tool_calls) {
      const [result] = runTool(call.function.name, JSON.parse(call.function.arguments));
      messages.push({ role: "tool", tool_call_id: call.id, content: JSON.stringify(result) });
    }
  }
}

express().use(express.json()).post("/", ask).listen(process.env.PORT, "127.0.0.1");
