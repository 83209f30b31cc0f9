"""Building blocks for the settings that users write: the `@spec` decorator, field types and unions.

A spec is a slotted dataclass that pydantic validates once, when its file is read. It is not a
`BaseModel` because a suite may hold 100,000 of them, and a `BaseModel` takes several times the memory.
"""

import dataclasses
import importlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache
from types import MappingProxyType
from typing import Annotated, Any, TypeVar, dataclass_transform

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    TypeAdapter,
)
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.record import keyword_record

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, kw_only_default=True)
def spec(cls: type[_T]) -> type[_T]:
    """Make a class a keyword-only record that pydantic can validate. Unknown keys are errors."""
    cls.__pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)  # type: ignore[attr-defined]
    return keyword_record(cls)


def doc(description: str) -> Any:
    """Give a field the description that editors show, by way of the JSON Schema."""
    return Field(description=description)


class YamlScalar(str):
    """An unquoted YAML scalar such as `1.10`. It is this text where text is wanted, and `value` elsewhere."""

    value: Json


def to_plain_json(value: Json) -> Json:
    """Return an ordinary JSON value, without the types in which the file readers carry extra details."""
    if isinstance(value, YamlScalar):
        return value.value
    if isinstance(value, dict):
        return {key: to_plain_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_plain_json(item) for item in value]
    return value


def as_list(value: Json) -> Json:
    """Wrap a single value in a list, for settings that take one value or several."""
    if isinstance(value, list | tuple):
        return value
    return [value]


def _keep_scalar_spelling(value: Json) -> Json:
    if isinstance(value, str):
        return str(value)
    return to_plain_json(value)


def _scalar_to_text(value: Json) -> Json:
    if isinstance(value, int | float):
        return canonical.to_json(value)
    return value


def _reject_boolean(value: Json) -> Json:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _sort_unique(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


def _wrap_in_shell(command: object) -> object:
    if isinstance(command, str) and command.strip():
        return ["/bin/sh", "-c", command]
    return command


def _validate_function_name(name: str) -> str:
    if not re.fullmatch(r".+:[\w.]+", name):
        raise ValueError("expected module:function, such as my_app.agent:answer")
    return name


_SCALAR_AS_TEXT = BeforeValidator(_scalar_to_text, json_schema_input_type=str | float | bool)
_NOT_BOOLEAN = BeforeValidator(_reject_boolean)

Text = Annotated[str, _SCALAR_AS_TEXT]
"""Any text. A number or a boolean is read as text too."""
Name = Annotated[str, Field(min_length=1), _SCALAR_AS_TEXT]
"""Text that is not empty."""
Names = Annotated[
    tuple[Name, ...],
    BeforeValidator(as_list, json_schema_input_type=list[str] | str),
    AfterValidator(_sort_unique),
]
"""One name or several, whose order does not matter."""
NonEmptyNames = Annotated[Names, Field(min_length=1)]
JsonValue = Annotated[Any, AfterValidator(to_plain_json)]
"""Any JSON value."""
LiteralValue = Annotated[Any, AfterValidator(_keep_scalar_spelling)]
"""Any JSON value, except that a lone scalar keeps its spelling: `1.10` stays the text "1.10"."""
Proportion = Annotated[float, Field(ge=0, le=1), _NOT_BOOLEAN]
Positive = Annotated[float, Field(gt=0), _NOT_BOOLEAN]
NonNegative = Annotated[float, Field(ge=0), _NOT_BOOLEAN]
Count = Annotated[int, Field(ge=0), _NOT_BOOLEAN]
Command = Annotated[
    tuple[Text, ...],
    Field(min_length=1),
    BeforeValidator(_wrap_in_shell, json_schema_input_type=str | list[str]),
]
"""A line for the shell, or a program and its arguments."""
FunctionName = Annotated[str, AfterValidator(_validate_function_name)]
"""A Python function, as `module:function` or `file.py:function`."""


class TypeRegistry(Mapping[str, type[_T]]):
    """Maps config keys to classes, and imports a class only when it is looked up.

    `paths` gives the location of each class as `module:Class`.
    """

    def __init__(self, paths: Mapping[str, str]) -> None:
        self.paths = paths

    def __getitem__(self, key: str) -> type[_T]:
        module, _, name = self.paths[key].partition(":")
        cls: type[_T] = getattr(importlib.import_module(module), name)
        return cls

    def __contains__(self, key: object) -> bool:
        return key in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)


KindSelector = Callable[[Mapping[str, Json]], Json]
"""Reads from a mapping in a user's file which member of a union it is meant to be."""


def kind_by_key(kinds: Iterable[str]) -> KindSelector:
    """Return a selector for unions in which the presence of a key, such as `contains`, names the member."""
    known = frozenset(kinds)

    def select(mapping: Mapping[str, Json]) -> str | None:
        for key in mapping:
            if key in known:
                return key
        return None

    return select


def tagged_union(
    kinds: Mapping[str, type], select: KindSelector, what: str, *, by_type: bool | None = None
) -> Any:
    """Return a field type that validates a mapping as the one spec in `kinds` that `select` chooses.

    Errors then concern that spec alone. If none is chosen, the error has the type `unknown_kind`, and its
    context holds `what` (the union's name for a reader), `kinds`, and `by_type` (whether every member
    is chosen by a `type` key).
    """
    return Annotated[
        Any, _TaggedUnion(kinds, select, what, what == "agent type" if by_type is None else by_type)
    ]


class _TaggedUnion:
    """Builds a member's validator when a file first uses it. Building all would be a tenth of a short run."""

    def __init__(self, kinds: Mapping[str, type], select: KindSelector, what: str, by_type: bool) -> None:
        self._kinds = kinds
        self._select = select
        self._what = what
        self._by_type = by_type
        self._classes: dict[str, type] = {}

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self._validate)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        # A rubric holds checks, so this is called again from within. That call shares the unfinished list.
        unfinished = _unfinished_schemas.get()
        if self in unfinished:
            return {"oneOf": unfinished[self]}
        members: list[Json] = []
        token = _unfinished_schemas.set({**unfinished, self: members})
        try:
            for cls in dict.fromkeys(self._kinds.values()):
                members.append(handler(_tagged_adapter(cls).core_schema)["additionalProperties"])
        finally:
            _unfinished_schemas.reset(token)
        return {"oneOf": members}

    def _validate(self, value: Json) -> Any:
        kind = self._select(value) if isinstance(value, dict) else None
        if not isinstance(kind, str):
            raise self._unknown_kind()
        cls = self._classes.get(kind)
        if cls is None:
            if kind not in self._kinds:
                raise self._unknown_kind()
            cls = self._classes[kind] = self._kinds[kind]
        # The tag becomes a step of any error's path, where it says which spec's keys were expected.
        tag = f"<{cls.__name__}>"
        return _tagged_adapter(cls).validator.validate_python({tag: value})[tag]

    def _unknown_kind(self) -> PydanticCustomError:
        context = {"what": self._what, "kinds": list(self._kinds), "by_type": self._by_type}
        return PydanticCustomError("unknown_kind", f"{self._what}: {' '.join(self._kinds)}", context)


# The unions whose JSON Schema is being written. It is a context variable so that threads do not share it.
_unfinished_schemas: ContextVar[Mapping[_TaggedUnion, list[Json]]] = ContextVar(
    "unfinished_schemas", default=MappingProxyType({})
)


@cache
def _tagged_adapter(cls: type) -> TypeAdapter[Any]:
    return TypeAdapter(dict[str, cls])  # type: ignore[valid-type]


def dump_spec(value: Any) -> Json:
    """Return a spec as JSON, for computing its digest.

    Fields at their default are left out, so that a digest stays the same when a new option is added.
    So are fields declared with `compare=False`.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, tuple):
        return [dump_spec(item) for item in value]
    if isinstance(value, dict):
        return {key: dump_spec(item) for key, item in value.items()}
    if not hasattr(value, "__dataclass_fields__"):
        return value
    cls: type = type(value)
    dumped = {}
    for name, default in _field_defaults(cls):
        item = getattr(value, name)
        if item != default:
            dumped[name] = dump_spec(item)
    return dumped


@cache
def _field_defaults(cls: type) -> list[tuple[str, object]]:
    defaults: list[tuple[str, object]] = []
    for field in dataclasses.fields(cls):
        if not field.compare:
            continue
        if field.default_factory is dataclasses.MISSING:
            defaults.append((field.name, field.default))
        else:
            defaults.append((field.name, field.default_factory()))
    return defaults
