"""Shows that neither a straggler nor a slow check holds up the other cases. Each figure is a ratio."""

import json
import random
import string

CONCURRENCY = 8
CASE_SECONDS = 0.1
STRAGGLER_SECONDS = 3.0
# Together the other cases take about as long as the straggler.
OTHER_CASES = 200
SLOW_CHECK_CHARACTERS = 150_000
SLEEPING_AGENT = "import time\n\ndef answer(seconds):\n    time.sleep(float(seconds))\n    return 'done'\n"


def print_table(context):
    print("| What | Without | With | Ratio |\n|---|--:|--:|--:|")
    unknown, known = time_straggler(context)
    what = f"A {STRAGGLER_SECONDS:g} s case after {OTHER_CASES} short ones: the run, given its latency"
    print(f"| {what} | {unknown:.2f} s | {known:.2f} s | {known / unknown:.2f} |", flush=True)
    quick, slow = (measure_worst_latency(context, size) for size in (10, SLOW_CHECK_CHARACTERS))
    what = (
        f"The slowest of 100 calls of 100 ms, beside a `fuzzy` check of {SLOW_CHECK_CHARACTERS:,} characters"
    )
    print(f"| {what} | {quick:.0f} ms | {slow:.0f} ms | {slow / quick:.2f} |", flush=True)


def time_straggler(context):
    """Return the seconds of a first run, and of a second one that knows the first one's latencies."""
    delays = [CASE_SECONDS] * OTHER_CASES + [STRAGGLER_SECONDS]
    cases = [{"id": f"c{number}", "input": str(it), "expected": "done"} for number, it in enumerate(delays)]
    folder = write_config(context.folder / "straggler", {"type": "python", "function": "agent:answer"}, cases)
    (folder / "agent.py").write_text(SLEEPING_AGENT)
    return [context.time_agentgate(folder, "run", "--runs", "1").seconds for _ in range(2)]


def measure_worst_latency(context, size):
    """Return the highest latency that is recorded for the other cases, if one compares `size` characters."""
    rng = random.Random(0)
    text, other_text = ("".join(rng.choices(string.ascii_lowercase, k=size)) for _ in range(2))
    cases = [
        {"id": f"c{number}", "input": "hello", "checks": [{"contains": "hello"}]} for number in range(100)
    ]
    cases.insert(20, {"id": "slow", "input": text, "checks": [{"fuzzy": other_text, "threshold": 0.01}]})
    folder = write_config(
        context.folder / f"check-{size}", {"type": "http", "url": f"{context.url}100"}, cases
    )
    context.time_agentgate(folder, "run", "--runs", "1", "--out", "run.json")
    stored = json.loads((folder / "run.json").read_bytes())["cases"]
    return max(case["trials"][0]["usage"]["latency_ms"] for case in stored if case["id"] != "slow")


def write_config(folder, agent, cases):
    folder.mkdir(parents=True)
    suites = [{"name": "main", "cases": cases}]
    config = {"version": 1, "agent": agent, "concurrency": CONCURRENCY, "suites": suites}
    (folder / "agentgate.yaml").write_text(json.dumps(config))
    return folder
