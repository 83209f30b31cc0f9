"""Outside tools and data that tests check against. `.ci/install` puts them in place.

A test skips when its oracle is absent, and fails instead when AGENTGATE_TEST_ORACLES=required.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).parent.parent
NPM = ROOT / ".cache" / "oracles"
OPENAPI = NPM / "api.github.com.json"
WEBHOOKS = NPM / "node_modules" / "@octokit" / "webhooks-examples" / "api.github.com" / "index.json"
ARTIFACT_CLIENT = NPM / "node_modules" / "@actions" / "artifact"
JAVASCRIPT_SDKS = (ROOT / ".cache" / "sdks" / "node_modules").resolve()
CLIENTS = ROOT / ".cache" / "clients"
_TOOL_FOLDERS = [
    Path(sys.executable).parent,
    ROOT / ".cache" / "lint" / "bin",
    ROOT / ".cache" / "actionlint" / "bin",
]


def missing(reason: str) -> NoReturn:
    if os.environ.get("AGENTGATE_TEST_ORACLES") == "required":
        pytest.fail(f"{reason}, and AGENTGATE_TEST_ORACLES=required", pytrace=False)
    pytest.skip(reason)


def need_file(path: Path) -> Path:
    if not path.exists():
        missing(f"{path.name} is not installed (see .ci/install)")
    return path


def need_tool(name: str) -> str:
    folders = [*map(str, _TOOL_FOLDERS), os.environ.get("PATH", ""), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or missing(
        f"{name} is not installed (see .ci/install)"
    )


def need_clients(program: str = "python", virtualenv: str = "clients") -> str:
    """Return a program of the virtualenv that holds the packages of .ci/VIRTUALENV.txt."""
    path = CLIENTS.with_name(virtualenv) / "bin" / program
    if not path.exists():
        missing("the Python clients are not installed (see .ci/install)")
    return str(path)
