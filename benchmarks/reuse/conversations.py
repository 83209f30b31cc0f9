"""Reads Sierra's published tau-bench airline conversations (MIT): four for each of fifty tasks."""

import gzip
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FILE = Path(__file__).parents[3] / "shared/data/trajectories/tau-bench-airline-conversations.jsonl.gz"


@dataclass(frozen=True)
class Conversation:
    """One way in which a trial of a task can go."""

    passes: bool
    tools: tuple[str, ...]
    model_calls: int


def read_rows(file: Path) -> list[list[dict[str, Any]]]:
    """Return each task's conversations as they were published."""
    by_task = defaultdict(list)
    with gzip.open(file, "rt", encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            by_task[row["task"]].append(row)
    return [by_task[task] for task in sorted(by_task)]


def read_tasks(file: Path) -> list[list[Conversation]]:
    return [list(map(summarize, rows)) for rows in read_rows(file)]


def summarize(row: dict[str, Any]) -> Conversation:
    replies = [message for message in row["messages"] if message["role"] == "assistant"]
    tools = {call["function"]["name"] for reply in replies for call in reply.get("tool_calls") or ()}
    return Conversation(row["reward"] == 1, tuple(sorted(tools)), len(replies))
