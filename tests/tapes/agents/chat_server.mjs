// A server that, like many, ends on an error that no handler expects.
import { appendFileSync, existsSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

appendFileSync("starts.log", "started\n");

createServer(async (request, response) => {
  const { input } = await json(request);
  const content = existsSync("changed") && input === "edited" ? "another question" : input;
  const reply = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.OPENAI_API_KEY}`, "content-type": "application/json" },
    body: JSON.stringify({ model: "gpt-4o-mini", messages: [{ role: "user", content }] }),
  });
  response.end(JSON.stringify({ output: (await reply.json()).choices[0].message.content }));
}).listen(process.env.PORT, "127.0.0.1");
