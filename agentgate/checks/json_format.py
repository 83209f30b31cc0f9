"""The `is_json` and `json_schema` checks, and the compiling of users' JSON Schemas."""

import difflib
import json
import re
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

from agentgate import canonical
from agentgate.canonical import Json
from agentgate.checks.base import CheckFiles, ValueCheck
from agentgate.checks.context import ABSENT, CheckResult, try_parse_json
from agentgate.errors import Place, UsageError
from agentgate.records.failure import Failure, Problem
from agentgate.records.spec import JsonValue, doc, spec

if TYPE_CHECKING:
    import jsonschema_rs

# A schema with one of these says what the output holds, or provides for an error.
_NAMES_CONTENT = re.compile(r'(?i)"(?:required|const|enum|pattern|\w*error\w*|status|success|ok)":')
# The value of these keywords is a schema, or a list of schemas.
_SUBSCHEMA_KEYWORDS = (
    "items", "prefixItems", "contains", "additionalProperties", "propertyNames",
    "allOf", "anyOf", "oneOf", "not", "if", "then", "else",
)  # fmt: skip
# The value of these keywords maps names to schemas.
_SCHEMA_MAP_KEYWORDS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_CONSTRAINT_KEYWORDS = (
    "type", "required", "enum", "const", "pattern", "format",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf",
    "minLength", "maxLength", "minItems", "maxItems", "uniqueItems",
    "minProperties", "maxProperties", "dependentRequired",
)  # fmt: skip
_KNOWN_KEYWORDS = (*_SUBSCHEMA_KEYWORDS, *_SCHEMA_MAP_KEYWORDS, *_CONSTRAINT_KEYWORDS)
# These are valid, although they look like misspellings of the keywords above.
_LOOK_ALIKE_KEYWORDS = (
    "minContains", "maxContains", "additionalItems", "unevaluatedProperties",
    "dependencies", "$ref", "description",
)  # fmt: skip


@spec
class IsJson(ValueCheck):
    """The output must be valid JSON."""

    key = "is_json"
    is_json: Annotated[Literal[True], doc("The output must be valid JSON.")]

    @property
    def constrains_only_form(self) -> bool:
        return self.field == "output"

    @property
    def reads_structure(self) -> bool:
        return True

    def grade_value(self, actual: Json) -> CheckResult:
        if isinstance(actual, str) and not _is_strict_json(actual):
            return CheckResult.failed(Failure(Problem.NOT_JSON, self.field, actual=actual), False)
        return CheckResult.passed(True)


@spec
class JsonSchema(ValueCheck):
    """The output must fit a JSON Schema."""

    key = "json_schema"
    json_schema: Annotated[JsonValue, doc("A JSON Schema, or the name of a file that holds one.")]

    @property
    def constrains_only_form(self) -> bool:
        return self.field == "output" and not _NAMES_CONTENT.search(canonical.to_json(self.json_schema))

    @property
    def reads_structure(self) -> bool:
        return True

    def read_files(self, files: CheckFiles, place: Place) -> None:
        schema = self.json_schema
        if isinstance(schema, str):
            schema = files.read_yaml(schema, place)
        if not schema or not isinstance(schema, dict):
            raise UsageError(
                "`json_schema` must be a schema that can fail, or the name of its file", place=place
            )
        try:
            compile_schema(canonical.to_json(schema))
        except ValueError as error:
            raise UsageError(str(error), place=place) from None
        self.set_loaded("json_schema", schema)

    def grade_value(self, actual: Json) -> CheckResult:
        document = actual
        if isinstance(actual, str) and self.field == "output":
            document = try_parse_json(actual)
            if document is ABSENT or not _is_strict_json(actual):
                return CheckResult.failed(Failure(Problem.NOT_JSON, self.field, actual=actual), False)
        error = next(compile_schema(canonical.to_json(self.json_schema)).iter_errors(document), None)
        if error is None:
            return CheckResult.passed(True)
        path = self.field + "".join(map(_format_path_step, error.instance_path))
        return CheckResult.failed(Failure(Problem.BREAKS_SCHEMA, path, actual=error.message), error.message)


@lru_cache(maxsize=256)
def compile_schema(schema: str) -> "jsonschema_rs.Validator":
    """Compile a schema given as JSON text, without fetching any reference. Raises `ValueError`."""
    import jsonschema_rs

    _reject_misspelt_keywords(canonical.parse(schema))
    try:
        return jsonschema_rs.validator_for(
            canonical.parse(schema), validate_formats=True, retriever=_refuse_to_fetch
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"not a usable JSON Schema: {str(error).splitlines()[0]}") from None


def _reject_misspelt_keywords(schema: Json) -> None:
    """The standard ignores unknown keywords, so a schema with `requried` would silently require nothing."""
    parts = schema if isinstance(schema, list) else [schema]
    for part in parts:
        if not isinstance(part, dict):
            continue
        for key, value in part.items():
            if key in _SUBSCHEMA_KEYWORDS:
                _reject_misspelt_keywords(value)
            elif key in _SCHEMA_MAP_KEYWORDS and isinstance(value, dict):
                _reject_misspelt_keywords(list(value.values()))
            elif key not in _KNOWN_KEYWORDS and key not in _LOOK_ALIKE_KEYWORDS:
                close = difflib.get_close_matches(key, _KNOWN_KEYWORDS, 1, 0.8)
                if close:
                    raise ValueError(
                        f"the schema has the unknown keyword `{key}`; did you mean `{close[0]}`?"
                    )


def _refuse_to_fetch(address: str) -> NoReturn:
    raise ValueError(f"`{address}` is not fetched; copy it into the schema's `$defs`")


def _format_path_step(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}"


def _is_strict_json(text: str) -> bool:
    """Python's parser also accepts NaN and Infinity, which are not JSON."""
    try:
        canonical.clean(json.loads(text, parse_constant=_reject_constant))
    except (ValueError, RecursionError):
        return False
    return True


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(constant)
