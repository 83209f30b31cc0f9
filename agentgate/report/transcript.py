"""Formats a trial's tool calls and outputs as a transcript, or as a diff against a baseline trial."""

import difflib
from collections.abc import Sequence

from agentgate.canonical import as_text, to_json
from agentgate.phrase import pluralize, truncate
from agentgate.records.failure import ToolScope
from agentgate.records.reply import Reply, ToolCall
from agentgate.records.trial import Trial
from agentgate.report.view import TextBlock

# A call or an object that is wider than this gets one line for each key.
_WRAP_WIDTH = 110
_MAX_LINE_CHARACTERS = 300
_MAX_ERROR_CHARACTERS = 80
_MAX_UNCHANGED_LINES = 3

StepLines = list[str]
"""One tool call or one output, as lines of text."""


def list_steps(trial: Trial, scope: ToolScope | None) -> list[StepLines]:
    """Return each reply's tool calls, followed by its output.

    `scope` is what a failed `tools` check looked at. Anything outside it would only distract, and is omitted.
    """
    steps = []
    for reply in trial.replies:
        calls: Sequence[ToolCall] = reply.tool_calls or ()
        if scope:
            calls = scope.select(calls)
        steps += [_format_call(call) for call in calls]
        if not (scope and scope.only):
            steps.append(_format_output(reply))
    return steps


def format_steps(steps: Sequence[StepLines], max_lines: int) -> TextBlock:
    return _make_block([line for step in steps for line in step] or ["(no calls)"], max_lines, "text")


def diff_steps(before: Sequence[StepLines], now: Sequence[StepLines], max_lines: int) -> TextBlock | None:
    """Return a diff that starts at the first step that differs, or None if none does."""
    if before == now:
        return None
    shared = 0
    while before[shared : shared + 1] == now[shared : shared + 1]:
        shared += 1
    lines = [f"@@ first difference at step {shared + 1} @@"]
    old = before[shared:]
    new = now[shared:]
    # Steps are aligned by name first, so that a call with changed arguments is compared with its old version.
    old_names = [_parse_step_name(step) for step in old]
    new_names = [_parse_step_name(step) for step in new]
    matcher = difflib.SequenceMatcher(None, old_names, new_names, autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag == "equal":
            for old_step, new_step in zip(old[old_start:old_end], new[new_start:new_end], strict=True):
                lines += _diff_one_step(old_step, new_step)
        else:
            lines += [f"- {line}" for step in old[old_start:old_end] for line in step]
            lines += [f"+ {line}" for step in new[new_start:new_end] for line in step]
    return _make_block(lines, max_lines, "diff")


def _diff_one_step(old: StepLines, new: StepLines) -> list[str]:
    if old == new:
        # An unchanged step is shortened to its first line.
        if old[0].endswith("("):
            return [f"  {old[0]}…)"]
        return [f"  {old[0]}"]
    lines = []
    for tag, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            unchanged = old[old_start:old_end]
            if len(unchanged) > _MAX_UNCHANGED_LINES:
                unchanged = [unchanged[0], "  …", unchanged[-1]]
            lines += [f"  {line}" for line in unchanged]
        else:
            lines += [f"- {line}" for line in old[old_start:old_end]]
            lines += [f"+ {line}" for line in new[new_start:new_end]]
    return lines


def _parse_step_name(step: StepLines) -> str:
    """Return the tool's name, or "output"."""
    return step[0].partition("(")[0].partition(":")[0]


def _format_call(call: ToolCall) -> StepLines:
    ending = ")"
    if call.error:
        ending += f"  # ended in an error: {truncate(call.error, _MAX_ERROR_CHARACTERS)}"
    if not isinstance(call.args, dict):
        return [f"{call.name}({to_json(call.args)}{ending}"]
    arguments = [f"{key}={to_json(value)}" for key, value in sorted(call.args.items())]
    line = f"{call.name}({', '.join(arguments)}"
    if len(line) <= _WRAP_WIDTH:
        return [line + ending]
    return [f"{call.name}(", *(f"  {argument}" for argument in arguments), ending]


def _format_output(reply: Reply) -> StepLines:
    output = reply.output
    if isinstance(output, dict) and len(to_json(output)) > _WRAP_WIDTH:
        return ["output:", *(f"  {key}: {to_json(value)}" for key, value in sorted(output.items()))]
    lines = as_text(output).splitlines() or [""]
    if len(lines) == 1:
        return [f"output: {lines[0]}"]
    return ["output:", *(f"  {line}" for line in lines)]


def _make_block(lines: Sequence[str], max_lines: int, language: str) -> TextBlock:
    # A line break inside a name or an error must not start a new line of the diff.
    shown = [truncate(" ".join(line.splitlines()), _MAX_LINE_CHARACTERS) for line in lines[:max_lines]]
    if len(lines) > max_lines:
        shown.append(f"  … {pluralize(len(lines) - max_lines, 'more line')}")
    return TextBlock("\n".join(shown), language)
