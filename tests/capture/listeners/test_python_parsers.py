"""The Python listener's readers of raw bytes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate.capture.scripts.python.calls import Answer, Call
from agentgate.capture.scripts.python.http1 import ResponseParser, write_response
from agentgate.capture.scripts.python.sockets import classify


class KeepingLink:
    def __init__(self):
        self.messages = []

    def send(self, header, body):
        self.messages.append((header, body))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.binary(max_size=40), max_size=4), st.sampled_from(["", "broken"]), st.integers(1, 90))
def test_a_response_reads_the_same_however_its_bytes_are_cut(pieces, end, size):
    reply = {"status": 201, "pieces": [[len(piece), 0] for piece in pieces], "end": end}
    written = write_response(Answer(reply, b"".join(pieces)))
    wire = b"HTTP/1.1 100 Continue\r\n\r\n" + b"".join(piece for piece, _ in written)
    parser = ResponseParser(Call("1", link := KeepingLink(), None), "POST")

    for start in range(0, len(wire), size):
        parser.feed(wire[start : start + size])
    parser.feed_eof()

    (response, _), *data, (last, _) = link.messages
    assert (response["status"], b"".join(body for _, body in data), last["end"]) == (
        201,
        b"".join(pieces),
        end,
    )


@pytest.mark.parametrize(
    ("first_bytes", "protocol"),
    [
        (b"POST /v1/messages HTTP/1.1\r\n", "http"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "http"),
        (b"CONNECT models.invalid:443 HTTP/1.0\r\n", "http"),
        (b"PO", "http"),
        (b"GET session:1\r\n", "other"),  # Redis, inline
        (b'CONNECT {"verbose":false}\r\n', "other"),  # NATS
        (b"\x00\x00\x00\x08\x04\xd2\x16\x2f", "other"),  # PostgreSQL
        (b"\x05\x01\x00", "unknown"),  # SOCKS 5
        (b"\x16\x03\x01\x02\x00", "unknown"),  # TLS
    ],
)
def test_first_bytes_tell_http_from_a_database_and_from_a_tunnel(first_bytes, protocol):
    assert classify(first_bytes) == protocol
