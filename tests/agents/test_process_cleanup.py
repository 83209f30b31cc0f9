"""Agents that run in several threads at once leave nothing behind in the process that used them."""

import json
import subprocess
import sys

import pytest

from tests.agents.support import process_agent

# This runs in a fresh interpreter, so that every child of the process is the agents' own.
SCRIPT = """
import asyncio, atexit, json, os, resource, sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import TypeAdapter

from agentgate.agents.base import AgentRequest
from agentgate.agents.process import ProcessContext
from agentgate.agents.registry import AnyAgentSettings
from agentgate.agents.settings import AgentContext
from agentgate.errors import Place
from agentgate.files.folder import Folder
from agentgate.records.case import Case

settings = TypeAdapter(AnyAgentSettings).validate_python(json.loads(sys.argv[1]))
place = Place("test")


async def ask(text):
    processes = ProcessContext(Path(), dict(os.environ))
    agent = settings.build(AgentContext(processes, Folder(Path()), place, None))
    try:
        await agent.start()
        request = AgentRequest(Case("suite", text, (text,), {}, place), text)
        responses = await asyncio.gather(agent.call(request), agent.call(request))
        return [response.reply.output for response in responses]
    finally:
        await agent.close()


def snapshot():
    return atexit._ncallbacks(), resource.getrlimit(resource.RLIMIT_NOFILE), sorted(os.listdir("/dev/fd"))


before = snapshot()
with ThreadPoolExecutor(3) as threads:
    outputs = list(threads.map(lambda text: asyncio.run(ask(text)), "abc"))
assert outputs == [["a", "a"], ["b", "b"], ["c", "c"]], outputs
assert snapshot() == before, (snapshot(), before)
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("no child is left")
"""


@pytest.mark.parametrize("kind", ["python", "command"])
def test_no_child_open_file_or_exit_hook_is_left(project, kind):
    settings = process_agent(project, kind, "return text")
    command = [sys.executable, "-I", "-W", "error::ResourceWarning", "-c", SCRIPT, json.dumps(settings)]
    done = subprocess.run(
        command, cwd=project.folder, env=project.env, capture_output=True, text=True, timeout=120
    )
    assert (done.stdout, done.stderr) == ("no child is left\n", "")
