"""A scripted model, and an ordinary tool loop on OpenAI's SDK whose faults a case's input chooses."""

import json
import shutil
from pathlib import Path

from tests.capture.support import trials
from tests.fakes.providers import Say

AGENTS = Path(__file__).with_name("agents")


def follow_plan(call):
    """A model that makes the calls in its input: `a+b c` asks for a and b in one message, and then for c."""
    last_user = max(index for index, message in enumerate(call.messages) if message["role"] == "user")
    plan = call.messages[last_user]["content"].partition("|")[0].split()
    answered = sum(message["role"] == "tool" for message in call.messages[last_user:])
    for batch in plan if call.tools else ():
        names = batch.split("+")
        if answered <= 0:
            return Say(tool_calls=[(name, {"order": "1042"}) for name in names])
        answered -= len(names)
    return "Done."


def use_agent(project, file, cases, function="answer", python=None, **config):
    """Configure one of the agents in `agents/`. `cases` maps an id to its input and its checks."""
    shutil.copy(AGENTS / file, project / "agent.py")
    agent = {"type": "python", "function": f"agent:{function}"}
    if python:
        agent["python"] = python
    rows = []
    for name, (text, *checks) in cases.items():
        turns = {"turns": text} if isinstance(text, list) else {"input": text}
        rows.append({"id": name, **turns, "checks": checks})
    project.config(rows, agent=agent, concurrency=1, **config)


def tools(**rules):
    return {"tools": rules}


def list_outcomes(project):
    """Return the outcomes of each case's trials in the latest run, joined by spaces."""
    return {name: " ".join(trial["outcome"] for trial in found) for name, found in trials(project).items()}


def verdict(score):
    return json.dumps({"reason": "As the results show.", "score": score})
