// Watches and answers WebSockets at the level of their frames (RFC 6455), so that every client is covered.
"use strict";

const { createHash } = require("node:crypto");
const zlib = require("node:zlib");
const { attribution, pacedPieces } = require("./calls.cjs");
const { ask, guard } = require("./connection.cjs");
const { MemorySocket } = require("./memory_socket.cjs");

const OPCODE = { continuation: 0, text: 1, binary: 2, close: 8, ping: 9, pong: 10 };
const FINAL_BIT = 0x80;
const COMPRESSED_BIT = 0x40;
const MASKED_BIT = 0x80;
const HANDSHAKE_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
const NORMAL_CLOSURE = Buffer.from([0x03, 0xe8]);
const DEFLATE_TAIL = Buffer.from([0, 0, 0xff, 0xff]);
const DEFLATE_WINDOW_BYTES = 1 << 15;
const MAX_HEAD_BYTES = 14;

/** Turns the bytes of one direction into calls of `onMessage(opcode, payload)`. */
class MessageReader {
  #chunks = [];
  #size = 0;
  #needed = 2;
  #fragments = [];
  #firstByte = 0;
  #window = Buffer.alloc(0);
  #onMessage;

  constructor(onMessage) {
    this.#onMessage = onMessage;
  }

  feed(bytes) {
    this.#chunks.push(bytes);
    this.#size += bytes.length;
    while (this.#size >= this.#needed) {
      const buffered = this.#chunks.length > 1 ? Buffer.concat(this.#chunks) : this.#chunks[0];
      const { start, end, mask } = measureFrame(buffered);
      const isWhole = end <= buffered.length;
      this.#chunks = [isWhole ? buffered.subarray(end) : buffered];
      this.#size = this.#chunks[0].length;
      this.#needed = isWhole ? 2 : end;
      if (!isWhole) return;
      const payload = buffered.subarray(start, end);
      this.#readFrame(buffered[0], mask ? payload.map((byte, index) => byte ^ mask[index % 4]) : payload);
    }
  }

  #readFrame(firstByte, payload) {
    const opcode = firstByte & 0x0f;
    if (opcode >= OPCODE.close) return this.#onMessage(opcode, payload);
    if (opcode !== OPCODE.continuation) this.#firstByte = firstByte;
    this.#fragments.push(payload);
    if (!(firstByte & FINAL_BIT)) return undefined;
    const message = Buffer.concat(this.#fragments.splice(0));
    return this.#onMessage(this.#firstByte & 0x0f, this.#firstByte & COMPRESSED_BIT ? this.#inflate(message) : message);
  }

  /** A compressed message may refer to the ones before it (RFC 7692), so they are its dictionary. */
  #inflate(message) {
    const dictionary = this.#window.length ? this.#window : undefined;
    const options = { dictionary, finishFlush: zlib.constants.Z_SYNC_FLUSH };
    const inflated = zlib.inflateRawSync(Buffer.concat([message, DEFLATE_TAIL]), options);
    this.#window = Buffer.concat([this.#window, inflated]).subarray(-DEFLATE_WINDOW_BYTES);
    return inflated;
  }
}

/** Returns where the first frame's payload starts and ends. While its head is partial, `end` is a lower bound. */
function measureFrame(bytes) {
  const shortLength = bytes[1] & 0x7f;
  const lengthBytes = { 126: 2, 127: 8 }[shortLength] ?? 0;
  const maskBytes = bytes[1] & MASKED_BIT ? 4 : 0;
  const start = 2 + lengthBytes + maskBytes;
  if (bytes.length < start) return { start, end: start };
  let length = shortLength;
  if (lengthBytes === 2) length = bytes.readUInt16BE(2);
  if (lengthBytes === 8) length = Number(bytes.readBigUInt64BE(2));
  return { start, end: start + length, mask: maskBytes ? bytes.subarray(start - 4, start) : null };
}

function serverFrame(opcode, payload) {
  const head = Buffer.alloc(MAX_HEAD_BYTES);
  head[0] = FINAL_BIT | opcode;
  let size = 2;
  if (payload.length < 126) {
    head[1] = payload.length;
  } else if (payload.length < 1 << 16) {
    head[1] = 126;
    size = head.writeUInt16BE(payload.length, 2);
  } else {
    head[1] = 127;
    size = head.writeBigUInt64BE(BigInt(payload.length), 2);
  }
  return Buffer.concat([head.subarray(0, size), payload]);
}

/** Reports the messages on a socket that has just been upgraded. */
function watchSocket(socket, call) {
  let isClientClosing = false;
  const sent = new MessageReader((opcode, payload) => {
    isClientClosing ||= opcode === OPCODE.close;
    if (opcode >= OPCODE.close) return;
    call.report({ op: "ws_send", binary: opcode === OPCODE.binary, ...attribution() }, payload);
  });
  const received = new MessageReader((opcode, payload) => {
    if (opcode === OPCODE.close) call.end(isClientClosing ? "open" : "");
    if (opcode < OPCODE.close) call.report({ op: "ws_receive", binary: opcode === OPCODE.binary }, payload);
  });
  // Clients unmask and reuse their buffers, so the readers get copies.
  const feed = (reader, ...chunk) => guard("read a WebSocket", () => reader.feed(Buffer.from(...chunk)));
  const { write } = socket;
  socket.write = (chunk, ...rest) => {
    feed(sent, chunk, typeof rest[0] === "string" ? rest[0] : undefined);
    return write.call(socket, chunk, ...rest);
  };
  call.upgrade();
  // Unlike `on`, this does not start the flow of data before the client is ready for it.
  socket.prependListener("data", (chunk) => feed(received, chunk));
  socket.prependListener("end", () => call.end(isClientClosing ? "open" : "broken"));
  socket.prependListener("close", (hadError) => call.end(hadError ? "broken" : "open"));
}

/** Returns the headers with which a server accepts a handshake, choosing the first subprotocol on offer. */
function acceptHeaders(requestHeaders) {
  const accept = createHash("sha1").update(requestHeaders["sec-websocket-key"] + HANDSHAKE_GUID);
  const headers = { upgrade: "websocket", connection: "Upgrade", "sec-websocket-accept": accept.digest("base64") };
  const offered = requestHeaders["sec-websocket-protocol"];
  return offered ? { ...headers, "sec-websocket-protocol": offered.split(",")[0].trim() } : headers;
}

/** The server's side of a WebSocket, on which agentgate answers each message. */
class AnsweredSocket extends MemorySocket {
  #reader = new MessageReader((opcode, payload) => this.#receive(opcode, payload));
  #playing = Promise.resolve();
  #isClosing = false;
  #hasWritten = false;
  #call;

  constructor(call, greeting) {
    super();
    this.#call = call;
    if (greeting.pieces?.length) this.#enqueue(greeting);
  }

  _write(chunk, _encoding, done) {
    // A client on `http` writes its handshake here. No frame starts with "G", which is a reserved opcode.
    const isHandshake = !this.#hasWritten && chunk.toString("latin1", 0, 4) === "GET ";
    this.#hasWritten ||= chunk.length > 0;
    if (!isHandshake) this.#reader.feed(Buffer.from(chunk));
    done();
  }

  _final(done) {
    this.deliver(null);
    done();
  }

  #receive(opcode, payload) {
    if (opcode === OPCODE.ping) this.#send(OPCODE.pong, payload);
    if (opcode === OPCODE.close) this.#close(payload);
    if (opcode >= OPCODE.close) return;
    const message = { op: "ws_send", id: this.#call.id, binary: opcode === OPCODE.binary, ...attribution() };
    this.#enqueue(ask(message, payload));
  }

  #enqueue(reply) {
    this.#playing = this.#playing.then(async () => {
      // The socket stays open between messages, whatever `end` says, unless it was cut off.
      for await (const piece of pacedPieces({ ...reply, end: "" }, this.signal)) {
        const isText = Buffer.from(piece.toString()).equals(piece);
        this.#send(isText ? OPCODE.text : OPCODE.binary, piece);
      }
      if (reply.end === "broken" || !reply.pieces) this.#hangUp();
    });
  }

  #send(opcode, payload) {
    if (!this.#isClosing) this.deliver(serverFrame(opcode, payload));
  }

  #close(payload) {
    this.#send(OPCODE.close, payload.length ? payload : NORMAL_CLOSURE);
    this.#hangUp();
  }

  #hangUp() {
    this.#isClosing = true;
    this.deliver(null);
    this.end();
  }
}

module.exports = { AnsweredSocket, MessageReader, acceptHeaders, watchSocket };
