"""A listener's frames, and compressed bodies, read the same however their bytes are split."""

import asyncio
import gzip
import json
import random
import socket
import struct
import zlib

import brotli
import pytest

from agentgate import limits
from agentgate.capture.frames import FrameConnection
from agentgate.net.compression import make_decoder


def split_at_random(data, rng):
    cuts = sorted(rng.randrange(len(data) + 1) for _ in range(rng.randrange(12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


def receive(chunks):
    """Return the frames that these bytes hold, and each reason for which the connection was closed."""
    frames, problems = [], []

    async def run():
        with socket.create_server(("127.0.0.1", 0)) as server:
            client = socket.create_connection(server.getsockname())
            connection = FrameConnection(server.accept()[0], lambda *it: frames.append(it), problems.append)
        with client:
            for chunk in chunks:
                client.sendall(chunk)
                connection.read()
        while not problems:
            await asyncio.sleep(0)

    asyncio.run(run())
    return frames, problems


def encode(header, body):
    text = json.dumps(header).encode()
    return struct.pack(">II", len(text), len(body)) + text + body


def test_frames_are_read_whole_and_in_order():
    rng = random.Random(0)
    for _ in range(50):
        frames = [({"op": "data", "id": f"é{n}"}, rng.randbytes(rng.randrange(3000))) for n in range(5)]
        data = b"".join(encode(*frame) for frame in frames)
        assert receive(split_at_random(data, rng)) == (frames, [""])


@pytest.mark.parametrize(
    "data", [b"GET / HTTP/1.1\r\n\r\n", encode([], b""), struct.pack(">II", 1, 0) + b"{"]
)
def test_anything_else_closes_the_connection_with_a_reason(data):
    frames, [problem] = receive([data])
    assert (frames, bool(problem)) == ([], True)


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", lambda it: brotli.compress(it, quality=1))],
)
def test_a_body_is_decompressed_in_any_chunks_and_only_just_past_the_limit(encoding, compress):
    rng = random.Random(0)
    for _ in range(50):
        body = bytes(rng.choices(b"ab{}\n", k=rng.randrange(5000)))
        assert b"".join(map(make_decoder(encoding), split_at_random(compress(body), rng))) == body
    size = len(make_decoder(encoding)(compress(bytes(3 * limits.MAX_PROXIED_BYTES))))
    assert limits.MAX_PROXIED_BYTES < size < 3 * limits.MAX_PROXIED_BYTES
    with pytest.raises(ValueError, match="not valid"):
        make_decoder(encoding)(b"\xff" * 50)
