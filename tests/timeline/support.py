"""A scripted model, and an ordinary tool loop on OpenAI's SDK whose faults a case's input chooses."""

import json
import shutil
from pathlib import Path

from tests.capture.support import trials
from tests.fakes.providers import Raw, Say
from tests.fakes.providers.openai import Compatible

AGENTS = Path(__file__).with_name("agents")


def follow_plan(call):
    """A model that makes the calls in its input: `a+b c` asks for a and b in one message, and then for c."""
    if call.text == "?":
        return Raw(200, {"choices": "in a shape that nobody reads"})
    last_user = max(index for index, message in enumerate(call.messages) if message["role"] == "user")
    plan = call.messages[last_user]["content"].partition("|")[0].split()
    answered = sum(message["role"] == "tool" for message in call.messages[last_user:])
    for batch in plan if call.tools else ():
        names = batch.split("+")
        if answered <= 0:
            return Say(tool_calls=[(name, {"order": "1042"}) for name in names])
        answered -= len(names)
    return "Done."


def follow_plan_with_unique_ids(call):
    """The fake provider reuses call ids, as some servers do, and the Agents SDK refuses that."""
    answer = follow_plan(call)
    if isinstance(answer, str):
        return answer
    body = Compatible().say(call, answer)
    for asked in body["choices"][0]["message"]["tool_calls"]:
        asked["id"] += f"_{len(call.messages)}"
    return Raw(200, body)


def use_agent(project, file, cases, function="answer", python=None, **config):
    """Configure one of the agents in `agents/`. `cases` maps an id to its input and its checks."""
    shutil.copy(AGENTS / file, project / "agent.py")
    agent = {"type": "python", "function": f"agent:{function}"}
    if python:
        agent["python"] = python
    rows = []
    for name, (text, *checks) in cases.items():
        turns = (
            {"conversation": [{"input": turn} for turn in text]}
            if isinstance(text, list)
            else {"input": text}
        )
        rows.append({"id": name, **turns, "checks": checks})
    project.config(rows, agent=agent, concurrency=1, **config)


def tools(**rules):
    return {"tools": rules}


def list_outcomes(project):
    """Return the outcomes of each case's trials in the latest run, joined by spaces."""
    return {name: " ".join(trial["outcome"] for trial in found) for name, found in trials(project).items()}


def verdict(score):
    return json.dumps({"reason": "As the results show.", "score": score})
