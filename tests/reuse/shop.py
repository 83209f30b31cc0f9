"""A small agent with two tools, a model for it whose replies vary, and a project that has its baseline."""

import itertools
import json
import shutil
from collections import Counter
from datetime import datetime, timedelta

from tests.fakes.providers.types import Refuse, Say
from tests.project import Project

AGENT = """\
import json, os, random, time, urllib.request, uuid

PROMPT = "Help."
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("get_order", "get_policy")]


def get_order():
    return "shipped"


def get_policy():
    return "no returns"


def finish(text, reply):
    return reply


def answer(text):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": text}]
    while True:
        body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": TOOLS}).encode()
        key = os.environ["OPENAI_API_KEY"]
        assert key
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
        message = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
        if not message.get("tool_calls"):
            return finish(text, message["content"])
        [call] = message["tool_calls"]
        result = globals()[call["function"]["name"]]()
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": result}]
"""
CASES = [{"id": name, "input": name, "checks": [{"contains": "fine"}]} for name in ("chat", "order", "rare")]
CONFIG = {
    "version": 1,
    "agent": {"type": "python", "function": "agent:answer"},
    "concurrency": 3,
    "reuse": {"hosts": ["127.0.0.1"]},
    "judge": "openai:gpt-4o-mini",
    "prices": {"openai:gpt-4o": {"input": 100, "output": 100}},
    "suites": [{"name": "main", "cases": CASES}],
}

COMMENT = ("import json", "# A comment.\nimport json")
RUDE_PROMPT = ('"Help."', '"Be rude."')
NEW_PROMPT = ('"Help."', '"Please help."')
NEW_ORDER = ('"shipped"', '"on its way"')
BUG_AFTER_MODEL = ("return reply", "return 'lost' if text == 'order' else reply")


def edit(*changes):
    """Return the agent's source with each `(old, new)` replaced."""
    source = AGENT
    for old, new in changes:
        assert old in source
        source = source.replace(old, new, 1)
    return source


def configure(suite=(), **top):
    return json.dumps(CONFIG | {"suites": [CONFIG["suites"][0] | dict(suite)]} | top)


class ShopModel:
    """`order` always uses `get_order`. `rare` uses `get_policy` in its fourth trial ever, and in no other."""

    def __init__(self):
        self.is_down = False
        self.trials = Counter()
        self._numbers = itertools.count()

    def __call__(self, call):
        if self.is_down:
            return Refuse("unavailable", retry_after=0)
        case = call.messages[0]["content"]
        if len(call.messages) == 1:
            self.trials[case] += 1
            if case == "order":
                return Say(tool_calls=[("get_order", {})])
            if case == "rare" and self.trials[case] == 4:
                return Say(tool_calls=[("get_policy", {})])
        word = "no" if "rude" in call.system else "fine"
        return f"{word} {next(self._numbers)}"


class Shop(Project):
    """A copy of a project. `watch` returns a command's result with the cases that reached the model."""

    def __init__(self, folder, fake, source=None):
        if source:
            shutil.copytree(source.folder, folder)
        super().__init__(folder)
        self.fake = fake
        self.env |= {name: fake.env[name] for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL")}

    def change(self, *changes, config=None):
        self.write("agent.py", edit(*changes).encode())
        self.write("agentgate.yaml", (config or configure()).encode())

    def watch(self, *arguments, **env):
        del self.fake.calls[:]
        result = self.cli(*arguments, "--json", **env)
        return result, list_live_cases(self.fake)

    def merge(self, *arguments):
        return self.watch("baseline", "--baseline", BASELINE, *arguments)

    def rewrite_baseline(self, change):
        stored = self.stored(BASELINE)
        change(stored)
        self.write(BASELINE, json.dumps(stored).encode())


BASELINE = ".agentgate/baseline.json"


def list_live_cases(fake):
    """Return the cases for which the agent's model was called, and "judge" if any other model was."""
    return {call.messages[0]["content"] if call.model == "gpt-4o" else "judge" for call in fake.calls}


def age_tapes(days):
    def change(stored):
        for trial in (trial for case in stored["cases"] for trial in case["tapes"]):
            trial["tape"]["made"] = (
                datetime.fromisoformat(trial["tape"]["made"]) - timedelta(days)
            ).isoformat()

    return change
