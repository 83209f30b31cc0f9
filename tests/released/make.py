"""Make the files in `fixtures/` with a released agentgate. They were made with commit c73a0e6.

    python -m tests.released.make PATH/TO/RELEASE/.venv/bin/python

Users keep files like these, so every later version must read them. Never make them again to get a test
to pass, and do not edit the two projects: their digests are in the fixtures. The key protects nothing.
"""

import asyncio
import base64
import getpass
import gzip
import json
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

from tests.fakes.providers import FakeProviders
from tests.project import Project, finish
from tests.released.support import (
    FIXTURES,
    HERE,
    ONBOARD,
    READ_ONLY_COMMANDS,
    ScriptedModels,
    copy_project,
    restore,
)


class Release:
    """The released command line, run on one project."""

    def __init__(self, python, project, environment):
        self.python = python
        self.project = project
        self.environment = project.env | environment

    def start(self, *arguments, **environment):
        return subprocess.Popen(
            [self.python, "-I", "-m", "agentgate", *arguments],
            cwd=self.project.folder,
            env=self.environment | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def run(self, command, exit_code=0, **environment):
        result = finish(self.start(*command.split(), **environment))
        assert result.code == exit_code, f"{command}: {result.code}\n{result.text}"
        return result

    def keep(self, folder, *names):
        """Copy files and folders of the project into `fixtures/FOLDER`."""
        for name in names:
            source = self.project / name
            target = FIXTURES / folder / name.replace(".agentgate", "state")
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target)
            else:
                shutil.copyfile(source, target)


def make_runs(release, providers):
    release.run("baseline --out baseline.json")
    release.run("history tag v1")
    release.run("run --baseline baseline.json --out failing.json", exit_code=1, SHOP_BUG="1")
    release.run("run --baseline baseline.json --out passing.json")
    for number in (1, 2):
        release.run(f"run --baseline baseline.json --shard {number}/2 --out shard-{number}.json")
    release.run("trace --case refund-in-two-turns --out trace.json")
    release.run("keygen --out throwaway.key")
    release.run("export passing.json --key throwaway.key --out bundle.zip")
    release.keep("runs", "baseline.json", "failing.json", "passing.json", "shard-1.json", "shard-2.json")
    release.keep("runs", "trace.json", "throwaway.key", "throwaway.key.pub", "bundle.zip")
    release.keep("runs", ".agentgate/history.sqlite", ".agentgate/audit")

    stop_at_last_case(release, providers, signal.SIGKILL, "run --baseline baseline.json")
    release.keep("killed", ".agentgate/unfinished")
    stop_at_last_case(
        release, providers, signal.SIGTERM, "run --baseline baseline.json --out interrupted.json"
    )
    release.keep("runs", "interrupted.json")


def stop_at_last_case(release, providers, signal_number, command):
    """Send the command a signal when it calls the `prompt` agent, whose suite comes last."""
    models = providers.answer

    async def answer(call):
        if call.model == "desk":
            process.send_signal(signal_number)
            await asyncio.sleep(60)
        return models(call)

    providers.answer = answer
    process = release.start(*command.split(), "--concurrency", "1")
    finish(process)
    providers.answer = models


def save_printed_output(release):
    restore(FIXTURES / "runs", release.project)
    (FIXTURES / "printed").mkdir()
    for name, command in READ_ONLY_COMMANDS.items():
        result = finish(release.start(*command.split(), "--json"))
        printed = {"exit_code": result.code, "json": result.json}
        (FIXTURES / "printed" / f"{name}.json").write_text(json.dumps(printed) + "\n")


def make_recordings(release):
    release.project.write("agentgate_tools.py", release.run("wrapper python").out.encode())
    release.run("record")
    release.run("baseline --replay --out baseline.json")
    release.keep("replay", "agentgate_tools.py", "recordings", "baseline.json")


def make_onboarding(release):
    shutil.copyfile(HERE / "project" / "prompt.md", release.project / "prompt.md")
    release.run(" ".join(ONBOARD))
    files = [path.name for path in release.project.folder.iterdir() if path.name != ".agentgate"]
    release.keep(
        "onboarding", *files, ".agentgate/onboard", ".agentgate/baseline.json", ".agentgate/history.sqlite"
    )


def read_unpacked(path):
    """Yield the file's bytes, and those of everything that is compressed inside it."""
    yield path.read_bytes()
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as database:
            yield from (
                zlib.decompress(packed) for (packed,) in database.execute("SELECT packed FROM bodies")
            )
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            for member in map(archive.read, archive.namelist()):
                yield member
                # The HTML report holds its data as base64 of gzip.
                for packed in re.findall(rb"H4sI[\w+/]+=*", member):
                    yield gzip.decompress(base64.b64decode(packed))


def refuse_machine_details(*folders):
    """Fail if a fixture holds one of these folders, or this machine's host name or user name."""
    paths = "|".join(re.escape(str(path)) for path in (*folders, Path.home(), HERE.parent.parent))
    names = "|".join(map(re.escape, (socket.gethostname(), getpass.getuser())))
    # A user may be called `root`, which is also a word in the report's script.
    pattern = re.compile(rf"""({paths})\b|["/@]({names})["/@]""".encode())
    for path in filter(Path.is_file, FIXTURES.rglob("*")):
        for data in read_unpacked(path):
            found = pattern.search(data)
            assert not found, f"{path} holds {data[max(found.start() - 40, 0) : found.end() + 40]}"


def main(python):
    shutil.rmtree(FIXTURES, ignore_errors=True)
    with tempfile.TemporaryDirectory() as name, FakeProviders(ScriptedModels()) as providers:
        scratch = Path(name)
        make_runs(Release(python, copy_project("project", scratch / "runs"), providers.env), providers)
        save_printed_output(Release(python, copy_project("project", scratch / "printed"), {}))
        make_recordings(Release(python, copy_project("replay_project", scratch / "replay"), providers.env))
        make_onboarding(Release(python, Project(scratch / "onboarding"), providers.env))
    refuse_machine_details(scratch, Path(python).parent.parent)


if __name__ == "__main__":
    main(sys.argv[1])
