"""Keeps an empty or error-shaped reply from passing a case whose checks only forbid things."""

from collections.abc import Iterable
from contextlib import suppress

from agentgate.canonical import as_text
from agentgate.checks.answers import is_empty, is_error, is_reasoned_answer
from agentgate.checks.base import Check
from agentgate.checks.context import ABSENT, CheckContext, TurnReply, Unobservable, try_parse_json

_REMEDY = 'If that is right here, add a check that expects it, or `regex: "^"` for any reply'


def describe_non_answer(context: CheckContext, checks: Iterable[Check]) -> str:
    """Return why a reply is no answer, or "" if all are answers or a check says what to expect."""
    requiring = [check for check in checks if check.requires_something]
    expecting = [check for check in requiring if not check.constrains_only_form]
    if not all(check.model_requirement for check in expecting):
        return ""
    for reply in context.replies:
        # A judge's sentence may expect an error or an empty list, but it may also only forbid things.
        if expecting and (reply is not context.last or as_text(reply.output).strip()):
            continue
        if problem := _find_problem(reply, may_be_empty=len(expecting) < len(requiring)):
            turn = f" in turn {reply.turn}" if len(context.replies) > 1 else ""
            output = as_text(reply.reply.output).strip()
            quotation = f" The reply: {output}" if output else ""
            return f"the agent answered with {problem}{turn}. {_REMEDY}.{quotation}"
    return ""


def _find_problem(reply: TurnReply, *, may_be_empty: bool) -> str:
    answer = reply.output
    with suppress(Unobservable):
        [answer] = reply.answers("output")
    if isinstance(answer, str) and answer.lstrip().startswith(("{", "[")):
        document = try_parse_json(answer)
        answer = answer if document is ABSENT else document
    # A result may flag its failure beside the text that was unwrapped from it.
    is_flagged = isinstance(reply.document, dict) and reply.document.get("is_error") is True
    if is_flagged or is_error(answer):
        return "an error"
    # With a reason beside it, "none" or an empty list is what the agent found.
    if is_reasoned_answer(reply.document) and as_text(answer).strip():
        return ""
    # A turn may end in a tool call, which is then its answer.
    calls = reply.reply.known_calls
    ends_in_call = calls and calls[-1].seen in ("asked", "reported") and calls[-1].result is None
    if not may_be_empty and is_empty(answer) and not (ends_in_call and answer == ""):
        return "nothing"
    return ""
