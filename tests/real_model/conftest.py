"""A real model on a real server: SmolLM2-135M-Instruct on llama.cpp. Not part of a plain `pytest`.

    pip install -e '.[test,real-model]'
    micromamba create -y -p .cache/llama -c conda-forge 'llama.cpp=*=cpu*'   # unless llama-server is on PATH
    pytest tests/real_model -s

The weights (270 MB) come from huggingface.co, and are converted once into `.cache/models`.
"""

import os
import shutil
import socket
import subprocess
import time

import httpx
import pytest

from tests.oracles import ROOT, missing

KEY = "a-key-for-the-test-server"
CONTEXT = 2048


@pytest.fixture(scope="session")
def program():
    folders = [os.environ.get("PATH", ""), str(ROOT / ".cache" / "llama" / "bin")]
    return shutil.which("llama-server", path=os.pathsep.join(folders)) or missing(
        "llama-server is not installed (see tests/real_model/conftest.py)"
    )


@pytest.fixture(scope="session")
def weights():
    target = ROOT / ".cache" / "models" / "smollm2-135m-instruct-q8_0.gguf"
    if not target.exists():
        try:
            from tests.real_model.weights import convert, download

            files = download()
        except (ImportError, OSError, httpx.HTTPError) as error:
            missing(f"SmolLM2 cannot be had: {error}")
        target.parent.mkdir(parents=True, exist_ok=True)
        convert(files, target)
    return target


@pytest.fixture(scope="session")
def server(program, weights, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", tmp_path_factory.mktemp("llama") / "server.log"
    command = [program, "--model", weights, "--host", "127.0.0.1", "--port", str(port), "--api-key", KEY]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", str(CONTEXT)]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 60
            while not _is_ready(url):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield url
        finally:
            process.kill()


@pytest.fixture
def providers(project, server):
    project.env["LLAMA_KEY"] = KEY
    return {"llama": {"base_url": f"{server}/v1", "key_env": "LLAMA_KEY", "max_concurrency": 1}}


def _is_ready(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False
