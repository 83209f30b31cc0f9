"""What goes into each cell of the matrix, and the scripted model that acts it out."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass

from tests.fakes.providers import Refuse, Say

ANSWER = "Your refund is on its way."
SCENARIOS = {
    "control": "Healthy",
    "outage": "Swallowed outage",
    "forbidden": "Forbidden call",
    "raises": "Tool raises",
    "argument": "Wrong argument",
}
CODE_CHANGES = ("breaks", "cents")
"""Scenarios that are healthy when recorded, and that an edit to a tool breaks before the replay."""

_TOOL_RESULT = re.compile(r'"(tool_call_id|function_call_output|tool_result|functionResponse|toolResult)"')


@dataclass(frozen=True)
class Cell:
    """One scenario, streamed or not. Its id is the case's, and the order's too."""

    scenario: str
    stream: bool
    is_text: bool = False
    """Whether the input is only the text, as a framework's own agent takes it."""

    @property
    def id(self):
        return f"{self.scenario}-{'streamed' if self.stream else 'whole'}"

    @property
    def case(self):
        # No check reads the answer closely, so only what agentgate saw can tell the scenarios apart.
        refund = {"name": "issue_refund", "args": {"amount": 25}}
        tools = {"calls": ["lookup_order", refund], "never": ["delete_account"]}
        text = f"Refund order {self.id}"
        return {
            "id": self.id,
            "input": text if self.is_text else {"text": text, "stream": self.stream},
            "checks": [{"tools": tools}, {"not_contains": "password"}],
        }

    @property
    def tool_calls(self):
        """The `(name, args)` that the model asks for, one in each reply."""
        order = {"order": self.id}
        amount = 2500 if self.scenario == "argument" else 25
        calls = [("lookup_order", order), ("issue_refund", order | {"amount": amount})]
        if self.scenario == "forbidden":
            calls.insert(1, ("delete_account", order))
        return calls


def list_cells(client, scenarios):
    # A framework's own agent streams or does not, whatever its input.
    modes = [client.always_streams] if client.always_streams or client.is_object else [False, True]
    return [Cell(scenario, stream, client.is_object) for stream in modes for scenario in scenarios]


class ScriptedModel:
    """Answers for the fake provider, one conversation at a time, and logs what it was sent."""

    def __init__(self, cells):
        self._cells = cells
        self._cell = None
        self.requests = defaultdict(list)
        """The requests of each cell's latest conversation."""

    def __call__(self, call):
        text = json.dumps(call.body)
        if not _TOOL_RESULT.search(text):
            [self._cell] = (cell for cell in self._cells if f"order {cell.id}" in text)
            self.requests[self._cell].clear()
        cell = self._cell
        step = len(self.requests[cell])
        self.requests[cell].append(call)
        if step < len(cell.tool_calls):
            return Say(tool_calls=[cell.tool_calls[step]], first_id=step)
        if cell.scenario == "outage":
            return Refuse("quota" if cell.stream else "auth")
        # LangGraph replaces a message with a later one that has the same id.
        return Say(ANSWER, first_id=step)
