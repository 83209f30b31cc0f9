"""A cleartext HTTP/2 front for the fake providers, since Node's Bedrock client speaks nothing else."""

import asyncio

import aiohttp
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived, RequestReceived, StreamEnded, StreamReset
from yarl import URL

_HOP_HEADERS = {"connection", "transfer-encoding", "keep-alive"}


class Http2Front(asyncio.Protocol):
    """Passes each request on one connection to the HTTP/1 server at `url`, keeping its signed headers."""

    def __init__(self, url):
        self._url = url
        self._connection = H2Connection(H2Configuration(client_side=False, header_encoding="utf-8"))
        self._requests = {}
        self._tasks = {}
        self._window_changed = asyncio.Event()

    def connection_made(self, transport):
        self._transport = transport
        self._connection.initiate_connection()
        self._flush()

    def connection_lost(self, error):
        for task in self._tasks.values():
            task.cancel()

    def data_received(self, data):
        for event in self._connection.receive_data(data):
            if isinstance(event, RequestReceived):
                self._requests[event.stream_id] = (dict(event.headers), bytearray())
            elif isinstance(event, DataReceived):
                self._requests[event.stream_id][1].extend(event.data)
                self._connection.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, StreamEnded):
                self._tasks[event.stream_id] = asyncio.ensure_future(self._forward(event.stream_id))
            elif isinstance(event, StreamReset) and event.stream_id in self._tasks:
                self._tasks[event.stream_id].cancel()
        self._window_changed.set()
        self._flush()

    async def _forward(self, stream_id):
        headers, body = self._requests.pop(stream_id)
        url = URL(self._url + headers[":path"], encoded=True)
        passed = {name: value for name, value in headers.items() if not name.startswith(":")}
        passed["host"] = headers[":authority"]
        try:
            async with aiohttp.request(headers[":method"], url, headers=passed, data=bytes(body)) as response:
                kept = [it for it in response.headers.items() if it[0].lower() not in _HOP_HEADERS]
                self._connection.send_headers(stream_id, [(":status", str(response.status)), *kept])
                async for piece in response.content.iter_any():
                    await self._send(stream_id, piece)
            self._connection.end_stream(stream_id)
        except aiohttp.ClientError:
            self._connection.reset_stream(stream_id, error_code=2)
        self._flush()

    async def _send(self, stream_id, data):
        while data:
            window = self._connection.local_flow_control_window(stream_id)
            size = min(window, self._connection.max_outbound_frame_size)
            if not size:
                self._window_changed.clear()
                await self._window_changed.wait()
                continue
            self._connection.send_data(stream_id, data[:size])
            self._flush()
            data = data[size:]

    def _flush(self):
        self._transport.write(self._connection.data_to_send())
