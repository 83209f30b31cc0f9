"""Times each command once, on a suite with tools, JSON replies, a contract, tags and flaky cases."""

import json
import os
import random

from tests.fakes.providers import FakeProviders

SIZES = (100, 5_000)
AGENT = """
import os, random

def answer(text):
    order = int(text.split()[2])
    slips = order % 10 == 0 and random.random() < 0.3
    amount = order % 90 * (100 if slips or "BROKEN" in os.environ else 1) + 1
    calls = [{"name": "lookup", "args": {"order": order}}, {"name": "refund", "args": {"amount": amount}}]
    output = {"action": "refund", "confidence": 0.9, "reply": f"${amount} is on its way. " * 8}
    return {"output": output, "tool_calls": calls, "cost_usd": 0.001}
"""
CONTRACT = {
    "name": "boundary",
    "assertions": [
        {"type": "allowed_values", "field": "output.action", "values": ["refund", "refer"]},
        {"type": "forbidden_tools", "tools": ["delete_account"]},
    ],
}
MODELS = "openai:gpt-4o-mini,anthropic:claude-haiku-4-5"
# These run in order, because each may need what an earlier one stored. A leading ! breaks the agent.
STEPS = [
    "validate",
    "baseline",
    "history tag first",
    "run --junit junit.xml --markdown comment.md",
    "compare",
    "history list",
    "history show",
    "drift --against first",
    "metrics",
    "report --html page.html",
    "keygen --out key",
    "export --key key --out bundle.zip",
    "verify bundle.zip --public-key key.pub",
    "generate --from-run latest --again --out drafts.jsonl",
    "trace --case order-7",
    "run --shard 1/2 --out 1.json",
    "run --shard 2/2 --out 2.json",
    "merge 1.json 2.json --out merged.json",
    "! run --markdown comment.md",
    "run prompt.yaml --runs 1 --no-baseline",
    f"carousel prompt.yaml --models {MODELS}",
    "calibrate labels.jsonl --verdict judge",
    f"consensus --input hello --models {MODELS}",
    "init --yes new",
    "demo",
]


def print_table(context):
    sizes = [context.scale(size) for size in SIZES]
    folders = [write_project(context.folder / str(size), context.scale(size)) for size in SIZES]
    print(f"| Command | {sizes[0]:,} cases | {sizes[1]:,} cases |\n|---|--:|--:|")
    with FakeProviders() as fake:
        for step in STEPS:
            words = step.removeprefix("! ").split()
            name = f"`{' '.join(words)}`"
            environment = os.environ | fake.env
            codes = (0,)
            if step.startswith("!"):
                name += ", every case broken"
                environment["BROKEN"] = "1"
                codes = (1,)
            elif words[0] == "drift":
                # One trial of a flaky case may leave `drift` undecided, and load can raise latency.
                codes = (0, 1, 4)
            times = [
                context.time_agentgate(folder, *words, environment=environment, codes=codes)
                for folder in folders
            ]
            print(f"| {name} | {times[0].seconds:.2f} s | {times[1]} |", flush=True)
            fake.calls.clear()


def write_project(folder, size):
    def case(order):
        calls = [{"name": "lookup"}, {"name": "refund", "args": {"amount": order % 90 + 1}}]
        checks = [{"tools": {"calls": calls}}, {"contains": "on its way", "field": "reply"}]
        tags = [rng.choice(["ordinary", "edge", "injection"])]
        return {"id": f"order-{order}", "input": f"Refund order {order} now", "tags": tags, "checks": checks}

    def config(agent, cases, **more):
        return json.dumps(
            {"version": 1, "agent": agent, "suites": [{"name": "main", "cases": cases}], **more}
        )

    def rows(row_of):
        return "".join(json.dumps(row_of(number)) + "\n" for number in range(size))

    rng = random.Random(size)
    files = {
        "agent.py": AGENT,
        "agentgate.yaml": config(
            {"type": "python", "function": "agent:answer"}, "cases.jsonl", contracts=[CONTRACT]
        ),
        "cases.jsonl": rows(case),
        "prompt.yaml": config({"type": "prompt", "model": "openai:gpt-4o-mini"}, "questions.jsonl"),
        "questions.jsonl": rows(lambda number: {"input": f"Is {number} fine?", "expected": "ok"}),
        "labels.jsonl": rows(
            lambda n: {"input": f"q{n}", "output": "a", "label": n % 2 == 0, "judge": n % 4 == 0}
        ),
    }
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder
