"""A project on disk, and the real command line run on it."""

import base64
import json
import os
import re
import sqlite3
import subprocess
import sys
import textwrap
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from tests.oracles import ROOT

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BIN = Path(sys.executable).parent
PYTHON_AGENT = {"type": "python", "function": "agent:answer"}


@dataclass(frozen=True)
class Result:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def cases(self):
        return {case["id"]: case for case in self.json["cases"]}

    @property
    def causes(self):
        return [reason["cause"] for reason in self.json["reasons"]]


def clean_environment(**extra):
    """No keys, proxies or git settings of the machine that runs the tests."""
    return {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "LANG": "C.UTF-8",
        "GIT_CONFIG_GLOBAL": os.devnull,
        **extra,
    }


def shared(name):
    """Public data that is kept beside the repository and never in it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"../shared/data/{name} is not here")
    return path


class Project:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.env = clean_environment()

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
        )
        return path

    def rows(self, name, rows):
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows).encode())

    def config(self, cases=None, *, agent=PYTHON_AGENT, suite=(), **top):
        """Write agentgate.yaml with one suite, `main`, unless `suites` is given."""
        config = {
            "version": 1,
            "agent": agent,
            "suites": [{"name": "main", "cases": cases, **dict(suite)}],
            **top,
        }
        self.write("agentgate.yaml", yaml.safe_dump(json.loads(json.dumps(config)), sort_keys=False).encode())

    def agent(self, body):
        """Write agent.py, whose function `answer(text)` has this body."""
        lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
        self.write("agent.py", f"import json, os, random, sys, time\n\ndef answer(text):\n{lines}\n".encode())

    def start(self, *arguments, cwd=None, **env):
        return subprocess.Popen(
            [sys.executable, "-I", "-m", "agentgate", *map(str, arguments)],
            cwd=cwd or self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def cli(self, *arguments, **options):
        return finish(self.start(*arguments, **options))

    def run(self, *arguments, **options):
        return self.cli("run", "--json", *arguments, **options)

    def baseline(self, *arguments, **options):
        result = self.cli("baseline", "--json", *arguments, **options)
        assert result.code == 0, result.text
        return result

    def stored(self, name=".agentgate/latest.json"):
        return json.loads((self.folder / name).read_bytes())

    def written(self):
        """The text of every file, with all that is compressed in it opened. Search this for a leak."""
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        parts = [path.read_bytes() for path in files]
        for path in (path for path in files if path.suffix == ".sqlite"):
            with closing(sqlite3.connect(path)) as database:
                parts += (
                    zlib.decompress(packed) for (packed,) in database.execute("SELECT packed FROM bodies")
                )
                if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'blobs'").fetchone():
                    parts += (packed for (packed,) in database.execute("SELECT packed FROM blobs"))
        parts += [content for part in parts for content in open_frames(part)]
        return b"\n".join(parts).decode(errors="replace")

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=self.env, encoding="utf-8").strip()

    def commit(self, message="Change"):
        if not (self.folder / ".git").exists():
            self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")


def open_frames(data):
    """Yield the content of every zstd frame in the bytes, whether it is there as it is or in Base64."""
    encoded = [base64.b64decode(text) for text in re.findall(rb'"(KLUv/[\w+/=]+)"', data)]
    for part in (data, *encoded):
        for start in re.finditer(rb"\x28\xb5\x2f\xfd", part):
            with suppress(zstd.ZstdError):
                yield zstd.ZstdDecompressor().decompress(memoryview(part)[start.start() :])


def finish(process):
    try:
        out, err = process.communicate(timeout=180)
    finally:
        process.kill()
    assert "a bug in agentgate" not in out + err, out + err
    return Result(process.returncode, out, err)


def echo_cases(number):
    """Cases that an agent passes by repeating its input."""
    return [{"id": f"c{index}", "input": f"c{index}", "expected": f"c{index}"} for index in range(number)]
