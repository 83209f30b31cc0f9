"""Measures the CPU time that agentgate spends on a long trial: observed, taped, and played from its tape.

The trial has 35 model calls, each of which sends the whole conversation again. The prompt and the tools'
results are tau-bench's, which are read from ../shared. Run it with `python -m benchmarks.tapes`.
"""

import gzip
import json
import statistics
import tempfile
import time
from pathlib import Path

from agentgate.llm.tapes.encoding import encode_tape
from agentgate.llm.tapes.taping import TapeMaker
from agentgate.store.blobs import BlobSpool
from benchmarks.speed.real_agent import CALLS, DATA
from tests.fakes.providers import FakeProviders, Say
from tests.project import Project
from tests.tapes.support import LOOPBACK, install_agents, list_cases, start_agent

REPEATS = 9
AGENT = """
    from plain import *

    system, results = json.loads(Path("conversation.json").read_text())
    functions = [{"name": f"tool_{number}", "description": system[:600]} for number in range(14)]
    tools = [{"type": "function", "function": function} for function in functions]

    def answer(text):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
        for number, result in enumerate(results):
            post("", messages=messages, tools=tools, stream=text == "streamed").read()
            call = {"id": f"call_{number}", "function": {"name": "tool_1", "arguments": "{}"}}
            messages.append({"role": "assistant", "content": "One moment.", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return "done"
"""


def read_conversation():
    """Return a real system prompt, and as many real results as the trial has calls."""
    with gzip.open(DATA) as lines:
        messages = [message for line in lines for message in json.loads(line)["messages"]]
    system = max((it["content"] or "" for it in messages if it["role"] != "tool"), key=len)
    return system, [it["content"] for it in messages if it["role"] == "tool"][:CALLS]


def measure_ms(work):
    """The fake provider has a thread of its own and the agent a process, so neither is counted."""
    started = time.thread_time()
    work()
    return (time.thread_time() - started) * 1000


def print_row(agent, case):
    spool, tape = BlobSpool(), agent.make(case)

    def make_and_store():
        maker = TapeMaker(LOOPBACK)
        agent.wait(agent.run_trial(case, maker))
        return spool.put(encode_tape(maker.finish()))

    works = (lambda: agent.run_live(case), make_and_store, lambda: agent.play(case, tape).reply)
    rounds = [[measure_ms(work) for work in works] for _ in range(REPEATS)]
    observed, taped, played = map(statistics.median, zip(*rounds, strict=True))
    ratios = (f"{ms:.0f} ms, {ms / observed:.2f} times" for ms in (taped, played))
    size = len(encode_tape(tape)) // 1024
    print(f"| {case.capitalize()} | {observed:.0f} ms | {' | '.join(ratios)} | {size} KB |")


def main():
    system, results = read_conversation()
    with tempfile.TemporaryDirectory() as folder, FakeProviders() as fake:
        fake.answer = lambda call: Say(system[:300], [("tool_1", {})], first_id=len(call.messages) // 2)
        project = Project(Path(folder))
        install_agents(project)
        project.write("agent.py", AGENT)
        project.write("conversation.json", json.dumps([system, results]).encode())
        project.config(list_cases("whole", "streamed"))
        print("| Replies | Observed | Taped too | Played | Tape, uncompressed |\n|---|--:|--:|--:|--:|")
        with start_agent(project, fake.env) as agent:
            for case in ("whole", "streamed"):
                print_row(agent, case)


if __name__ == "__main__":
    main()
