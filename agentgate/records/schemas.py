"""The JSON Schemas of users' checks: compiled once, checked for slips, and never fetched."""

import difflib
from functools import lru_cache
from typing import TYPE_CHECKING, NoReturn

from agentgate import canonical
from agentgate.canonical import Json

if TYPE_CHECKING:
    import jsonschema_rs

_HOLD_SCHEMAS = (
    "items",
    "prefixItems",
    "contains",
    "additionalProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
)
_NAME_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_CONSTRAIN = (
    "type",
    "required",
    "enum",
    "const",
    "pattern",
    "format",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "dependentRequired",
)
_LOOK_ALIKES = (
    "minContains",
    "maxContains",
    "additionalItems",
    "unevaluatedProperties",
    "dependencies",
    "$ref",
    "description",
)


def _refuse_misspelt_keywords(schema: Json) -> None:
    """The standard ignores a keyword that it does not know, so `requried` would require nothing."""
    for part in schema if isinstance(schema, list) else [schema]:
        for key, value in part.items() if isinstance(part, dict) else ():
            known = (*_HOLD_SCHEMAS, *_NAME_SCHEMAS, *_CONSTRAIN)
            if key in _HOLD_SCHEMAS:
                _refuse_misspelt_keywords(value)
            elif key in _NAME_SCHEMAS and isinstance(value, dict):
                _refuse_misspelt_keywords(list(value.values()))
            elif key not in (*known, *_LOOK_ALIKES) and (
                close := difflib.get_close_matches(key, known, 1, 0.8)
            ):
                raise ValueError(f"the schema has the unknown keyword `{key}`; did you mean `{close[0]}`?")


def _never_fetch(address: str) -> NoReturn:
    raise ValueError(f"`{address}` is not fetched; copy it into the schema's `$defs`")


@lru_cache(maxsize=256)
def schema_validator(schema: str) -> "jsonschema_rs.Validator":
    """For a JSON Schema given as JSON text."""
    import jsonschema_rs

    _refuse_misspelt_keywords(canonical.parse(schema))
    try:
        return jsonschema_rs.validator_for(
            canonical.parse(schema), validate_formats=True, retriever=_never_fetch
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"not a usable JSON Schema: {str(error).splitlines()[0]}") from None
