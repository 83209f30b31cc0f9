"""What agentgate adds to a call, and replay beside the same agent under pytest with vcrpy.

Run `python -m benchmarks.replay [SCENARIOS]` from the repository's root, with the `bench` extra.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import work
from tests.capture.support import example, refunds
from tests.fakes.providers import FakeProviders
from tests.project import PYTHON_AGENT, Project, echo_cases

# Direct and proxied calls take turns, so that a busy machine slows both alike.
TIMING_AGENT = """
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
LISTENED_AGENT = """
    import httpx, statistics
    client = httpx.Client(headers={"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]})
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "word " * 400}]}
    sides = [(httpx.Client.send.__wrapped__, []), (httpx.Client.send, [])]
    for _ in range(1000):
        for send, times in sides:
            request = client.build_request("POST", os.environ["DIRECT"] + "/chat/completions", json=body)
            began = time.perf_counter()
            assert b"choices" in send(client, request).content
            times.append((time.perf_counter() - began) * 1000)
    return [statistics.median(times) for _, times in sides]
"""
UNDER_PYTEST = """
    import os, pytest, agent, vcr

    @pytest.mark.parametrize("order", range({scenarios}))
    def test_refund(order):
        mode, match = os.environ["MODE"], ["method", "uri", "body"]
        with vcr.use_cassette(f"cassettes/{{order}}.yaml", record_mode=mode, match_on=match):
            assert "$25" in agent.answer(f"Refund order {{order}}")
"""


def added_to_a_call(folder):
    project = Project(folder)
    project.agent(TIMING_AGENT)
    project.config([{"id": "one", "input": "", "expected": ""}])
    with FakeProviders() as fake:
        result = project.cli("trace", "--input", "", "--json", DIRECT=fake.env["OPENAI_BASE_URL"], **fake.env)
    direct, proxied = result.json["output"]
    print(f"Median call: {direct:.2f} ms direct, {proxied:.2f} proxied, {proxied - direct:.2f} added")


def added_by_listening(folder):
    project = Project(folder)
    project.agent(LISTENED_AGENT)
    project.config([{"id": "one", "input": "", "expected": ""}])
    with FakeProviders() as fake:
        env = {"DIRECT": fake.env["OPENAI_BASE_URL"], "OPENAI_API_KEY": fake.keys["openai"]}
        plain, heard = project.cli("trace", "--input", "", "--json", **env).json["output"]
    print(f"Median call: {plain:.2f} ms unheard, {heard:.2f} listened to, {heard - plain:.2f} added")


def overhead_of_a_worker(folder, calls=10_000):
    """All that one more case costs, from loading it to storing its trial, when the agent does nothing."""
    project = Project(folder)
    project.agent("return text")
    project.write("agent.mjs", "export default (text) => text;")
    for agent in (PYTHON_AGENT, {"type": "node", "module": "agent.mjs"}):
        project.config("cases.jsonl", agent=agent, concurrency=1)
        times = []
        for number in (1, 1 + calls):
            project.rows("cases.jsonl", echo_cases(number))
            times.append(timed(project, "agentgate", "run"))
        clock, cpu = ((many - one) * 1000 / calls for one, many in zip(*times, strict=True))
        print(f"A call of a `{agent['type']}` agent: {clock:.2f} ms on the clock, {cpu:.2f} of CPU")


def timed(project, *command, **env):
    """Seconds on the clock, and of CPU in all its processes."""
    timing = work.timed([sys.executable, "-m", *command], project.folder, environment=project.env | env)
    return timing.seconds, timing.cpu


def replay_beside_vcrpy(folder, scenarios):
    """Each scenario is the example agent's refund: three model calls, with two tool calls between them.

    Both sides have their default settings, so only agentgate uses more than one core.
    """
    project = Project(folder)
    example(project, "replay-python")
    source = (project / "agent.py").read_text().replace("ORDERS[order]", 'ORDERS["1042"]')
    project.write("agent.py", source.encode())
    project.write("test_agent.py", UNDER_PYTEST.format(scenarios=scenarios))
    cases = [{"id": f"c{n}", "input": f"Refund order {n}"} for n in range(scenarios)]
    project.rows("cases.jsonl", cases)
    project.config("cases.jsonl", suite={"checks": [{"contains": "$25"}]})
    with FakeProviders(refunds) as fake:
        timed(project, "agentgate", "record", **fake.env)
        timed(project, "pytest", "-q", MODE="once", **fake.env)
    turns = [
        (
            timed(project, "agentgate", "run", "--replay"),
            timed(project, "pytest", "-q", MODE="none", **fake.env),
        )
        for _ in range(5)
    ]
    ours, theirs = map(statistics.median_low, zip(*turns, strict=True))
    for what, replay, vcrpy in zip(("clock", "CPU"), ours, theirs, strict=True):
        print(f"{scenarios:,} scenarios, {what}: {replay:.2f} s, vcrpy {vcrpy:.2f} s, {vcrpy / replay:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        added_to_a_call(Path(scratch, "call"))
        added_by_listening(Path(scratch, "heard"))
        overhead_of_a_worker(Path(scratch, "worker"))
        replay_beside_vcrpy(Path(scratch, "replay"), int(sys.argv[1]) if sys.argv[1:] else 1000)
