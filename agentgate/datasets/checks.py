"""From a written check to a ready one: validated, with its files read, and named by its content."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import TypeAdapter

from agentgate import canonical, limits
from agentgate.canonical import Json, sha256
from agentgate.errors import Place, UsageError
from agentgate.files.folder import Folder
from agentgate.files.validation import validate
from agentgate.files.yaml import parse_yaml
from agentgate.records.checks import (
    CHECKS,
    Check,
    Golden,
    JsonSchema,
    ProcessCheck,
    PythonCheck,
    Rubric,
    walk_check,
)
from agentgate.records.schemas import schema_validator
from agentgate.records.spec import dump_spec, to_plain_json

_CHECK: TypeAdapter[Check] = TypeAdapter(Check)
_WITH_FILES = (Golden, JsonSchema, PythonCheck, ProcessCheck, Rubric)


def name_of(check: Check) -> str:
    return canonical.digest(dump_spec(check))


class CheckLoader:
    def __init__(self, folder: Folder, *, goldens_may_be_missing: bool = False) -> None:
        self._folder = folder
        self._goldens_may_be_missing = goldens_may_be_missing
        self._texts: dict[str, str] = {}
        self._schemas: dict[str, Json] = {}

    def load(self, raw: Json, place: Place) -> Check:
        check = validate(_CHECK, raw, place, check_kinds=CHECKS)
        if isinstance(check, _WITH_FILES):
            self.read_files(check, place)
        return check

    def read_files(self, check: Check, place: Place) -> None:
        """Complete a check that has just been validated. Nothing else has seen it yet."""
        for part in walk_check(check):
            match part:
                case Golden():
                    object.__setattr__(part, "source", self._golden(part.golden, place))
                case JsonSchema():
                    object.__setattr__(part, "json_schema", self._schema(part.json_schema, place))
                case PythonCheck():
                    object.__setattr__(part, "source", self._code(_module_files(part.python)))
                case ProcessCheck():
                    object.__setattr__(part, "source", self._code(_words(part.process)))

    def _text(self, name: str, place: Place) -> str:
        if name not in self._texts:
            self._texts[name] = self._folder.read_text(name, place).replace("\r\n", "\n")
        return self._texts[name]

    def _golden(self, name: str, place: Place) -> str | None:
        if (self._folder.path / name).exists():
            return self._text(name, place)
        if self._goldens_may_be_missing:
            return None
        hint = "Write it with `agentgate update-golden`. Paths are relative to the config file."
        raise UsageError(f"there is no golden file `{name}`", place=place, hint=hint)

    def _schema(self, schema: Json, place: Place) -> Json:
        if isinstance(schema, str):
            if schema not in self._schemas:
                self._schemas[schema] = to_plain_json(
                    parse_yaml(self._text(schema, place), self._folder.display_name(schema))
                )
            schema = self._schemas[schema]
        if not schema or not isinstance(schema, dict):
            raise UsageError(
                "`json_schema` must be a schema that can fail, or the name of its file", place=place
            )
        try:
            schema_validator(canonical.to_json(schema))
        except ValueError as error:
            raise UsageError(str(error), place=place) from None
        return schema

    def _code(self, candidates: Iterable[str]) -> list[str]:
        """Digests of the project's own files that a checker is made of, so that editing one is seen."""
        return [self._digest(name) for name in candidates if self._is_own_file(name)]

    def _is_own_file(self, name: str) -> bool:
        path = self._folder.path / name
        try:
            # A link or a large file is an interpreter or a binary, which differs from machine to machine.
            ours = not Path(name).is_absolute() and path.is_file() and not path.is_symlink()
            return ours and path.stat().st_size < limits.MB
        except (OSError, ValueError):
            return False

    def _digest(self, name: str) -> str:
        data = (self._folder.path / name).read_bytes().replace(b"\r\n", b"\n")
        return sha256(data)[:16]


def _module_files(function: str) -> Iterator[str]:
    module = function.rpartition(":")[0]
    stem = module.replace(".", "/")
    yield from [module] if module.endswith(".py") else (f"{stem}.py", f"{stem}/__init__.py")


def _words(command: Iterable[str]) -> Iterator[str]:
    for argument in command:
        try:
            yield from dict.fromkeys([argument, *shlex.split(argument)])
        except ValueError:
            yield argument
