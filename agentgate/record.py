"""Immutable records that are cheap to define and to make.

A frozen dataclass compiles six methods when it is defined, and sets each field through a call. With 200
classes and a dozen records a trial, that would be a quarter of a short run and a tenth of a long one.
These compile `__init__` alone, and mypy is what refuses an assignment to a field.
"""

import dataclasses
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: type[_T]) -> type[_T]:
    return _record(cls, kw_only=False)


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,), kw_only_default=True)
def keyword_record(cls: type[_T]) -> type[_T]:
    return _record(cls, kw_only=True)


def _record(cls: type[_T], *, kw_only: bool) -> type[_T]:
    # Without a docstring, `dataclass` spends time on writing one.
    doc, cls.__doc__ = cls.__doc__, "-"
    made: Any = dataclasses.dataclass(slots=True, eq=False, repr=False, kw_only=kw_only)(cls)
    compared = [field.name for field in dataclasses.fields(made) if field.compare]
    values: Callable[[object], object] = attrgetter(*compared) if compared else type
    made.__eq__ = lambda self, other: type(other) is type(self) and values(self) == values(other)
    made.__hash__ = lambda self: hash(values(self))
    made.__doc__ = doc
    made.__repr__ = _spelled_out
    return made  # type: ignore[no-any-return]


def _spelled_out(record: Any) -> str:
    shown = (f"{f.name}={getattr(record, f.name)!r}" for f in dataclasses.fields(record) if f.repr)
    return f"{type(record).__qualname__}({', '.join(shown)})"


def field_names(cls: Any) -> tuple[str, ...]:
    """The names of a record's fields."""
    return tuple(cls.__dataclass_fields__)
