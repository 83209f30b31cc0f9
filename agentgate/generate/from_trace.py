"""A trace as a case."""

from collections.abc import Collection

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.config.placeholders import reads_expected
from agentgate.records.reply import Reply
from agentgate.records.trace import Trace
from agentgate.records.trial import Trial
from agentgate.redact import MASK

EXPECTABLE_PARTS = ("output", "tools")


def is_clean_pass(trial: Trial) -> bool:
    """Whether nothing says that what the agent did was wrong."""
    return trial.passed and not any(result.violated for result in trial.contracts)


def build_case_from_trace(
    trace: Trace, expects: Collection[str] = EXPECTABLE_PARTS, expected: str | None = None
) -> dict[str, Json]:
    """A case as a file holds it. It `expects` those parts again; `expected` replaces the last output."""
    trial = trace.trial
    replies = [*trial.earlier, *filter(None, [trial.reply if trace.answered else None])]
    turns: list[dict[str, Json]] = [{"input": said} for said in trace.turns]
    for turn, reply in zip(turns, replies, strict=False):
        if "output" in expects and reply.output is not None and not _is_masked(reply.output):
            turn["expected"] = reply.output
        if "tools" in expects and (tools := build_tools_check(reply)):
            turn["checks"] = [{"tools": tools}]
    if expected is not None:
        turns[-1]["expected"] = expected
    for turn in turns:
        # A case's own checks take the place of the comparison with `expected`.
        if "expected" in turn and "checks" in turn:
            turn["checks"] = [{"equals": "{{expected}}"}, *turn.pop("checks")]
    history = {"history": list(trace.history)} if trace.history else {}
    return history | (turns[0] if len(turns) == 1 else {"conversation": turns})


def build_tools_check(reply: Reply) -> Json:
    calls = [call for call in reply.tool_calls or () if not call.error]
    if reply.tool_calls is None or len(calls) > limits.MAX_EXPECTED_CALLS:
        return None
    listed = [{"name": it.name, "args": args} if (args := _arguments(it.args)) else it.name for it in calls]
    return {"calls": listed, "order": "exact"}


def _arguments(args: Json) -> dict[str, Json]:
    """Those that a check can state. A key with a dollar would be read as a matcher."""
    return {
        key: {"$exact": value}
        if '"$' in canonical.to_json(value) and isinstance(value, dict | list)
        else value
        for key, value in (args.items() if isinstance(args, dict) else ())
        if not key.startswith("$") and not _is_masked([key, value]) and not reads_expected({"args": value})
    }


def _is_masked(value: Json) -> bool:
    return MASK in canonical.to_json(value)
