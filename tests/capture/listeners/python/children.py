"""Starts a Python child in every way, each with an environment that lacks the listener's variables."""

import asyncio
import json
import multiprocessing
import os
import shlex
import subprocess
import sys

import uvloop

CHILD = [sys.executable, "-c", "import os, sys; sys.exit(os.environ['PYTHONPATH'].split(':')[-1] != 'mine')"]
ENV = {"PYTHONPATH": "mine"}


async def with_asyncio():
    first = await asyncio.create_subprocess_exec(*CHILD, env=ENV)
    second = await asyncio.create_subprocess_shell(shlex.join(CHILD), env=ENV)
    return await first.wait() or await second.wait()


def with_multiprocessing(method):
    process = multiprocessing.get_context(method).Process(target=os.getpid)
    process.start()
    process.join()
    return process.exitcode


def with_missing_program():
    try:
        subprocess.run(["no-such-program"], check=False)
    except FileNotFoundError:
        return 0
    return 1


if __name__ == "__main__":
    os.environ.update(ENV)
    del os.environ["AGENTGATE_LISTENER"]
    statuses = [
        subprocess.run(CHILD, env=ENV, check=False).returncode,
        subprocess.Popen(CHILD, -1, None, None, None, None, None, False, False, None, ENV).wait(),
        subprocess.call(f"true && {shlex.join(CHILD)}", shell=True),
        os.system(shlex.join(CHILD)),
        os.waitpid(os.posix_spawn(CHILD[0], CHILD, ENV), 0)[1],
        os.spawnve(os.P_WAIT, CHILD[0], CHILD, ENV),
        os.spawnvp(os.P_WAIT, CHILD[0], CHILD),
        with_multiprocessing("spawn"),
        with_multiprocessing("fork"),
        asyncio.run(with_asyncio()),
        uvloop.run(with_asyncio()),
        with_missing_program(),
        os.system("uname -s > /dev/null 2>&1"),
        subprocess.call([sys.executable, "-I", "-c", "pass"]),
    ]
    print(json.dumps(statuses))
