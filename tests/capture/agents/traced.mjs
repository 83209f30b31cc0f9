// A tool that only its span tells of, through the official exporter. With PORT it is a server.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { trace } from "@opentelemetry/api";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";

const batching = process.env.PORT ? undefined : { scheduledDelayMillis: 60_000 };
new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter(), batching)] }).register();
const tracer = trace.getTracer("test");

export default function answer(to) {
  const attributes = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "pay",
    "gen_ai.tool.call.arguments": JSON.stringify({ to }),
  };
  tracer.startActiveSpan("agent", (span) => {
    tracer.startSpan("pay", { attributes }).end();
    span.end();
  });
  return "ok";
}

if (process.env.PORT) {
  createServer(async (request, response) => {
    response.end(JSON.stringify({ output: answer((await json(request)).input) }));
  }).listen(process.env.PORT, "127.0.0.1");
}
