"""The `@record` decorator, which makes a slotted dataclass that is cheap to define and to create.

A frozen dataclass compiles six methods when it is defined, and sets each field through a call. With 200
classes and a dozen records for each trial, that would take a quarter of a short run and a tenth of a long
one. A record compiles only `__init__`. It must not be changed, but only mypy enforces that.
"""

import dataclasses
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: type[_T]) -> type[_T]:
    """Make a class a record, which is compared and hashed by its fields."""
    return _build_record(cls, kw_only=False)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,), kw_only_default=True)
def keyword_record(cls: type[_T]) -> type[_T]:
    """Make a class a record whose fields are passed by keyword."""
    return _build_record(cls, kw_only=True)


def _build_record(cls: type[_T], *, kw_only: bool) -> type[_T]:
    # `dataclass` spends time writing a docstring for a class that has none, so it is given a stand-in.
    doc = cls.__doc__
    cls.__doc__ = "-"
    result: Any = dataclasses.dataclass(slots=True, eq=False, repr=False, kw_only=kw_only)(cls)
    compared = [field.name for field in dataclasses.fields(result) if field.compare]
    values: Callable[[object], object] = attrgetter(*compared) if compared else type
    result.__eq__ = lambda self, other: type(other) is type(self) and values(self) == values(other)
    result.__hash__ = lambda self: hash(values(self))
    result.__doc__ = doc
    result.__repr__ = _format_record
    return result  # type: ignore[no-any-return]


def _format_record(record: Any) -> str:
    shown = (f"{f.name}={getattr(record, f.name)!r}" for f in dataclasses.fields(record) if f.repr)
    return f"{type(record).__qualname__}({', '.join(shown)})"


def field_names(cls: Any) -> tuple[str, ...]:
    """Return the names of a record's fields."""
    return tuple(cls.__dataclass_fields__)
