"""What the speed benchmarks share: a stopwatch for whole processes, a loopback agent, and its cases."""

import asyncio
import json
import multiprocessing
import random
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from aiohttp import web

from benchmarks.speed.real_agent import RealAgent

STOPWATCH = Path(__file__).with_name("stopwatch.py")
THINGS = ["parcel", "invoice", "booking", "subscription", "voucher", "ticket"]
ACTIONS = ["refund", "cancel", "resend", "upgrade", "check"]


@dataclass(frozen=True, order=True)
class Timing:
    """The wall seconds, peak memory and CPU seconds of a process and its children. It sorts by wall time."""

    seconds: float
    megabytes: float
    cpu: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"

    def format_with_cpu(self):
        return f"{self.seconds:.2f} s ({self.cpu:.2f} s CPU), {self.megabytes:,.0f} MB"


@dataclass(frozen=True)
class BenchmarkContext:
    """What each part of the benchmark is given."""

    programs: Path
    """The `bin` folder of the virtualenv that agentgate is installed in."""
    peer_python: Path
    """The interpreter that pydantic-evals is installed for."""
    folder: Path
    url: str
    """The agent's address, to which its delay in milliseconds is appended, or `real/` and a kind of reply."""
    calls: object
    """A counter of the agent's calls, shared with the process that serves it."""
    repeats: int
    size: float
    """What every number of cases is multiplied by."""
    replies: tuple[str, ...]
    """The kinds of real-size reply to measure."""

    def scale(self, count):
        return max(round(count * self.size), min(count, 20))

    def time_agentgate(self, folder, *arguments, **options):
        return time_process([self.programs / "agentgate", *arguments], folder, **options)

    @contextmanager
    def expect_calls(self, count):
        """Exit unless the agent gets exactly `count` calls, since a time counts only for work done."""
        self.calls.value = 0
        yield
        if self.calls.value != count:
            sys.exit(f"The agent got {self.calls.value:,} calls, not {count:,}.")


def time_process(command, folder, expect="", environment=None, codes=(0,)):
    """Run and time a command. Exit unless it prints `expect` and ends with one of these exit codes."""
    timed_command = [sys.executable, "-I", "-S", STOPWATCH, *command]
    process = subprocess.run(
        timed_command,
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    output, _, figures = process.stdout.rpartition("\n")
    code, *timing = json.loads(figures)
    if code not in codes or expect not in output:
        sys.exit(f"{output[-2000:]}\n{' '.join(map(str, command))} did not do the job.")
    return Timing(*timing)


def write_project(folder, count, agent, concurrency, **suite_settings):
    """Write a project in which every case has its own input, `contains` check and `regex` check."""
    rng = random.Random(count)
    folder.mkdir(parents=True)
    with (folder / "cases.jsonl").open("w") as file:
        for number in range(1000, 1000 + count):
            action = rng.choice(ACTIONS)
            thing = rng.choice(THINGS)
            checks = [{"contains": f"{thing} {number}"}, {"regex": rf"{action} my \w+ {number}\b"}]
            text = f"Hello, please {action} my {thing} {number}, which I paid for on the {number % 28 + 1}th."
            print(json.dumps({"id": f"case-{number}", "input": text, "checks": checks}), file=file)
    suites = [{"name": "main", "cases": "cases.jsonl", **suite_settings}]
    config = {"version": 1, "agent": agent, "concurrency": concurrency, "suites": suites}
    (folder / "agentgate.yaml").write_text(json.dumps(config))
    return folder


def _serve(listener, calls):
    build_real_agent = cache(RealAgent)

    async def answer_at_real_size(request):
        calls.value += 1
        text = json.loads(await request.read())["input"]
        body = build_real_agent(request.match_info["kind"]).encode_reply(text)
        return web.Response(body=body, content_type="application/json")

    async def answer(request):
        calls.value += 1
        text = json.loads(await request.read())["input"]
        if delay := int(request.match_info["milliseconds"]):
            await asyncio.sleep(delay / 1000)
        return web.json_response({"output": f"You wrote: {text} That is done, and you will get an email."})

    app = web.Application()
    app.add_routes([web.post("/{milliseconds}", answer), web.post("/real/{kind}", answer_at_real_size)])
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)


@contextmanager
def serve_agent():
    """Serve an echoing agent in another process. Yields its address and its counter of calls."""
    listener = socket.create_server(("127.0.0.1", 0))
    calls = multiprocessing.RawValue("i")
    server = multiprocessing.get_context("fork").Process(target=_serve, args=(listener, calls), daemon=True)
    server.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/", calls
    finally:
        server.terminate()
