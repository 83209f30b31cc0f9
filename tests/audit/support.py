"""A project with a contract, and the audit log as an auditor would read it."""

import hashlib
import io
import json
import subprocess
import zipfile

import pytest

from tests.oracles import need_tool
from tests.project import Project

BOUNDARY = {
    "name": "boundary",
    "assertions": [
        {"type": "allowed_values", "field": "output.action", "values": ["refund", "refer"]},
        {"type": "min_confidence", "field": "output.confidence", "threshold": 0.75},
    ],
}
CASES = [{"id": action, "input": action} for action in ("refund", "refer")]


def make_project_with_contract(folder, cases=CASES, **top):
    project = Project(folder)
    project.agent("return {'action': text, 'confidence': 0.9}")
    project.rows("cases.jsonl", cases)
    project.config("cases.jsonl", **{"contracts": [BOUNDARY], "concurrency": 1, **top})
    return project


def parse_log(*volumes):
    """Parse and verify a log by the recipe in docs/evidence.md, without any of the product's code."""
    found = []
    for line in b"".join(volumes).splitlines():
        entry = json.loads(line)
        assert hashlib.sha256(line.rpartition(b',"hash":')[0]).hexdigest() == entry["hash"]
        assert not found or (entry["previous"], entry["n"]) == (found[-1]["hash"], found[-1]["n"] + 1)
        found.append(entry)
    return found


def entries_of_type(found, name):
    return [entry for entry in found if entry["type"] == name]


def rehash_line(line):
    content = line.rpartition(b',"hash":')[0]
    return content + b',"hash":"%s"}\n' % hashlib.sha256(content).hexdigest().encode()


def read_zip(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def encrypt_key_cheaply(key, password):
    """Return an encrypted key file whose password can be checked without the usual 1 GB of memory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("agentgate.audit.minisign._SCRYPT_LIMITS", (1 << 15, 1 << 24))
        return key.encode(password)


def run_minisign(folder, *arguments, typed=""):
    command = [need_tool("minisign"), *map(str, arguments)]
    return subprocess.run(command, cwd=folder, input=typed, capture_output=True, text=True)


def minisign_accepts(folder, members, public_key):
    for name in ("MANIFEST.json", "MANIFEST.json.minisig"):
        (folder / name).write_bytes(members[name])
    return run_minisign(folder, "-Vm", "MANIFEST.json", "-p", public_key).returncode == 0
