// A provider on loopback, over HTTP, TLS, HTTP/2 and WebSockets, and a proxy to it. It prints its addresses.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import net from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { WebSocketServer } from "ws";

const pem = readFileSync(process.env.CERTIFICATE);
const counts = { connections: 0 };
const sockets = new Map();

async function respond(request, response) {
  const body = await text(request).catch(() => "");
  const route = request.url.split("/")[1];
  if (route === "counts") return response.end(JSON.stringify(counts));
  if (route === "port") return response.end(String(request.socket.remotePort));
  if (route === "silent") return undefined;
  if (route === "redirect") return response.writeHead(307, { location: "/echo" }).end();
  if (route === "gzip") return response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(body));
  response.writeHead(200, { "x-served": "live" }).write("got ");
  await sleep(5);
  if (route === "cut") return response.destroy(new Error("cut"));
  if (route === "dropped") return sockets.get(request.socket.remotePort).destroy();
  return route === "endless" || response.end(body);
}

const servers = {
  http: http.createServer(respond),
  https: http2.createSecureServer({ key: pem, cert: pem, allowHTTP1: true }, respond),
  h2c: http2.createServer(respond),
  proxy: http.createServer().on("connect", (request, socket) => {
    const far = net.connect(request.url.split(":")[1], "127.0.0.1").on("error", () => {});
    socket.on("error", () => {}).write("HTTP/1.1 200 OK\r\n\r\n");
    socket.pipe(far).pipe(socket);
  }),
};
for (const server of [servers.http, servers.https]) {
  new WebSocketServer({ server, perMessageDeflate: { threshold: 0 } }).on("connection", (socket) => {
    socket.on("message", (message) => socket.send(`got ${message}`));
  });
}
const addresses = {};
for (const [name, server] of Object.entries(servers)) {
  server.on("connection", (socket) => sockets.set(socket.remotePort, socket));
  await once(server.on("connection", () => counts.connections++).listen(0, "127.0.0.1"), "listening");
  addresses[name] = `${name === "https" ? "https" : "http"}://127.0.0.1:${server.address().port}`;
}
console.log(JSON.stringify(addresses));
