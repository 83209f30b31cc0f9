"""What the agent did, step by step, and where that first differs from the baseline."""

import difflib
from collections.abc import Sequence

from agentgate.canonical import as_text, to_json
from agentgate.phrase import pluralize, truncate
from agentgate.records.failure import ToolScope
from agentgate.records.reply import Reply, ToolCall
from agentgate.records.trial import Trial
from agentgate.report.view import TextBlock

_WIDTH = 110
_LONGEST_LINE = 300

Step = list[str]


def list_steps(trial: Trial, scope: ToolScope | None) -> list[Step]:
    """Each reply's calls and then its output. What a failed `tools` check ignores would only distract."""
    steps = []
    for reply in trial.replies:
        calls = reply.tool_calls or ()
        steps += [_call(call) for call in (scope.select(calls) if scope else calls)]
        steps += [] if scope and scope.only else [_output(reply)]
    return steps


def transcript(steps: Sequence[Step], most_lines: int) -> TextBlock:
    return _block([line for step in steps for line in step] or ["(no calls)"], most_lines, "text")


def diff_steps(before: Sequence[Step], now: Sequence[Step], most_lines: int) -> TextBlock | None:
    if before == now:
        return None
    shared = 0
    while before[shared : shared + 1] == now[shared : shared + 1]:
        shared += 1
    lines = [f"@@ first difference at step {shared + 1} @@"]
    old, new = before[shared:], now[shared:]
    # Steps are lined up by name first, so that a changed call is set against its old self.
    names = difflib.SequenceMatcher(None, [_name(s) for s in old], [_name(s) for s in new], autojunk=False)
    for tag, start, end, new_start, new_end in names.get_opcodes():
        if tag == "equal":
            for was, step in zip(old[start:end], new[new_start:new_end], strict=True):
                lines += _changed_lines(was, step)
        else:
            lines += [f"- {line}" for step in old[start:end] for line in step]
            lines += [f"+ {line}" for step in new[new_start:new_end] for line in step]
    return _block(lines, most_lines, "diff")


def _changed_lines(old: Step, new: Step) -> list[str]:
    if old == new:
        return [f"  {old[0]}{'…)' if old[0].endswith('(') else ''}"]
    lines = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag == "equal":
            same = old[start:end]
            lines += [f"  {line}" for line in (same if len(same) <= 3 else [same[0], "  …", same[-1]])]
        else:
            lines += [f"- {line}" for line in old[start:end]] + [
                f"+ {line}" for line in new[new_start:new_end]
            ]
    return lines


def _name(step: Step) -> str:
    return step[0].partition("(")[0].partition(":")[0]


def _call(call: ToolCall) -> Step:
    ending = f")  # ended in an error: {truncate(call.error, 80)}" if call.error else ")"
    if not isinstance(call.args, dict):
        return [f"{call.name}({to_json(call.args)}{ending}"]
    arguments = [f"{key}={to_json(value)}" for key, value in sorted(call.args.items())]
    line = f"{call.name}({', '.join(arguments)}"
    if len(line) <= _WIDTH:
        return [line + ending]
    return [f"{call.name}(", *(f"  {argument}" for argument in arguments), ending]


def _output(reply: Reply) -> Step:
    output = reply.output
    if isinstance(output, dict) and len(to_json(output)) > _WIDTH:
        return ["output:", *(f"  {key}: {to_json(value)}" for key, value in sorted(output.items()))]
    lines = as_text(output).splitlines() or [""]
    return [f"output: {lines[0]}"] if len(lines) == 1 else ["output:", *(f"  {line}" for line in lines)]


def _block(lines: Sequence[str], most: int, language: str) -> TextBlock:
    # A line break inside a name or an error must not start a line of its own in a diff.
    shown = [truncate(" ".join(line.splitlines()), _LONGEST_LINE) for line in lines[:most]]
    if len(lines) > most:
        shown.append(f"  … {pluralize(len(lines) - most, 'more line')}")
    return TextBlock("\n".join(shown), language)
