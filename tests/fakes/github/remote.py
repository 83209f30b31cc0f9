"""Serves a private repository over git's smart HTTP protocol, for fetching only."""

import base64
import os
import subprocess
from pathlib import Path

from tests.fakes.github.server import Reply, Request
from tests.fakes.github.state import State


def handle(state: State, repository: Path, request: Request) -> Reply:
    if base64.b64decode(request.token).decode().removeprefix("x-access-token:") not in state.tokens:
        return Reply(401, None, {"WWW-Authenticate": 'Basic realm="GitHub"'})
    greeting = request.method == "GET"
    answer = subprocess.check_output(
        ["git", "upload-pack", "--stateless-rpc", *(["--advertise-refs"] if greeting else []), repository],
        input=request.body,
        env={"PATH": os.environ["PATH"], "GIT_PROTOCOL": request.headers["git-protocol"]},
    )
    kind = "advertisement" if greeting else "result"
    return Reply(200, answer, {"Content-Type": f"application/x-git-upload-pack-{kind}"})
