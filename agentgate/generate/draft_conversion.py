"""Validates a model's draft, and converts it into a case as a user would write it.

The draft is untrusted text. Only the checks that are built here can come out, whatever the draft asks for.
"""

import math
import re
from itertools import permutations

from agentgate.agents.prompt import ToolDefinition
from agentgate.canonical import Json, as_text, to_json
from agentgate.checks.context import try_parse_json
from agentgate.checks.json_format import compile_schema
from agentgate.files.validation import suggest_name
from agentgate.generate.case_set import build_input_fields
from agentgate.generate.draft_prompt import MAX_CHECKS, MAX_TURNS, DraftPrompt
from agentgate.generate.quotas import CaseQuota
from agentgate.numerals import find_numbers
from agentgate.phrase import truncate
from agentgate.records.case_kinds import CaseKind

_MAX_TURN_CHARACTERS = 8000
_MAX_VALUE_CHARACTERS = 500
# A longer phrase would match only a reply in the very words that the model imagined.
_MAX_PHRASE_WORDS = 8
# Repetitions are expanded when a pattern is compiled, and nested ones multiply.
_MAX_REGEX_REPEATS = 10_000
_REGEX_EQUIVALENTS = {"contains": "regex", "not_contains": "not_regex"}


class InvalidDraft(Exception):
    """The draft cannot become a case. The message is sent to the model, so that it can repair the draft."""


def convert_draft(draft: Json, quota: CaseQuota, prompt: DraftPrompt) -> dict[str, Json]:
    """Return the input and checks of the case. Raises `InvalidDraft`."""
    if not isinstance(draft, dict):
        raise InvalidDraft("it is not an object with `turns` and `checks`")
    turns = _read_turns(draft.get("turns", draft.get("input")), quota, prompt)
    drafted_checks = draft.get("checks")
    if not isinstance(drafted_checks, list) or not 0 < len(drafted_checks) <= MAX_CHECKS:
        raise InvalidDraft(f"`checks` must list 1 to {MAX_CHECKS} checks")

    text_checks: list[Json] = []
    tool_rules: dict[str, Json] = {}
    for drafted in drafted_checks:
        check_type, value = _read_type_and_value(drafted, prompt)
        if check_type == "calls_tool":
            call = _build_expected_call(_find_tool(value, prompt), drafted.get("args"))
            tool_rules.setdefault("calls", []).append(call)
        elif check_type == "never_calls_tool":
            tool_rules.setdefault("never", []).append(_find_tool(value, prompt).name)
        else:
            check = _build_text_check(check_type, value) | _read_field(drafted, prompt)
            if check not in text_checks:
                text_checks.append(check)
    _reject_contradictions(text_checks, tool_rules, quota)

    checks = list(map(_match_short_word_exactly, text_checks))
    if len(tool_rules.get("calls", ())) > 1:
        tool_rules["order"] = "any"
    if tool_rules:
        checks.insert(0, {"tools": tool_rules})
    return build_input_fields(turns) | {"checks": checks}


def _read_turns(drafted: Json, quota: CaseQuota, prompt: DraftPrompt) -> list[Json]:
    turns = drafted if isinstance(drafted, list) else [drafted]
    if quota.kind is CaseKind.MULTI_TURN and not 1 < len(turns) <= MAX_TURNS:
        raise InvalidDraft(f"a conversation needs 2 to {MAX_TURNS} user messages in `turns`")
    if quota.kind is not CaseKind.MULTI_TURN and len(turns) != 1:
        raise InvalidDraft("`turns` must hold one user message")
    if any(len(as_text(turn)) > _MAX_TURN_CHARACTERS for turn in turns):
        raise InvalidDraft(f"a message is longer than {_MAX_TURN_CHARACTERS:,} characters")
    if prompt.takes_json:
        turns = [try_parse_json(turn) if isinstance(turn, str) else turn for turn in turns]
        if not all(isinstance(turn, dict) for turn in turns):
            raise InvalidDraft("each message in `turns` must be a JSON object, like the agent's other inputs")
    elif not all(isinstance(turn, str) and turn.strip() for turn in turns):
        raise InvalidDraft("each message in `turns` must be text, and not empty")
    return turns


def _read_type_and_value(check: Json, prompt: DraftPrompt) -> tuple[str, str]:
    if not isinstance(check, dict) or not check:
        raise InvalidDraft("a check must be an object with `type` and `value`")
    if "type" in check:
        check_type = check["type"]
        value = check.get("value")
    else:
        # When no schema constrains them, models often write {"contains": "..."}.
        check_type, value = next(iter(check.items()))
    if not isinstance(check_type, str) or check_type not in prompt.check_types:
        allowed = ", ".join(prompt.check_types)
        raise InvalidDraft(f"the check `{truncate(as_text(check_type), 40)}` is not allowed; use {allowed}")
    text = ""
    if value is not None and not isinstance(value, list | dict):
        text = as_text(value)
    if not text.strip() or len(text) > _MAX_VALUE_CHARACTERS:
        raise InvalidDraft(
            f"the `value` of `{check_type}` must be a text of 1 to {_MAX_VALUE_CHARACTERS} characters"
        )
    return check_type, text


def _build_text_check(check_type: str, value: str) -> dict[str, Json]:
    if check_type in ("contains", "not_contains") and len(value.split()) > _MAX_PHRASE_WORDS:
        raise InvalidDraft(
            f"`{check_type}` has a whole sentence, which a reply may word otherwise; keep the key words"
        )
    if check_type in ("regex", "not_regex"):
        repeats = (max(1, int(minimum)) for minimum in re.findall(r"\{(\d+)", value))
        if math.prod(repeats) > _MAX_REGEX_REPEATS:
            raise InvalidDraft(f"`{check_type}` repeats too much")
    if check_type == "number":
        if len(find_numbers(value)) != 1:
            raise InvalidDraft("the `value` of `number` must be one number, such as 25")
        number = try_parse_json(value)
        return {"number": number if isinstance(number, int | float) else value, "pick": "last"}
    if check_type == "judge":
        return {"judge": value}
    if check_type == "equals":
        return {"equals": value, "ignore_case": True, "trim": True}
    return {check_type: value, "ignore_case": True}


def _read_field(check: dict[str, Json], prompt: DraftPrompt) -> dict[str, Json]:
    """Return the check's `field` option, or nothing if the check looks at the whole reply."""
    path = check.get("field")
    if prompt.gives_json and path and path != "output":
        return {"field": path}
    return {}


def _find_tool(name: str, prompt: DraftPrompt) -> ToolDefinition:
    tools = {tool.name: tool for tool in prompt.profile.tools}
    if name not in tools:
        raise InvalidDraft(
            f"the agent has no tool `{truncate(name, 60)}`. {suggest_name(name, tools, 'tools')}"
        )
    return tools[name]


def _build_expected_call(tool: ToolDefinition, arguments: Json) -> Json:
    """Return an item for the `calls` of a `tools` check. The drafted arguments may be JSON in a string."""
    if isinstance(arguments, str) and arguments.strip():
        arguments = try_parse_json(arguments)
    if not arguments or (isinstance(arguments, str) and arguments.isspace()):
        return tool.name
    if not isinstance(arguments, dict):
        raise InvalidDraft(f"the `args` of `{tool.name}` must be a JSON object, or empty")
    _validate_arguments(tool, arguments)
    return {"name": tool.name, "args": arguments}


def _validate_arguments(tool: ToolDefinition, arguments: dict[str, Json]) -> None:
    schema = tool.parameters if isinstance(tool.parameters, dict) else {}
    properties = schema.get("properties")
    if isinstance(properties, dict) and not schema.get("additionalProperties"):
        unknown = sorted(arguments.keys() - properties.keys())
        if unknown:
            suggestion = suggest_name(unknown[0], properties, "arguments")
            raise InvalidDraft(f"`{tool.name}` has no argument `{unknown[0]}`. {suggestion}")
    try:
        validator = compile_schema(to_json(schema))
    except ValueError:
        # The schema is in a provider's own dialect, which is no reason to reject the draft.
        return
    for error in validator.iter_errors(arguments):
        # Expected arguments are a subset of the real ones, so only a value that is present can be wrong.
        if error.instance_path and not isinstance(error.instance, dict):
            problem = truncate(error.message, 200)
            raise InvalidDraft(f"the `args` of `{tool.name}` do not fit its schema: {problem}")


def _reject_contradictions(text_checks: list[Json], tool_rules: dict[str, Json], quota: CaseQuota) -> None:
    called = {call if isinstance(call, str) else call["name"] for call in tool_rules.get("calls", ())}
    if quota.tool and quota.tool not in called:
        raise InvalidDraft(f"it must check that `{quota.tool}` is called")
    if also_forbidden := called.intersection(tool_rules.get("never", ())):
        raise InvalidDraft(f"no reply can pass: `{min(also_forbidden)}` must be called and must not")
    for first, second in permutations(text_checks, 2):
        if _contradicts(first, second):
            raise InvalidDraft(f"no reply can pass both {_format_check(first)} and {_format_check(second)}")


def _contradicts(first: dict[str, Json], second: dict[str, Json]) -> bool:
    """Return whether the second check plainly rejects what the first one requires."""
    same_field = first.get("field") == second.get("field")
    required = (first.get("contains") or first.get("equals") or "").strip().casefold()
    if "not_contains" in second:
        return (same_field or "field" not in second) and second["not_contains"].casefold() in required
    if "not_regex" in second:
        return same_field and second["not_regex"] == first.get("regex")
    if "equals" in first and "contains" in second:
        return same_field and second["contains"].strip().casefold() not in required
    return same_field and any(key in first and key in second for key in ("equals", "number"))


def _format_check(check: dict[str, Json]) -> str:
    check_type, value = next(iter(check.items()))
    return f"`{check_type}: {truncate(as_text(value), 40)}`"


def _match_short_word_exactly(check: dict[str, Json]) -> dict[str, Json]:
    """Turn a search for a very short word into a whole-word regex, so that `no` does not match `know`."""
    (check_type, value), *options = check.items()
    if check_type in _REGEX_EQUIVALENTS and re.fullmatch(r"[A-Za-z]{1,3}", value):
        return {_REGEX_EQUIVALENTS[check_type]: rf"\b{value}\b", **dict(options)}
    return check
