"""Formats a trial's tool calls and outputs as a transcript, or as a diff against a baseline trial."""

import difflib
import re
from collections.abc import Sequence
from itertools import zip_longest

from agentgate.canonical import as_text, to_json
from agentgate.phrase import pluralize, truncate
from agentgate.record import record
from agentgate.records.failure import ToolScope
from agentgate.records.reply import Reply, ToolCall
from agentgate.records.trial import Trial
from agentgate.report.view import TextBlock

# A call or an object that is wider than this gets one line for each key.
_WRAP_WIDTH = 110
_MAX_LINE_CHARACTERS = 300
_MAX_OUTCOME_CHARACTERS = 200
_MAX_UNCHANGED_LINES = 3
_MIN_LINES_FOR_BOTH_ENDS = 3
# Clocks, and words of digits and letters that are long enough to be ids.
_VOLATILE = re.compile(
    r"\d{4}-\d\d-\d\d[T ][\d:.+Z-]*|\d\d:\d\d:[\d.]+|\d{9,}(?:\.\d+)?|\b(?=[\w-]{0,40}\d)[\w-]{8,}"
)


@record
class TranscriptStep:
    """One tool call or one output, as lines of text."""

    lines: Sequence[str]
    result: str | None = None
    """What the tool returned, or None if that is unknown or the step has no result."""

    @property
    def result_lines(self) -> list[str]:
        if self.result is None:
            return []
        return [f"  # returned: {_shorten_outcome(self.result)}"]

    def has_other_result(self, other: "TranscriptStep") -> bool:
        """Return whether both results are known, and differ in more than their clocks and ids."""
        if self.result is None or other.result is None:
            return False
        return _VOLATILE.sub("", self.result) != _VOLATILE.sub("", other.result)

    def matches(self, other: "TranscriptStep") -> bool:
        return self.lines == other.lines and not self.has_other_result(other)


def list_steps(trial: Trial, scope: ToolScope | None) -> list[TranscriptStep]:
    """Return each reply's tool calls, followed by its output.

    `scope` is what a failed `tools` check looked at. Anything outside it would only distract, and is omitted.
    """
    steps = []
    for reply in trial.replies:
        for call in reply.known_calls:
            if scope is None or (scope.covers(call) and (scope.include_errors or not call.error)):
                result = None if call.result is None or call.problem else as_text(call.result)
                steps.append(TranscriptStep(_format_call(call), result))
        if not (scope and scope.only):
            steps.append(TranscriptStep(_format_output(reply)))
    return steps


def format_steps(steps: Sequence[TranscriptStep], max_lines: int) -> TextBlock:
    return make_block(_list_lines("", steps) or ["(no calls)"], max_lines, "text")


def format_conversation(trial: Trial, max_lines: int) -> TextBlock:
    """Return a simulated user's conversation, one line for each step. A long one loses its middle."""
    assert trial.dialogue is not None
    lines = []
    for message, reply in zip_longest(trial.dialogue.messages, trial.replies):
        lines.append(f"user: {message}")
        if reply:
            lines += ("  " + " ".join(map(str.strip, _format_call(call))) for call in reply.known_calls)
            lines.append(f"agent: {as_text(reply.output)}")
    if ending := trial.dialogue.describe_ending():
        lines.append(f"# {ending}")
    if len(lines) > max_lines >= _MIN_LINES_FOR_BOTH_ENDS:
        start = max_lines // 3
        left_out = len(lines) - max_lines + 1
        lines[start : start + left_out] = [f"  … {pluralize(left_out, 'more line')}"]
    return make_block(lines, max_lines, "text")


def diff_steps(
    before: Sequence[TranscriptStep], now: Sequence[TranscriptStep], max_lines: int
) -> TextBlock | None:
    """Return a diff that starts at the first step that differs, or None if none does."""
    shared = 0
    while shared < min(len(before), len(now)) and before[shared].matches(now[shared]):
        shared += 1
    if shared == len(before) == len(now):
        return None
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
                lines += _diff_one_step(old_step.lines, new_step.lines)
                lines += _diff_results(old_step, new_step)
        else:
            lines += _list_lines("- ", old[old_start:old_end])
            lines += _list_lines("+ ", new[new_start:new_end])
    return make_block(lines, max_lines, "diff")


def _list_lines(prefix: str, steps: Sequence[TranscriptStep]) -> list[str]:
    return [prefix + line for step in steps for line in (*step.lines, *step.result_lines)]


def _diff_results(old: TranscriptStep, new: TranscriptStep) -> list[str]:
    if old.has_other_result(new):
        return [f"- {old.result_lines[0]}", f"+ {new.result_lines[0]}"]
    return [f"  {line}" for line in new.result_lines]


def _shorten_outcome(text: str) -> str:
    """Keep both ends of a long result or error, since either may hold what matters."""
    if len(text) <= _MAX_OUTCOME_CHARACTERS:
        return text
    half = _MAX_OUTCOME_CHARACTERS // 2
    return f"{text[:half]}…{text[-half:]}"


def _diff_one_step(old: Sequence[str], new: Sequence[str]) -> list[str]:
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


def _parse_step_name(step: TranscriptStep) -> str:
    """Return the tool's name, or "output"."""
    return step.lines[0].partition("(")[0].partition(":")[0]


def _format_call(call: ToolCall) -> list[str]:
    ending = ")  # mocked" if call.seen == "mocked" else ")"
    if call.error:
        ending += f"  # ended in an error: {_shorten_outcome(call.error)}"
    elif call.problem:
        ending += f"  # {call.problem}"
    if not isinstance(call.args, dict):
        return [f"{call.name}({to_json(call.args)}{ending}"]
    arguments = [f"{key}={to_json(value)}" for key, value in sorted(call.args.items())]
    line = f"{call.name}({', '.join(arguments)}"
    if len(line) <= _WRAP_WIDTH:
        return [line + ending]
    return [f"{call.name}(", *(f"  {argument}" for argument in arguments), ending]


def _format_output(reply: Reply) -> list[str]:
    output = reply.output
    if isinstance(output, dict) and len(to_json(output)) > _WRAP_WIDTH:
        return ["output:", *(f"  {key}: {to_json(value)}" for key, value in sorted(output.items()))]
    lines = as_text(output).splitlines() or [""]
    if len(lines) == 1:
        return [f"output: {lines[0]}"]
    return ["output:", *(f"  {line}" for line in lines)]


def make_block(lines: Sequence[str], max_lines: int, language: str) -> TextBlock:
    # A line break inside a name or an error must not start a new line of the diff.
    shown = [truncate(" ".join(line.splitlines()), _MAX_LINE_CHARACTERS) for line in lines[:max_lines]]
    if len(lines) > max_lines:
        shown.append(f"  … {pluralize(len(lines) - max_lines, 'more line')}")
    return TextBlock("\n".join(shown), language)
