// The official MCP client. The input is a transport.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { wrapMcp } from "./agentgate_tools.mjs";

function transport(kind) {
  if (kind === "http") return new StreamableHTTPClientTransport(wrapMcp("remote", new URL(process.env.SHOP_URL)));
  const [command, ...args] = wrapMcp("local", ["python", "shop_server.py"]);
  return new StdioClientTransport({ command, args });
}

export default async function answer(kind) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(transport(kind));
  await client.listTools();
  const sums = await Promise.all([1, 5].map((a) => client.callTool({ name: "add", arguments: { a, b: 2 } })));
  const failed = await client.callTool({ name: "fail", arguments: {} });
  await client.close();
  return `[${sums.map((it) => it.structuredContent.result).join(", ")}] ${failed.isError ? "True" : "False"}`;
}
