"""Joins everything that is known of one turn's tool calls into one ordered list.

The sources are the agent's model traffic, the runs that wrappers, MCP relays and spans saw, and the agent's
own report. They add up: a call that several of them know counts once, and none of them can hide a call.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from agentgate.canonical import Json, as_text, json_equal
from agentgate.capture.asked_calls import ModelStep, TrackedCall, follow_asked_calls
from agentgate.llm.wires.readings import ToolResult
from agentgate.record import record
from agentgate.records.reply import Reply, ToolCall

_Match = Callable[[ToolCall, ToolCall], bool]


@record
class ToolRun:
    """A tool that was seen to run. Its call's `args` are None if they were not seen."""

    began: float
    call: ToolCall


@record
class Timeline:
    """The tool calls of one turn."""

    calls: tuple[ToolCall, ...]
    not_run: tuple[ToolCall, ...]
    """Calls of watched tools that a model asked for, and that the agent's code did not run."""
    model_positions: tuple[int, ...]
    """For each model step, how many of `calls` come before it."""
    revised: tuple[Reply, ...]
    """The earlier turns' replies, if this turn showed what became of any of their calls."""


def build_timeline(
    steps: Sequence[ModelStep | ToolRun],
    *,
    reported: Sequence[ToolCall] = (),
    watched: Collection[str] = (),
    raised: Sequence[ToolResult] = (),
    previous: Sequence[Reply] = (),
) -> Timeline:
    """Join a turn's sources. `steps` are in the order in which they began.

    `watched` names the tools whose every run would be among the steps. `raised` holds the errors that the
    agent's framework told of, and `previous` the replies of the trial's earlier turns.
    """
    earlier_by_turn = [[TrackedCall(call) for call in reply.known_calls] for reply in previous]
    earlier = [it for turn in earlier_by_turn for it in turn]
    asked = follow_asked_calls([step for step in steps if isinstance(step, ModelStep)], earlier)
    _add_errors(raised, asked)
    # A call that waited for the user's approval was asked for in one turn, and runs in the next.
    resumed = [it for it in earlier if it.answer and it.call.seen == "answered"]

    ordered: list[ModelStep | TrackedCall] = []
    runs = []
    for step in steps:
        if isinstance(step, ModelStep):
            ordered += [step, *(it for it in asked if it.asker is step)]
        else:
            runs.append(TrackedCall(step.call))
            ordered.append(runs[-1])
    absorbed = _join_runs(runs, [*resumed, *asked])
    ordered = [it for it in ordered if isinstance(it, ModelStep) or (it.is_tool_call and it not in absorbed)]
    watched = {*watched, *(run.call.name for run in runs)}
    refused = [it for it in asked if it in ordered and it.call.name in watched and it.call.batch]

    current = [it for it in ordered if isinstance(it, TrackedCall)]
    # A report is matched with a call that ran before it is matched with one that did not.
    candidates = sorted(current, key=lambda it: it in refused or it.call.seen == "skipped")
    claimed = _join_report(reported, ordered, [*candidates, *(it for it in resumed if it not in absorbed)])
    not_run = [it for it in refused if it not in claimed]

    calls: list[ToolCall] = []
    model_positions = []
    for it in ordered:
        if isinstance(it, ModelStep):
            model_positions.append(len(calls))
        elif it not in not_run:
            calls.append(it.call)
    moved = absorbed | claimed
    revised = tuple(
        reply.with_calls([it.call for it in turn if it not in moved])
        for reply, turn in zip(previous, earlier_by_turn, strict=True)
    )
    if revised == tuple(previous):
        revised = ()
    return Timeline(tuple(calls), tuple(it.call for it in not_run), tuple(model_positions), revised)


def _add_errors(raised: Sequence[ToolResult], asked: Sequence[TrackedCall]) -> None:
    """Mark the calls that raised, where the model was sent the error as if it were a result."""
    failures = [TrackedCall(ToolCall(it.name, None, error=it.error, id=it.call_id)) for it in raised]
    matches: list[_Match] = [
        lambda failure, call: call.result == failure.error,
        lambda failure, call: call.error == failure.error,
        _has_same_id,
        lambda failure, call: not call.id,
    ]
    for failure, it in _pair_calls(failures, asked, matches).items():
        it.call = replace(it.call, result=None, error=failure.call.error, seen="answered")


def _join_runs(runs: Sequence[TrackedCall], asked: Sequence[TrackedCall]) -> set[TrackedCall]:
    """Add to each run what the model traffic says of it, and return the asked calls that are now in a run."""
    local = [it for it in asked if it.call.seen != "hosted"]
    local.sort(key=lambda it: it.call.seen == "skipped")
    # The code may change a call's arguments before it runs the tool, so in the end the name is enough.
    pairs = _pair_calls(runs, local, [_has_same_id, _has_same_arguments, lambda run, call: True])
    for run in runs:
        call = run.call
        if run in pairs:
            seen = pairs[run].call
            call = replace(call, batch=seen.batch, id=seen.id)
            if call.args is None:
                call = replace(call, args=seen.args)
            if call.result is None and not call.error:
                call = replace(call, result=seen.result, error=seen.error)
        run.call = call
    return set(pairs.values())


def _join_report(
    reported: Sequence[ToolCall], ordered: list[ModelStep | TrackedCall], candidates: Sequence[TrackedCall]
) -> set[TrackedCall]:
    """Add the agent's report to `ordered`, and return the candidates that the report also names.

    A call that only the report knows keeps its place among the report's other calls.
    """
    reports = [TrackedCall(call) for call in reported]
    pairs = _pair_calls(reports, candidates, [_has_same_id, _has_same_arguments, _has_no_other_arguments])
    position = next(
        (ordered.index(it) for it in map(pairs.get, reports) if it and it in ordered), len(ordered)
    )
    for report in reports:
        it = pairs.get(report, report)
        if it is not report:
            it.call = _merge_report(report.call, it.call)
        if it not in ordered:
            ordered.insert(position, it)
        position = max(position, ordered.index(it) + 1)
    return set(pairs.values())


def _merge_report(report: ToolCall, seen: ToolCall) -> ToolCall:
    """Return one call in which the report adds to what was seen, and takes nothing from it."""
    args = report.args if seen.args is None else seen.args
    if isinstance(report.args, dict) and isinstance(seen.args, dict):
        others = {key: it for key, it in seen.args.items() if not _is_same_value(report.args, key, it)}
        args = report.args | others
    result = seen.result if report.result is None else report.result
    error = report.error or seen.error
    if isinstance(report.result, dict) and report.result.keys() == {"error"}:
        # A model's request cannot show whether such a value was returned or raised, and the agent knows.
        error = report.error
    how = "reported" if seen.was_only_asked_for and not report.was_only_asked_for else seen.seen
    return ToolCall(seen.name, args, result, error, how, seen.batch, seen.id)


def _pair_calls(
    calls: Sequence[TrackedCall], candidates: Sequence[TrackedCall], matches: Sequence[_Match]
) -> dict[TrackedCall, TrackedCall]:
    """Pair each call with a candidate of its own that has its name, trying each way of matching in turn."""
    pairs: dict[TrackedCall, TrackedCall] = {}
    unpaired = list(candidates)
    for match in matches:
        for it in calls:
            fits = (
                other for other in unpaired if other.call.name == it.call.name and match(it.call, other.call)
            )
            if it not in pairs and (other := next(fits, None)):
                pairs[it] = other
                unpaired.remove(other)
    return pairs


def _has_same_id(call: ToolCall, other: ToolCall) -> bool:
    return bool(call.id) and call.id == other.id


def _has_same_arguments(call: ToolCall, other: ToolCall) -> bool:
    return json_equal(call.args, other.args)


def _has_no_other_arguments(report: ToolCall, seen: ToolCall) -> bool:
    """Return whether no argument has two values. A report may leave some out, or add their defaults."""
    if not isinstance(report.args, dict) or not isinstance(seen.args, dict):
        return not report.args or seen.args is None
    return all(_is_same_value(report.args, key, it) for key, it in seen.args.items() if key in report.args)


def _is_same_value(args: dict[str, Json], key: str, value: Json) -> bool:
    """A framework may convert an argument to its declared type, such as "5" to 5."""
    return key in args and (json_equal(args[key], value) or as_text(args[key]) == as_text(value))
