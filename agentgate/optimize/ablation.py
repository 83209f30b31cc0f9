"""Taking out of the search's edits whatever came along without doing anything."""

import re
from collections.abc import Sequence
from dataclasses import replace

from agentgate.optimize.measurement import RecheckAllowance
from agentgate.optimize.proposals import PromptEdit
from agentgate.optimize.search import EditAttempt

# A few cases get several trials each, so that one slip does not decide.
_TRIALS = 12
_MOST_RUNS = 3
_USELESS = "the cases that it seemed to help do as well without it"


def prune_edits(original: str, attempts: Sequence[EditAttempt], spare: RecheckAllowance, reserve: int) -> str:
    """The prompt, without each edit or sentence that the cases which it was taken for can do without.

    The optimiser was not shown those cases, so a memorised answer is no help to them.
    """
    edits: list[PromptEdit | None] = [attempt.edit for attempt in attempts]
    text = _made(original, edits)
    assert text is not None
    for at, attempt in enumerate(attempts):
        cases, runs = attempt.helped, min(-(-_TRIALS // len(attempt.helped)), _MOST_RUNS)
        if not (whole := spare.measure(text, cases, runs, reserve)):
            break
        for sentence in (None, *attempt.edit.sentences):
            shorter = sentence and _without(attempt.edit, sentence)
            if sentence and not (shorter and shorter.sentences):
                continue
            fewer = [*edits[:at], shorter or None, *edits[at + 1 :]]
            if (other := _made(original, fewer)) is None:
                continue
            scores = spare.measure(other, cases, runs, reserve)
            if scores and scores.mean(cases) >= whole.mean(cases):
                text, edits = other, fewer
                attempt.left_out.append(sentence or attempt.edit.replace)
                if not shorter:
                    attempt.taken, attempt.rejected = False, _USELESS
                    break
                attempt.edit = shorter
    return text


def _made(text: str, edits: Sequence[PromptEdit | None]) -> str | None:
    """None if one edit needs what another no longer writes."""
    try:
        for edit in filter(None, edits):
            text = edit.apply(text)
    except ValueError:
        return None
    return text


def _without(edit: PromptEdit, sentence: str) -> PromptEdit:
    """A line that holds nothing else goes too, with its bullet."""
    text = re.escape(sentence)
    line = rf"[ \t]*(?:[-*] +)?{text}[ \t]*"
    shorter = re.sub(rf"(?m)^{line}\n|\n{line}\Z|{text} +| *{text}", "", edit.replace, count=1)
    return replace(edit, replace=shorter)
