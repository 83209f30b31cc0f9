// Real clients behind one signature. Each posts `body` and yields the response's text as it arrives.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { request as httpRequest } from "node:http";
import { connect } from "node:http2";
import { request as httpsRequest } from "node:https";
import axios from "axios";
import { HttpsProxyAgent } from "https-proxy-agent";
import nodeFetch from "node-fetch";
import * as undici from "undici";
import * as undici7 from "undici7";

export const upstream = JSON.parse(process.env.UPSTREAM);
export const ca = readFileSync(process.env.CERTIFICATE);
const method = "POST";

async function* viaHttp(makeRequest, url, body, signal) {
  const request = makeRequest(url, { method, ca, signal });
  request.write(body.slice(0, 1));
  const [response] = await once(request.end(body.slice(1)), "response");
  yield* response;
}

async function* viaHttp2(url, body, signal) {
  const session = connect(new URL(url).origin, { ca }).on("error", () => {});
  try {
    const stream = session.request({ ":method": method, ":path": new URL(url).pathname }, { signal });
    await once(stream.end(body), "response");
    yield* stream;
  } finally {
    session.close();
  }
}

async function* viaUndici(dispatcher, url, body, signal) {
  yield* (await undici.request(url, { method, body, signal, dispatcher })).body;
}

/** For each client, the upstream server that it talks to and its function. */
export const clients = {
  fetch: [
    "http",
    async function* (url, body, signal) {
      yield* (await fetch(url, { method, body, signal })).body;
    },
  ],
  undici_fetch: [
    "https",
    async function* (url, body, signal) {
      const dispatcher = new undici.Agent({ connect: { ca } });
      yield* (await undici.fetch(url, { method, body, signal, dispatcher })).body;
    },
  ],
  undici_h2: ["https", (...given) => viaUndici(new undici.Agent({ connect: { ca }, allowH2: true }), ...given)],
  undici_proxy: [
    "https",
    (...given) => viaUndici(new undici.ProxyAgent({ uri: upstream.proxy, requestTls: { ca } }), ...given),
  ],
  undici_retry: [
    "http",
    (...given) => viaUndici(new undici7.Agent().compose(undici7.interceptors.retry({ maxRetries: 0 })), ...given),
  ],
  undici7: [
    "https",
    async function* (url, body, signal) {
      const dispatcher = new undici7.Agent({ connect: { ca } });
      yield* (await undici7.request(url, { method, body, signal, dispatcher })).body;
    },
  ],
  node_fetch: [
    "http",
    async function* (url, body, signal) {
      yield* (await nodeFetch(url, { method, body, signal })).body;
    },
  ],
  https_proxy: [
    "https",
    (...given) => {
      const agent = new HttpsProxyAgent(upstream.proxy);
      return viaHttp(
        (url, options) => httpsRequest(url, { ...options, agent, servername: "models.invalid" }),
        ...given,
      );
    },
  ],
  http: ["http", (...given) => viaHttp(httpRequest, ...given)],
  https: ["https", (...given) => viaHttp(httpsRequest, ...given)],
  axios: [
    "http",
    async function* (url, body, signal) {
      yield* (await axios.post(url, body, { signal, responseType: "stream", proxy: false })).data;
    },
  ],
  http2: ["https", viaHttp2],
  h2c: ["h2c", viaHttp2],
};

/** Returns what a client received, followed by "!" if it then raised. It leaves a response that never ends. */
export async function call(name, path) {
  const [server, post] = clients[name];
  const leaving = new AbortController();
  let received = "";
  try {
    for await (const chunk of post(`${upstream[server]}${path}/${name}`, "héllo", leaving.signal)) {
      received += Buffer.from(chunk);
      if (path.includes("endless")) leaving.abort();
    }
  } catch {
    received += "!";
  }
  return received;
}

export async function callAll(paths) {
  const results = {};
  for (const name of Object.keys(clients)) {
    for (const path of paths) results[`${path}/${name}`] = await call(name, path);
  }
  return results;
}
