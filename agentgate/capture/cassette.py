"""Finds the recorded response to a request by the request's content, and says how a request differs."""

import os.path
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from pydantic_core import to_json

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.capture.addresses import make_portable
from agentgate.capture.recording import RecordedStep, StepKind
from agentgate.phrase import truncate
from agentgate.records.patterns import apply_masks, compile_pattern

# Only at the top of a body: deeper down, `user` may be a tool's argument.
_IGNORED_FIELDS = frozenset(
    {
        "user",
        "safety_identifier",
        "metadata",
        "prompt_cache_key",
        "store",
        "labels",
        "diagnostics",
        "keep_alive",
        "requestMetadata",
    }
)
_CONVERSATION_FIELDS = ("messages", "input", "contents")
_CALL_IDS = ("tool_call_id", "call_id", "tool_use_id", "toolUseId")
_CALL_HOLDERS = ("tool_calls", "functionCall", "functionResponse", "function_call", "function_response")
_PAYLOADS = ("arguments", "args", "input", "response", "output", "result")
_MAX_DIFFERENCES = 6
_CONTEXT_CHARACTERS = 40
_MAX_SHOWN_CHARACTERS = 140


class RequestMatcher:
    def __init__(self, masks: Sequence[str]) -> None:
        self._masks = [compile_pattern(mask) for mask in masks]

    def key(self, kind: StepKind, name: str, request: Json) -> str:
        """Return a digest that is equal for two requests that should get the same answer."""
        callee = "" if kind == "model" else name
        return canonical.digest([kind, callee, self.normalize(kind, request)])

    @staticmethod
    def is_same_callee(step: RecordedStep, kind: StepKind, name: str) -> bool:
        """A model call's provider is left out, because it follows from the machine's base URLs."""
        return step.kind == kind and (kind == "model" or step.name == name)

    def normalize(self, kind: StepKind, request: Json) -> Json:
        """Return the request without what may differ. Raises `TimeoutError` for a mask that is too slow."""
        if kind == "model" and isinstance(request.get("path"), str):
            request = request | {"path": make_portable(request["path"])}
        body = request.get("body")
        if kind == "model" and isinstance(body, dict):
            ids: dict[str, int] = {}
            kept = {
                key: _normalize_conversation(value, "", ids) if key in _CONVERSATION_FIELDS else value
                for key, value in sorted(body.items())
                if key not in _IGNORED_FIELDS
            }
            request = request | {"body": kept}
        return apply_masks(request, self._masks) if self._masks else request

    def differences(self, kind: StepKind, old: Json, new: Json) -> list[str]:
        """Return how two requests differ, as the lines of a diff."""
        return _shorten(_diff(self.leaves(kind, old), self.leaves(kind, new)))

    def leaves(self, kind: StepKind, request: Json) -> dict[str, str]:
        return dict(_leaves(self.normalize(kind, request), ""))


class Cassette:
    """A recording's steps by content. Equal requests get their answers in the recorded order."""

    def __init__(self, steps: Sequence[RecordedStep], matcher: RequestMatcher) -> None:
        self.steps = steps
        self._matcher = matcher

    def is_at(self, index: int, kind: StepKind, name: str, request: Json) -> bool:
        """Whether this step has the request to the letter, which is far quicker to tell than its key."""
        if index >= len(self.steps):
            return False
        step = self.steps[index]
        return self._matcher.is_same_callee(step, kind, name) and to_json(step.request) == to_json(request)

    def find_steps(self, key: str) -> Sequence[int]:
        """Return the indexes of the steps whose requests have this key."""
        return self._indexes_by_key.get(key, ())

    @cached_property
    def _indexes_by_key(self) -> dict[str, list[int]]:
        indexes: defaultdict[str, list[int]] = defaultdict(list)
        for index, step in enumerate(self.steps):
            indexes[self._matcher.key(step.kind, step.name, step.request)].append(index)
        return indexes

    def differences(self, kind: StepKind, name: str, request: Json, among: Iterable[int]) -> list[str]:
        """Return how the request differs from the nearest of these steps, as the lines of a diff."""
        now = self._matcher.leaves(kind, request)
        diffs = [
            (index, _diff(self._matcher.leaves(kind, self.steps[index].request), now))
            for index in among
            if self._matcher.is_same_callee(self.steps[index], kind, name)
        ]
        if not diffs:
            return [
                "nothing like it is left in the recording: "
                + truncate(canonical.to_json(request), 2 * _MAX_SHOWN_CHARACTERS)
            ]
        index, diff = min(diffs, key=lambda found: len(found[1]))
        return [f"nearest is step {index + 1} (- recorded, + now)", *_shorten(diff)]


def _shorten(diff: list[list[str]]) -> list[str]:
    more = len(diff) - _MAX_DIFFERENCES
    lines = [line for pair in diff[:_MAX_DIFFERENCES] for line in pair]
    return [*lines, f"and {more} more"] if more > 0 else lines


def _normalize_conversation(value: Json, key: str, ids: dict[str, int]) -> Json:
    """Return part of a conversation with its call ids numbered by first appearance, and JSON text parsed."""
    if key in _PAYLOADS:
        return _parse_if_json(value)
    if key == "content" and isinstance(value, str):
        value = [{"type": "text", "text": value}]
    if isinstance(value, list):
        return [_normalize_conversation(item, key, ids) for item in value]
    if not isinstance(value, dict):
        return value
    is_call = key in _CALL_HOLDERS or value.get("type") in ("tool_use", "function_call")
    is_result = value.get("role") == "tool" or value.get("type") == "tool_result"
    normalized: dict[str, Json] = {}
    for name, item in sorted(value.items()):
        if isinstance(item, str) and (name in _CALL_IDS or (name == "id" and is_call)):
            normalized[name] = f"call {ids.setdefault(item, len(ids) + 1)}"
        elif is_result and name == "content" and isinstance(item, str):
            normalized[name] = _parse_if_json(item)
        elif item is not None:
            normalized[name] = _normalize_conversation(item, name, ids)
    return normalized


def _parse_if_json(value: Json) -> Json:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            return canonical.parse(value)
    return value


def _leaves(value: Json, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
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
            start = max(len(os.path.commonprefix(list(sides.values()))) - _CONTEXT_CHARACTERS, 0)  # noqa: RUF071
            front = "…" if start else ""
            pairs.append(
                [
                    f"{sign} {path}: {front}{truncate(text[start:], _MAX_SHOWN_CHARACTERS)}"
                    for sign, text in sides.items()
                    if text
                ]
            )
    return pairs
