// An `http` agent that labels its calls, and runs a tool between two of them.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { TRIAL_HEADER, trialHeaders, withTrial, wrapTool } from "./agentgate_tools.mjs";

const pay = wrapTool("pay", async ({ to }) => `paid ${to}`);

async function chat(content) {
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}`, ...trialHeaders() },
    body: JSON.stringify({ model: "gpt-4o-mini", messages: [{ role: "user", content }] }),
  });
  return (await response.json()).choices[0].message.content;
}

createServer(async (request, response) => {
  const { input } = await json(request);
  const output = await withTrial(request.headers[TRIAL_HEADER], async () => chat(await pay({ to: await chat(input) })));
  response.end(JSON.stringify({ output }));
}).listen(process.env.PORT, "127.0.0.1");
