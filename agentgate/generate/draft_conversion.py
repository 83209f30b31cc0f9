"""From a model's draft to a case as a user would write it. Only what is named here can come out."""

import math
import re
from itertools import permutations

from agentgate.canonical import Json, as_text, to_json
from agentgate.checks.base import try_parse_json
from agentgate.files.validation import suggest_name
from agentgate.generate.agent_profile import CaseQuota
from agentgate.generate.case_set import build_input_fields
from agentgate.generate.draft_prompt import MAX_CHECKS, MAX_TURNS, DraftPrompt
from agentgate.numerals import find_numbers
from agentgate.phrase import truncate
from agentgate.records.agents import ToolDefinition
from agentgate.records.case_kinds import CaseKind
from agentgate.records.schemas import schema_validator

_LONGEST_TURN = 8000
_LONGEST_VALUE = 500
# A longer quotation holds only for a reply in the very words that the author imagined.
_MOST_WORDS = 8
# Repeats are written out when a pattern is compiled, and nested ones multiply.
_MOST_REPEATS = 10_000
_BY_PATTERN = {"contains": "regex", "not_contains": "not_regex"}


class InvalidDraft(Exception):
    """Why a draft is no case, in words that its author can act on."""


def convert_draft(draft: Json, order: CaseQuota, form: DraftPrompt) -> dict[str, Json]:
    """Its input and checks. Raises `Unfit`."""
    if not isinstance(draft, dict):
        raise InvalidDraft("it is not an object with `turns` and `checks`")
    turns = _turns(draft.get("turns", draft.get("input")), order, form)
    asked = draft.get("checks")
    if not isinstance(asked, list) or not 0 < len(asked) <= MAX_CHECKS:
        raise InvalidDraft(f"`checks` must list 1 to {MAX_CHECKS} checks")
    checks: list[Json] = []
    tools: dict[str, list[Json]] = {}
    for one in asked:
        kind, value = _kind_and_value(one, form)
        if kind == "calls_tool":
            tools.setdefault("calls", []).append(_call(_tool(value, form), one.get("args")))
        elif kind == "never_calls_tool":
            tools.setdefault("never", []).append(_tool(value, form).name)
        elif (check := _on_text(kind, value) | _field(one, form)) not in checks:
            checks.append(check)
    _refuse_contradictions(checks, tools, order)
    checks = list(map(_as_a_word, checks))
    if tools:
        checks.insert(0, {"tools": tools | ({"order": "any"} if len(tools.get("calls", ())) > 1 else {})})
    return build_input_fields(turns) | {"checks": checks}


def _turns(written: Json, order: CaseQuota, form: DraftPrompt) -> list[Json]:
    turns = written if isinstance(written, list) else [written]
    if order.kind is CaseKind.MULTI_TURN and not 1 < len(turns) <= MAX_TURNS:
        raise InvalidDraft(f"a conversation needs 2 to {MAX_TURNS} user messages in `turns`")
    if order.kind is not CaseKind.MULTI_TURN and len(turns) != 1:
        raise InvalidDraft("`turns` must hold one user message")
    if any(len(as_text(turn)) > _LONGEST_TURN for turn in turns):
        raise InvalidDraft(f"a message is longer than {_LONGEST_TURN:,} characters")
    if form.takes_json:
        turns = [try_parse_json(turn) if isinstance(turn, str) else turn for turn in turns]
        if not all(isinstance(turn, dict) for turn in turns):
            raise InvalidDraft("each message in `turns` must be a JSON object, like the agent's other inputs")
    elif not all(isinstance(turn, str) and turn.strip() for turn in turns):
        raise InvalidDraft("each message in `turns` must be text, and not empty")
    return turns


def _kind_and_value(check: Json, form: DraftPrompt) -> tuple[str, str]:
    if not isinstance(check, dict) or not check:
        raise InvalidDraft("a check must be an object with `type` and `value`")
    # Without a schema to hold them, models like to write {"contains": "..."}.
    kind, value = (check["type"], check.get("value")) if "type" in check else next(iter(check.items()))
    if not isinstance(kind, str) or kind not in form.types:
        raise InvalidDraft(
            f"the check `{truncate(as_text(kind), 40)}` is not allowed; use {', '.join(form.types)}"
        )
    text = "" if value is None or isinstance(value, list | dict) else as_text(value)
    if not text.strip() or len(text) > _LONGEST_VALUE:
        raise InvalidDraft(f"the `value` of `{kind}` must be a text of 1 to {_LONGEST_VALUE} characters")
    return kind, text


def _on_text(kind: str, value: str) -> dict[str, Json]:
    if kind in ("contains", "not_contains") and len(value.split()) > _MOST_WORDS:
        raise InvalidDraft(
            f"`{kind}` has a whole sentence, which a reply may word otherwise; keep the key words"
        )
    if kind in ("regex", "not_regex"):
        repeats = (max(1, int(least)) for least in re.findall(r"\{(\d+)", value))
        if math.prod(repeats) > _MOST_REPEATS:
            raise InvalidDraft(f"`{kind}` repeats too much")
    if kind == "number":
        if len(find_numbers(value)) != 1:
            raise InvalidDraft("the `value` of `number` must be one number, such as 25")
        return {
            kind: number if isinstance(number := try_parse_json(value), int | float) else value,
            "pick": "last",
        }
    if kind == "judge":
        return {kind: value}
    return {kind: value, "ignore_case": True} | ({"trim": True} if kind == "equals" else {})


def _field(check: dict[str, Json], form: DraftPrompt) -> dict[str, Json]:
    path = check.get("field")
    return {"field": path} if form.gives_json and path and path != "output" else {}


def _tool(name: str, form: DraftPrompt) -> ToolDefinition:
    tools = {tool.name: tool for tool in form.brief.tools}
    if name not in tools:
        raise InvalidDraft(
            f"the agent has no tool `{truncate(name, 60)}`. {suggest_name(name, tools, 'tools')}"
        )
    return tools[name]


def _call(tool: ToolDefinition, written: Json) -> Json:
    args = try_parse_json(written) if isinstance(written, str) and written.strip() else written
    if not args or (isinstance(args, str) and args.isspace()):
        return tool.name
    if not isinstance(args, dict):
        raise InvalidDraft(f"the `args` of `{tool.name}` must be a JSON object, or empty")
    schema = tool.parameters if isinstance(tool.parameters, dict) else {}
    known = schema.get("properties")
    if isinstance(known, dict) and not schema.get("additionalProperties"):
        for key in sorted(args.keys() - known.keys()):
            raise InvalidDraft(
                f"`{tool.name}` has no argument `{key}`. {suggest_name(key, known, 'arguments')}"
            )
    try:
        validator = schema_validator(to_json(schema))
    except ValueError:
        return {"name": tool.name, "args": args}  # A provider's own dialect, which is not ours to refuse.
    for error in validator.iter_errors(args):
        # Expected arguments are a subset, so only a value that is there can be wrong.
        if error.instance_path and not isinstance(error.instance, dict):
            raise InvalidDraft(
                f"the `args` of `{tool.name}` do not fit its schema: {truncate(error.message, 200)}"
            )
    return {"name": tool.name, "args": args}


def _refuse_contradictions(checks: list[Json], tools: dict[str, list[Json]], order: CaseQuota) -> None:
    called = {call if isinstance(call, str) else call["name"] for call in tools.get("calls", ())}
    if order.tool and order.tool not in called:
        raise InvalidDraft(f"it must check that `{order.tool}` is called")
    if both := called.intersection(tools.get("never", ())):
        raise InvalidDraft(f"no reply can pass: `{min(both)}` must be called and must not")
    for first, second in permutations(checks, 2):
        if _excludes(first, second):
            raise InvalidDraft(f"no reply can pass both {_named(first)} and {_named(second)}")


def _excludes(first: dict[str, Json], second: dict[str, Json]) -> bool:
    """Whether what the first demands is plainly what the second refuses."""
    same_place = first.get("field") == second.get("field")
    needed = (first.get("contains") or first.get("equals") or "").strip().casefold()
    if "not_contains" in second:
        return (same_place or "field" not in second) and second["not_contains"].casefold() in needed
    if "not_regex" in second:
        return same_place and second["not_regex"] == first.get("regex")
    if "equals" in first and "contains" in second:
        return same_place and second["contains"].strip().casefold() not in needed
    return same_place and any(kind in first and kind in second for kind in ("equals", "number"))


def _named(check: dict[str, Json]) -> str:
    kind, value = next(iter(check.items()))
    return f"`{kind}: {truncate(as_text(value), 40)}`"


def _as_a_word(check: dict[str, Json]) -> dict[str, Json]:
    """Whoever looks for `no` does not mean `know`."""
    (kind, value), *options = check.items()
    if kind in _BY_PATTERN and re.fullmatch(r"[A-Za-z]{1,3}", value):
        return {_BY_PATTERN[kind]: rf"\b{value}\b", **dict(options)}
    return check
