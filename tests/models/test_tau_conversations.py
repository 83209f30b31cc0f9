"""Sierra's published tau-bench conversations (MIT), with one loopback model as customer and as agent.

The customer's first message ends in a number, by which the model and the tools know which one to follow.
"""

import gzip
import itertools
import json
import random
import re

import pytest

from tests.fakes.providers.types import Say
from tests.project import shared
from tests.tau import WRITES

AGENT = """\
import json, os, re, urllib.request

RESULTS = json.load(open("results.json"))
TOOLS = [{"type": "function", "function": {"name": name}} for name in json.load(open("tools.json"))]

def run_tool(name, key):
    result = RESULTS[key]
    return json.dumps({"error": result}) if result.startswith("Error") else result

def answer(text, history=None):
    messages = [*history, {"role": "user", "content": text}]
    number = re.search(r"#(\\d+)$", messages[0]["content"])[1]
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    for step in range(100):
        body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": TOOLS}).encode()
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        message = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
        if not message.get("tool_calls"):
            return message["content"]
        [call] = message["tool_calls"]
        result = run_tool(call["function"]["name"], f"{number}-{len(history) // 2}-{step}")
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]
"""
CANNOT_CANCEL = AGENT.replace("RESULTS[key]", "'Error: locked' if 'cancel' in name else RESULTS[key]")


def split_turns(row):
    """Return each message that the customer sent, with the messages that followed it."""
    turns = []
    for message in row["messages"][1:]:
        if message["role"] == "user":
            turns.append((message["content"], []))
        else:
            turns[-1][1].append(message)
    return [turn for turn in turns if turn[1]]


class BothSides:
    """A customer whose persona is a number follows that conversation, and others any of their task's."""

    def __init__(self, rows):
        self.rows = rows
        self.turns = [split_turns(row) for row in rows]
        self._random = random.Random(0)
        self._ids = itertools.count()

    def __call__(self, call):
        return self._play_agent(call) if call.model == "gpt-4o" else self._play_customer(call)

    def _play_customer(self, call):
        said = [json.loads(line)["text"] for line in call.text.split("\n") if line.startswith("{")]
        if not said:
            numbers = [int(it) for it in re.findall(r"Who you are: (\d+)", call.system)]
            numbers = numbers or [n for n, row in enumerate(self.rows) if row["instruction"] in call.system]
            number = self._random.choice(numbers)
            return {"message": f"{self.turns[number][0][0]} #{number}", "status": "continue"}
        turns = self.turns[int(said[0].rpartition("#")[2])]
        if len(said) // 2 == len(turns):
            return {"message": "That is all.", "status": "goal_met"}
        return {"message": turns[len(said) // 2][0], "status": "continue"}

    def _play_agent(self, call):
        roles = [message["role"] for message in call.messages]
        _, following = self.turns[int(call.messages[0]["content"].rpartition("#")[2])][
            roles.count("user") - 1
        ]
        if 2 * roles.count("tool") == len(following):
            return "Goodbye."
        message = following[2 * roles.count("tool")]
        calls = [it["function"] for it in message.get("tool_calls") or ()]
        calls = [(it["name"], json.loads(it["arguments"])) for it in calls]
        return Say(message["content"] or "", calls, first_id=next(self._ids))


@pytest.fixture
def model(project, fake):
    with gzip.open(shared("trajectories/tau-bench-airline-conversations.jsonl.gz"), "rt") as lines:
        fake.answer = model = BothSides(list(map(json.loads, lines)))
    results = {
        f"{number}-{turn}-{step}": message
        for number, turns in enumerate(model.turns)
        for turn, (_, following) in enumerate(turns)
        for step, message in enumerate(following[1::2])
    }
    project.write("results.json", json.dumps({key: it["content"] for key, it in results.items()}))
    project.write("tools.json", json.dumps(sorted({it["name"] for it in results.values()})))
    project.write("agent.py", AGENT)
    return model


def configure(project, rows_by_id, *, fixed):
    cases = [
        {
            "id": str(name),
            "user": {"goal": row["instruction"], "persona": str(name) if fixed else "", "max_turns": 40},
            "expected": [{"name": it["name"], "args": it["kwargs"]} for it in row["expected_calls"]],
        }
        for name, row in rows_by_id.items()
    ]
    project.rows("cases.jsonl", cases)
    check = {"tools": {"calls": "{{expected}}", "order": "exact", "only": WRITES}}
    top = {"simulator": "openai:gpt-4o-mini", "reuse": {"hosts": ["127.0.0.1"]}, "concurrency": 2}
    project.config("cases.jsonl", suite={"checks": [check]}, **top)


def test_every_conversation_is_held_to_its_end_and_graded_as_published(project, model):
    configure(project, dict(enumerate(model.rows)), fixed=True)
    cases = project.run("--runs", "1").cases
    for number, turns in enumerate(model.turns):
        user = cases[str(number)]["user"]
        assert user["messages"] == [f"{turns[0][0]} #{number}", *(text for text, _ in turns[1:])]
        assert user["ending"] == "goal_met"
    # The reward is about the final database and about answers too, and these checks only about calls.
    # Two of the seven tried a write that failed where none was expected, which breaks `calls: []`.
    agreeing = sum(cases[str(number)]["passes"] == row["reward"] for number, row in enumerate(model.rows))
    assert (len(cases), agreeing) == (200, 193)


def test_a_broken_tool_is_caught_and_an_unchanged_agent_calls_no_model(project, fake, model):
    passing = [row for row in model.rows if row["reward"]]
    cancelling = [row for row in passing if "cancel_reservation" in str(row["expected_calls"])]
    configure(project, {row["task"]: row for row in (*cancelling, *passing[:3])}, fixed=False)
    project.baseline()
    fake.calls.clear()
    assert (project.run().code, fake.calls) == (0, [])

    project.write("agent.py", CANNOT_CANCEL)
    result = project.cli("run")
    assert result.code == 1, result.text
    assert "cancel_reservation" in result.out
    assert "user: " in result.out
