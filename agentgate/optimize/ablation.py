"""Removes the accepted edits and sentences that make no difference, by trying the prompt without each."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from agentgate.optimize.measurement import RecheckAllowance
from agentgate.optimize.proposals import PromptEdit
from agentgate.optimize.search import EditAttempt

# When an edit helped only a few cases, each gets several trials, so that one slip does not decide.
_TARGET_TRIALS = 12
_MAX_TRIALS_PER_CASE = 3
_MAKES_NO_DIFFERENCE = "the cases that it seemed to help do as well without it"


async def prune_edits(
    original: str, attempts: Sequence[EditAttempt], allowance: RecheckAllowance, reserved_calls: int
) -> str:
    """Return the edited prompt without the parts that are not needed, and update `attempts` to match.

    An edit or sentence is removed if the cases that the edit helped score as well without it. The optimiser
    was not shown those cases, so an answer that it memorised does not help them.
    """
    edits: list[PromptEdit | None] = [attempt.edit for attempt in attempts]
    prompt = _apply_all(original, edits)
    assert prompt is not None
    for index, attempt in enumerate(attempts):
        cases = attempt.helped_cases
        runs = min(math.ceil(_TARGET_TRIALS / len(cases)), _MAX_TRIALS_PER_CASE)
        unpruned = await allowance.try_measure(prompt, cases, runs, reserved_calls)
        if unpruned is None:
            break
        # None stands for the whole edit, which is tried before its single sentences.
        for sentence in (None, *attempt.edit.added_sentences):
            shorter_edit = None
            if sentence is not None:
                shorter_edit = _remove_sentence(attempt.edit, sentence)
                if not shorter_edit.added_sentences:
                    continue
            pruned_edits = [*edits[:index], shorter_edit, *edits[index + 1 :]]
            pruned_prompt = _apply_all(original, pruned_edits)
            if pruned_prompt is None:
                continue
            scores = await allowance.try_measure(pruned_prompt, cases, runs, reserved_calls)
            if scores is None or scores.mean(cases) < unpruned.mean(cases):
                continue
            prompt = pruned_prompt
            edits = pruned_edits
            attempt.pruned.append(sentence or attempt.edit.replace)
            if shorter_edit is None:
                attempt.accepted = False
                attempt.rejection = _MAKES_NO_DIFFERENCE
                break
            attempt.edit = shorter_edit
    return prompt


def _apply_all(prompt: str, edits: Sequence[PromptEdit | None]) -> str | None:
    """Return the edited prompt, or None if one edit needs text that another no longer adds."""
    try:
        for edit in filter(None, edits):
            prompt = edit.apply(prompt)
    except ValueError:
        return None
    return prompt


def _remove_sentence(edit: PromptEdit, sentence: str) -> PromptEdit:
    """Return the edit without this sentence. If its line holds nothing else, the line and bullet go too."""
    text = re.escape(sentence)
    line = rf"[ \t]*(?:[-*] +)?{text}[ \t]*"
    shorter = re.sub(rf"(?m)^{line}\n|\n{line}\Z|{text} +| *{text}", "", edit.replace, count=1)
    return replace(edit, replace=shorter)
