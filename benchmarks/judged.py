"""Times `agentgate run`, as a whole process, on judged cases whose agent and judge each take 200 ms.

python -m benchmarks.judged [--repeats N]

The target is 1.25 times the ideal, which is cases / concurrency x 0.4 s.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import socket
import sys
import tempfile
from pathlib import Path

from aiohttp import web

from benchmarks.speed.harness import time_process

CASES = 1000
CONCURRENCY = 64
DELAY = 0.2
IDEAL = CASES / CONCURRENCY * 2 * DELAY
# This model has a listed price, so that pricing is part of what is timed.
MODEL = "gpt-4o-mini"


def serve(listener, calls):
    """Serve the agent and the model provider. The tests' fakes would use enough CPU to skew the times."""

    async def agent(request):
        return await reply_after_delay({"output": f"Refunded: {(await request.json())['input']}"})

    async def model(request):
        body = await request.json()
        if "response_format" in body:
            text = json.dumps({"reason": "It confirms the refund.", "score": 1})
        else:
            text = f"Refunded: {body['messages'][-1]['content']}"
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 250, "completion_tokens": 20}
        return await reply_after_delay({"model": MODEL, "choices": [choice], "usage": usage})

    async def reply_after_delay(body):
        calls.value += 1
        await asyncio.sleep(DELAY)
        return web.json_response(body)

    app = web.Application()
    app.add_routes([web.post("/agent", agent), web.post("/v1/chat/completions", model)])
    web.run_app(app, sock=listener, print=None, access_log=None)


def write_project(folder, agent):
    check = {"judge": "Confirms the refund."}
    rows = [{"id": f"case-{n}", "input": f"Refund my order {n}.", "checks": [check]} for n in range(CASES)]
    (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = {
        "version": 1,
        "agent": agent,
        "judge": f"openai:{MODEL}",
        "concurrency": CONCURRENCY,
        "suites": [{"name": "main", "cases": "cases.jsonl"}],
    }
    (folder / "agentgate.yaml").write_text(json.dumps(config))


def measure(agent, url, calls):
    """Return the wall and CPU seconds of one run. Each has a new folder, so the judge's cache is empty."""
    environment = os.environ | {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "not-a-real-key"}
    command = [sys.executable, "-m", "agentgate", "run"]
    calls.value = 0
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), agent)
        timing = time_process(command, folder, environment=environment)
    if calls.value != 2 * CASES:
        sys.exit(f"{calls.value:,} calls were made, and {2 * CASES:,} expected.")
    return timing.seconds, timing.cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many runs counts")
    repeats = parser.parse_args().repeats
    listener = socket.create_server(("127.0.0.1", 0))
    calls = multiprocessing.RawValue("i")
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    agents = [
        {"type": "http", "url": f"{url}/agent"},
        {"type": "prompt", "model": f"openai:{MODEL}"},
    ]
    server = multiprocessing.Process(target=serve, args=(listener, calls), daemon=True)
    server.start()
    print(f"{CASES:,} cases at concurrency {CONCURRENCY}: the ideal is {IDEAL:.2f} s.\n")
    print("| Agent | Clock s | Times the ideal | CPU s |")
    print("|---|---|---|---|")
    for agent in agents:
        clock, cpu = min(measure(agent, url, calls) for _ in range(repeats))
        print(f"| `{agent['type']}` | {clock:.2f} | {clock / IDEAL:.2f} | {cpu:.2f} |", flush=True)


if __name__ == "__main__":
    main()
