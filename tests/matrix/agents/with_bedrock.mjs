import {
  BedrockRuntimeClient,
  BedrockRuntimeServiceException,
  ConverseCommand,
  ConverseStreamCommand,
} from "@aws-sdk/client-bedrock-runtime";
import { APOLOGY, TOOLS, runTool } from "./shop.mjs";

const client = new BedrockRuntimeClient({ maxAttempts: 1 });
const tools = TOOLS.map(({ name, description, parameters }) => ({
  toolSpec: { name, description, inputSchema: { json: parameters } },
}));

async function respond(messages, stream) {
  const request = { modelId: "amazon.nova-lite-v1:0", messages, toolConfig: { tools } };
  if (!stream) return (await client.send(new ConverseCommand(request))).output.message.content;
  const blocks = [];
  let [use, text] = [null, ""];
  for await (const event of (await client.send(new ConverseStreamCommand(request))).stream) {
    if (event.contentBlockStart) use = event.contentBlockStart.start.toolUse;
    const delta = event.contentBlockDelta?.delta;
    if (delta) text += delta.text ?? delta.toolUse.input;
    if (event.contentBlockStop) {
      blocks.push(use ? { toolUse: { ...use, input: JSON.parse(text) } } : { text });
      [use, text] = [null, ""];
    }
  }
  return blocks;
}

export async function answer({ text, stream }) {
  const messages = [{ role: "user", content: [{ text }] }];
  for (;;) {
    let blocks;
    try {
      blocks = await respond(messages, stream);
    } catch (error) {
      if (error instanceof BedrockRuntimeServiceException) return APOLOGY;
      throw error;
    }
    const uses = blocks.flatMap((block) => block.toolUse ?? []);
    if (uses.length === 0) return blocks[0].text;
    const results = uses.map(({ toolUseId, name, input }) => {
      const [json, failed] = runTool(name, input);
      return { toolResult: { toolUseId, content: [{ json }], status: failed ? "error" : "success" } };
    });
    messages.push({ role: "assistant", content: blocks }, { role: "user", content: results });
  }
}
