"""Counts the model calls of a history of pull requests, each with two pushes and a merge, ten a day."""

import itertools
import random
from datetime import timedelta

from benchmarks.reuse.live_simulation import PROMPT, Commit, LiveSimulation

_MERGES_A_DAY = 10
# Of every twenty pull requests, how many alter no request, one tool's result, and every request.
_KINDS = [""] * 13 + ["tool"] * 5 + [PROMPT] * 2


def count_model_calls(simulation: LiveSimulation, pull_requests: int, *, edits_again: float = 0.5) -> int:
    """Return the calls after the first baseline. No edit makes the agent worse, and every one is merged.

    `edits_again` is how often a second push alters the same requests again, instead of none.
    """
    chooser = random.Random(0)
    tools = sorted({tool for task in simulation.tasks for it in task for tool in it.tools})
    chooser.shuffle(tools)
    # The tools take turns, so that the count does not depend on drawing rare or common ones.
    next_tools = itertools.cycle(tools)
    kinds = [_KINDS[number * 7 % len(_KINDS)] for number in range(pull_requests)]
    chooser.shuffle(kinds)
    main = Commit()
    baseline = simulation.merge(main, None)
    simulation.model_calls = 0
    for kind in kinds:
        simulation.now += timedelta(days=1 / _MERGES_A_DAY)
        part = next(next_tools) if kind == "tool" else kind
        head = main.edit(part) if part else main
        first = simulation.push(head, main, baseline)
        if chooser.random() < edits_again and part:
            head = head.edit(part)
        simulation.push(head, main, baseline, first.run)
        main = head
        baseline = simulation.merge(main, baseline)
    return simulation.model_calls
