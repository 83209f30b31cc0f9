"""Times what agentgate adds to each call, and compares replay with pytest and vcrpy on the same agent.

Run `python -m benchmarks.replay [SCENARIOS]` from the repository's root, with the `bench` extra.
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import harness
from tests.capture.support import example, refunds
from tests.fakes.providers import FakeProviders
from tests.project import PYTHON_AGENT, Project, echo_cases

# Direct and proxied calls take turns, so that a busy machine slows both alike.
PROXY_TIMING_AGENT = """
    import http.client, statistics
    from urllib.parse import urlsplit
    body = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "word " * 400}]})
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    urls = [urlsplit(os.environ[name]) for name in ("DIRECT", "OPENAI_BASE_URL")]
    sides = [(http.client.HTTPConnection(url.netloc), url.path, []) for url in urls]
    for _ in range(1000):
        for connection, path, times in sides:
            began = time.perf_counter()
            connection.request("POST", path + "/chat/completions", body.encode(), headers)
            assert b"choices" in connection.getresponse().read()
            times.append((time.perf_counter() - began) * 1000)
    return [statistics.median(times) for _, _, times in sides]
"""
IN_PROCESS_TIMING_AGENT = """
    import httpx, statistics
    transport, hooked = httpx.HTTPTransport(), httpx.HTTPTransport.handle_request
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "word " * 400}]}
    url = os.environ["DIRECT"] + "/chat/completions"
    sides = [(hooked, []), (hooked.__wrapped__, [])]
    for _ in range(1000):
        for send, times in sides:
            request = httpx.Request("POST", url, json=body, headers=headers)
            began = time.perf_counter()
            assert b"choices" in send(transport, request).read()
            times.append((time.perf_counter() - began) * 1000)
    return [statistics.median(times) for _, times in sides]
"""
VCRPY_TEST = """
    import os, pytest, agent, vcr

    @pytest.mark.parametrize("order", range({scenarios}))
    def test_refund(order):
        mode, match = os.environ["MODE"], ["method", "uri", "body"]
        with vcr.use_cassette(f"cassettes/{{order}}.yaml", record_mode=mode, match_on=match):
            assert "$25" in agent.answer(f"Refund order {{order}}")
"""


def measure_proxy_overhead(folder):
    project = Project(folder)
    project.agent(PROXY_TIMING_AGENT)
    # With `-E`, Python loads no listener, and so stands for an agent in another language.
    agent = {"type": "command", "command": "python -E -c 'import agent; print(agent.answer(0))'"}
    project.config([{"id": "one", "input": "", "expected": ""}], agent=agent)
    with FakeProviders() as fake:
        result = project.cli("trace", "--input", "", "--json", DIRECT=fake.env["OPENAI_BASE_URL"], **fake.env)
    direct, proxied = json.loads(result.json["output"])
    print(f"Median call: {direct:.2f} ms direct, {proxied:.2f} proxied, {proxied - direct:.2f} added")


def measure_in_process_overhead(folder):
    project = Project(folder)
    project.agent(IN_PROCESS_TIMING_AGENT)
    project.config([{"id": "one", "input": "", "expected": ""}])
    with FakeProviders() as fake:
        env = {"DIRECT": fake.env["OPENAI_BASE_URL"], "OPENAI_API_KEY": fake.keys["openai"]}
        observed, plain = project.cli("trace", "--input", "", "--json", **env).json["output"]
    print(f"Median call: {plain:.2f} ms unheard, {observed:.2f} listened to, {observed - plain:.2f} added")


def measure_worker_overhead(folder, calls=10_000):
    """Print what one more case costs, from loading it to storing its trial, when the agent does nothing."""
    project = Project(folder)
    project.agent("return text")
    project.write("agent.mjs", "export default (text) => text;")
    for agent in (PYTHON_AGENT, {"type": "node", "module": "agent.mjs"}):
        project.config("cases.jsonl", agent=agent, concurrency=1)
        times = []
        for number in (1, 1 + calls):
            project.rows("cases.jsonl", echo_cases(number))
            times.append(time_module(project, "agentgate", "run"))
        clock, cpu = ((many - one) * 1000 / calls for one, many in zip(*times, strict=True))
        print(f"A call of a `{agent['type']}` agent: {clock:.2f} ms on the clock, {cpu:.2f} of CPU")


def time_module(project, *command, **env):
    """Run a Python module, and return its wall seconds and the CPU seconds of all its processes."""
    timing = harness.time_process(
        [sys.executable, "-m", *command], project.folder, environment=project.env | env
    )
    return timing.seconds, timing.cpu


def compare_replay_with_vcrpy(folder, scenarios):
    """Each scenario is the example agent's refund: three model calls, with two tool calls between them.

    Both sides have their default settings, so only agentgate uses more than one core.
    """
    project = Project(folder)
    example(project, "replay-python")
    source = (project / "agent.py").read_text().replace("ORDERS[order]", 'ORDERS["1042"]')
    project.write("agent.py", source.encode())
    project.write("test_agent.py", VCRPY_TEST.format(scenarios=scenarios))
    cases = [{"id": f"c{n}", "input": f"Refund order {n}"} for n in range(scenarios)]
    project.rows("cases.jsonl", cases)
    project.config("cases.jsonl", suite={"checks": [{"contains": "$25"}]})
    with FakeProviders(refunds) as fake:
        time_module(project, "agentgate", "record", **fake.env)
        time_module(project, "pytest", "-q", MODE="once", **fake.env)
    timings = [
        (
            time_module(project, "agentgate", "run", "--replay"),
            time_module(project, "pytest", "-q", MODE="none", **fake.env),
        )
        for _ in range(5)
    ]
    ours, theirs = map(statistics.median_low, zip(*timings, strict=True))
    for what, replay, vcrpy in zip(("clock", "CPU"), ours, theirs, strict=True):
        print(f"{scenarios:,} scenarios, {what}: {replay:.2f} s, vcrpy {vcrpy:.2f} s, {vcrpy / replay:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure_proxy_overhead(Path(scratch, "call"))
        measure_in_process_overhead(Path(scratch, "heard"))
        measure_worker_overhead(Path(scratch, "worker"))
        compare_replay_with_vcrpy(Path(scratch, "replay"), int(sys.argv[1]) if sys.argv[1:] else 1000)
