"""Calls to a provider over HTTPS verify its certificate."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agentgate.net.errors import ErrorKind
from tests.oracles import need_tool


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps({"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def certificate(llm, tmp_path):
    """Starts a server that stands in for OpenAI, and returns its self-signed certificate."""
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = [need_tool("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        llm.env["OPENAI_BASE_URL"] = f"https://127.0.0.1:{server.server_port}/v1"
        yield certificate
        server.shutdown()


def test_an_unknown_certificate_is_refused(llm, certificate):
    error = llm.error("openai:m")
    assert (error.kind, "certificate" in error.message) == (ErrorKind.UNREACHABLE, True)


def test_ssl_cert_file_adds_trust(llm, certificate):
    llm.env["SSL_CERT_FILE"] = str(certificate)
    assert llm.ask("openai:m").text == "ok"
