"""The building blocks of everything that users write in their files.

Specs are slotted dataclasses that pydantic validates at the file's edge: a suite may hold
100,000 of them, and a `BaseModel` takes several times the memory.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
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
    """Make a frozen record whose unknown keys are errors."""
    cls.__pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)  # type: ignore[attr-defined]
    return keyword_record(cls)


class YamlScalar(str):
    """A bare YAML scalar such as `1.10`: this text where text is wanted, else its `value`."""

    value: Json


def to_plain_json(value: Json) -> Json:
    """An ordinary JSON value, free of what the file readers attach."""
    if isinstance(value, YamlScalar):
        return value.value
    if isinstance(value, dict):
        return {key: to_plain_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_plain_json(item) for item in value]
    return value


def _as_typed(value: Json) -> Json:
    return str(value) if isinstance(value, str) else to_plain_json(value)


def _scalar_text(value: Json) -> Json:
    return canonical.to_json(value) if isinstance(value, int | float) else value


def _not_boolean(value: Json) -> Json:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def as_list(value: Json) -> Json:
    return value if isinstance(value, list | tuple) else [value]


def _as_set(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(names)))


_SCALAR = BeforeValidator(_scalar_text, json_schema_input_type=str | float | bool)
_NUMERIC = BeforeValidator(_not_boolean)

Text = Annotated[str, _SCALAR]
Name = Annotated[str, Field(min_length=1), _SCALAR]
Names = Annotated[
    tuple[Name, ...],
    BeforeValidator(as_list, json_schema_input_type=list[str] | str),
    AfterValidator(_as_set),
]
"""One name or several, in no particular order."""
NonEmptyNames = Annotated[Names, Field(min_length=1)]
JsonValue = Annotated[Any, AfterValidator(to_plain_json)]
LiteralValue = Annotated[Any, AfterValidator(_as_typed)]
"""Any JSON value; a lone scalar keeps the spelling that was typed."""
Proportion = Annotated[float, Field(ge=0, le=1), _NUMERIC]
Positive = Annotated[float, Field(gt=0), _NUMERIC]
NonNegative = Annotated[float, Field(ge=0), _NUMERIC]
Count = Annotated[int, Field(ge=0), _NUMERIC]


def doc(description: str) -> Any:
    """What an editor shows for a key."""
    return Field(description=description)


def kind_by_key(kinds: Mapping[str, type]) -> Callable[[Mapping[str, Json]], str | None]:
    """For specs in which the presence of a key, such as `contains`, says which one is meant."""

    def kind_of(keys: Mapping[str, Json]) -> str | None:
        for key in keys:
            if key in kinds:
                return key
        return None

    return kind_of


def tagged_union(kinds: Mapping[str, type], kind_of: Callable[[Mapping[str, Json]], Json], what: str) -> Any:
    """A union in which the keys of a mapping say which spec it is, so errors speak of that one alone."""

    return Annotated[Any, _OneOf(kinds, kind_of, what)]


class _OneOf:
    """Builds a spec's validator when a file first uses it. Building all would be a tenth of a short run."""

    def __init__(
        self, kinds: Mapping[str, type], kind_of: Callable[[Mapping[str, Json]], Json], what: str
    ) -> None:
        self._kinds, self._kind_of, self._what = kinds, kind_of, what
        self._describing: list[Json] | None = None

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self._validate)

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Json:
        # A rubric holds checks, so this is called again from within. That call shares the unfinished list.
        if (members := self._describing) is None:
            members = self._describing = []
            for cls in dict.fromkeys(self._kinds.values()):
                members.append(handler(_by_tag(cls).core_schema)["additionalProperties"])
            self._describing = None
        return {"oneOf": members}

    def _validate(self, value: Json) -> Any:
        kind = self._kind_of(value) if isinstance(value, dict) else None
        if not isinstance(kind, str) or kind not in self._kinds:
            raise PydanticCustomError("unknown_kind", f"{self._what}: {' '.join(self._kinds)}")
        cls = self._kinds[kind]
        # The tag becomes a step of any error's path, and says whose keys were expected.
        tag = f"<{cls.__name__}>"
        return _by_tag(cls).validator.validate_python({tag: value})[tag]


@cache
def _by_tag(cls: type) -> TypeAdapter[Any]:
    return TypeAdapter(dict[str, cls])  # type: ignore[valid-type]


def dump_spec(value: Any) -> Json:
    """A spec as JSON without its defaults, so that its digest survives the arrival of new options."""
    if isinstance(value, tuple):
        return [dump_spec(item) for item in value]
    if isinstance(value, dict):
        return {key: dump_spec(item) for key, item in value.items()}
    if not hasattr(value, "__dataclass_fields__"):
        return value
    cls: type = type(value)
    return {
        name: dump_spec(item) for name, default in _defaults(cls) if (item := getattr(value, name)) != default
    }


@cache
def _defaults(cls: type) -> list[tuple[str, object]]:
    return [
        (
            field.name,
            field.default if field.default_factory is dataclasses.MISSING else field.default_factory(),
        )
        for field in dataclasses.fields(cls)
        if field.compare
    ]
