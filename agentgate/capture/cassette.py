"""Finds the recorded response to a request by the request's content, and says how a request differs."""

import os.path
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from pydantic_core import to_json

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.capture.recording import RecordedStep, StepKind
from agentgate.phrase import truncate
from agentgate.records.patterns import compile_pattern

# Only at the top of a body: deeper down, `user` may be a tool's argument.
_IGNORED = frozenset(
    {
        "user",
        "safety_identifier",
        "metadata",
        "prompt_cache_key",
        "store",
        "labels",
        "diagnostics",
        "keep_alive",
    }
)
_CONVERSATION = ("messages", "input", "contents")
_CALL_IDS = ("tool_call_id", "call_id", "tool_use_id")
_CALL_HOLDERS = ("tool_calls", "functionCall", "functionResponse", "function_call", "function_response")
_PAYLOADS = ("arguments", "args", "input", "response", "output", "result")
_MOST_DIFFERENCES = 6
_LEAD_IN = 40
_SHOWN = 140


class RequestMatcher:
    def __init__(self, masks: Sequence[str]) -> None:
        self._masks = [compile_pattern(mask) for mask in masks]

    def key(self, kind: StepKind, name: str, request: Json) -> str:
        return canonical.digest([kind, name, self.essence(kind, request)])

    def essence(self, kind: StepKind, request: Json) -> Json:
        """The request without all that may differ. Raises `TimeoutError` for a mask that is too slow."""
        body = request.get("body")
        if kind == "model" and isinstance(body, dict):
            ids: dict[str, int] = {}
            kept = {
                key: _spelled_once(value, "", ids) if key in _CONVERSATION else value
                for key, value in sorted(body.items())
                if key not in _IGNORED
            }
            request = request | {"body": kept}
        return self._masked(request) if self._masks else request

    def differences(self, kind: StepKind, old: Json, new: Json) -> list[str]:
        """How two requests differ, as the lines of a diff."""
        return _shortened(_diff(self.leaves(kind, old), self.leaves(kind, new)))

    def leaves(self, kind: StepKind, request: Json) -> dict[str, str]:
        return dict(_leaves(self.essence(kind, request), ""))

    def _masked(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self._masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._masked(item) for item in value]
        if not isinstance(value, str) and not canonical.is_number(value):
            return value
        text = whole = canonical.as_text(value)
        for mask in self._masks:
            text = mask.sub("[any]", text, timeout=limits.MAX_REGEX_SECONDS)
        return value if text == whole else text


class Cassette:
    """A recording's steps by content. Equal requests get their answers in the recorded order."""

    def __init__(self, steps: Sequence[RecordedStep], matcher: RequestMatcher) -> None:
        self.steps = steps
        self._matcher = matcher

    def is_at(self, place: int, kind: StepKind, name: str, request: Json) -> bool:
        """Whether this step has the request to the letter, which is far quicker to tell than its key."""
        step = self.steps[place] if place < len(self.steps) else None
        return step is not None and (step.kind, step.name, to_json(step.request)) == (
            kind,
            name,
            to_json(request),
        )

    def places(self, key: str) -> Sequence[int]:
        return self._places.get(key, ())

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: defaultdict[str, list[int]] = defaultdict(list)
        for place, step in enumerate(self.steps):
            places[self._matcher.key(step.kind, step.name, step.request)].append(place)
        return places

    def differences(self, kind: StepKind, name: str, request: Json, among: Iterable[int]) -> list[str]:
        """How the request differs from the nearest of these steps, as the lines of a diff."""
        now = self._matcher.leaves(kind, request)
        diffs = [
            (place, _diff(self._matcher.leaves(kind, step.request), now))
            for place in among
            if ((step := self.steps[place]).kind, step.name) == (kind, name)
        ]
        if not diffs:
            return [
                "nothing like it is left in the recording: "
                + truncate(canonical.to_json(request), 2 * _SHOWN)
            ]
        place, diff = min(diffs, key=lambda found: len(found[1]))
        return [f"nearest is step {place + 1} (- recorded, + now)", *_shortened(diff)]


def _shortened(diff: list[list[str]]) -> list[str]:
    more = len(diff) - _MOST_DIFFERENCES
    return [*(line for pair in diff[:_MOST_DIFFERENCES] for line in pair), *[f"and {more} more"] * (more > 0)]


def _spelled_once(value: Json, key: str, ids: dict[str, int]) -> Json:
    """Part of a conversation, with call ids numbered by first appearance and JSON text read."""
    if key in _PAYLOADS:
        return _read(value)
    if key == "content" and isinstance(value, str):
        value = [{"type": "text", "text": value}]
    if isinstance(value, list):
        return [_spelled_once(item, key, ids) for item in value]
    if not isinstance(value, dict):
        return value
    is_call = key in _CALL_HOLDERS or value.get("type") in ("tool_use", "function_call")
    is_result = value.get("role") == "tool" or value.get("type") == "tool_result"
    spelled: dict[str, Json] = {}
    for name, item in sorted(value.items()):
        if isinstance(item, str) and (name in _CALL_IDS or (name == "id" and is_call)):
            spelled[name] = f"call {ids.setdefault(item, len(ids) + 1)}"
        elif is_result and name == "content" and isinstance(item, str):
            spelled[name] = _read(item)
        elif item is not None:
            spelled[name] = _spelled_once(item, name, ids)
    return spelled


def _read(value: Json) -> Json:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return canonical.parse(value)
    return value


def _leaves(value: Json, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for place, item in enumerate(value):
            yield from _leaves(item, f"{path}[{place}]")
    else:
        yield (
            path,
            canonical.to_json(int(value) if isinstance(value, float) and value.is_integer() else value),
        )


def _diff(old: dict[str, str], new: dict[str, str]) -> list[list[str]]:
    pairs = []
    for path in old | new:
        sides = {"-": old.get(path, ""), "+": new.get(path, "")}
        if sides["-"] != sides["+"]:
            start = max(len(os.path.commonprefix(list(sides.values()))) - _LEAD_IN, 0)  # noqa: RUF071
            front = "…" if start else ""
            pairs.append(
                [
                    f"{sign} {path}: {front}{truncate(text[start:], _SHOWN)}"
                    for sign, text in sides.items()
                    if text
                ]
            )
    return pairs
