"""Every HTTPS client trusts the same authorities, and using agentgate leaves a program's own trust alone."""

import asyncio
import json
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from agentgate.github.api import GitHubApi
from agentgate.github.errors import GitHubUnavailable
from agentgate.github.repository import get_default_branch
from agentgate.net.agent_client import AgentHttpClient, ConnectFailed
from agentgate.net.httpx_clients import TransportPool, build_sync_client
from tests.oracles import need_tool
from tests.project import echo_cases


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.dumps({"default_branch": "main"}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate in a folder that OpenSSL can search. Its key is beside it."""
    folder = tmp_path_factory.mktemp("certificates")
    openssl = need_tool("openssl")
    command = [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", "server.pem", "-keyout", "server.key"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    subprocess.run([openssl, "rehash", folder], check=True, capture_output=True)
    return folder / "server.pem"


@pytest.fixture(scope="module")
def url(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def call_with_sync_httpx(url, environment):
    with build_sync_client(environment) as client:
        return client.get(url).status_code == 200


def call_with_async_httpx(url, environment):
    async def call():
        pool = TransportPool(url, environment)
        try:
            with pool.acquire() as transport:
                response = await transport.handle_async_request(httpx.Request("GET", url))
            return response.status_code == 200
        finally:
            await pool.close()

    return asyncio.run(call())


def call_with_aiohttp(url, environment):
    async def call():
        client = AgentHttpClient(url, {}, environment, timeout=30)
        try:
            return (await client.post(b"{}", 1000)).status == 200
        finally:
            await client.close()

    return asyncio.run(call())


def call_with_pygithub(url, environment):
    with GitHubApi("example/agent", "token", api_url=url, environment=environment, sleep=[].append) as api:
        return get_default_branch(api) == "main"


every_client = pytest.mark.parametrize(
    "call", [call_with_sync_httpx, call_with_async_httpx, call_with_aiohttp, call_with_pygithub]
)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@every_client
def test_an_unknown_certificate_is_refused(call, url):
    with pytest.raises((httpx.ConnectError, ConnectFailed, GitHubUnavailable)):
        call(url, {})


@every_client
@pytest.mark.parametrize(
    "variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]
)
def test_a_named_file_is_trusted(call, url, certificate, variable):
    assert call(url, {variable: str(certificate)})


@every_client
def test_a_named_folder_is_trusted_beside_a_damaged_and_a_missing_file(call, url, certificate, tmp_path):
    damaged = tmp_path / "damaged.pem"
    damaged.write_text("-----BEGIN CERTIFICATE-----\nnot base64\n-----END CERTIFICATE-----\n")
    unusable = {"SSL_CERT_FILE": str(damaged), "CURL_CA_BUNDLE": str(tmp_path / "missing.pem")}
    assert call(url, unusable | {"SSL_CERT_DIR": str(certificate.parent)})


def test_a_programs_own_aiohttp_keeps_its_roots_after_a_run(project, serve, url, certificate):
    agent = serve(lambda request: {"output": request.input})
    project.config(echo_cases(1), agent=agent.settings)
    program = """
import asyncio, sys
import agentgate

assert "aiohttp" not in sys.modules
assert agentgate.run("agentgate.yaml").verdict == "pass"
assert "aiohttp" in sys.modules

import aiohttp

async def get_status():
    async with aiohttp.request("GET", sys.argv[1]) as response:
        return response.status

assert asyncio.run(get_status()) == 200
"""
    environment = project.env | {"SSL_CERT_FILE": str(certificate)}
    command = [sys.executable, "-I", "-c", program, url]
    done = subprocess.run(command, cwd=project.folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_program_that_owns_its_process_can_skip_loading_the_default_roots(project, certificate):
    program = """
import ssl
from agentgate.net.fast_import import load_aiohttp, skip_default_aiohttp_roots

skip_default_aiohttp_roots()
load_aiohttp()
from aiohttp.connector import _SSL_CONTEXT_VERIFIED

assert _SSL_CONTEXT_VERIFIED.cert_store_stats()["x509"] == 0
assert ssl.create_default_context().cert_store_stats()["x509"] == 1
"""
    environment = project.env | {"SSL_CERT_FILE": str(certificate)}
    done = subprocess.run([sys.executable, "-I", "-c", program], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
