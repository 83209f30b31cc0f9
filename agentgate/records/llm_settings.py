"""How a language model is named, reached, sampled and priced."""

from dataclasses import field
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from agentgate import limits
from agentgate.records.spec import Count, JsonValue, Name, NonNegative, Proportion, as_list, doc, spec


def _model_name(name: str) -> str:
    provider, _, model = name.partition(":")
    if not provider or not model:
        raise ValueError("expected provider:model, such as anthropic:claude-haiku-4-5")
    return name


ModelName = Annotated[str, AfterValidator(_model_name)]
ModelNames = Annotated[
    tuple[ModelName, ...], BeforeValidator(as_list, json_schema_input_type=list[str] | str)
]


@spec
class ProviderSettings:
    """An OpenAI-compatible server, or changes to a built-in provider of the same name."""

    base_url: Annotated[Name | None, doc("The address before /chat/completions.")] = None
    key_env: Annotated[
        Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None,
        doc("The name of the variable that holds the key."),
    ] = None
    max_concurrency: Annotated[
        Annotated[Count, Field(ge=1, le=limits.MAX_CONCURRENCY)] | None,
        doc("The most calls in flight at once."),
    ] = None


@spec
class Price:
    """US dollars for a million tokens."""

    input: NonNegative
    output: NonNegative
    cached_input: Annotated[NonNegative | None, doc("The same as input unless set.")] = None


@spec
class Sampling:
    """Only what is set here is sent."""

    temperature: NonNegative | None = None
    top_p: Proportion | None = None
    max_tokens: Annotated[Count, Field(ge=1)] | None = None
    seed: Count | None = None
    reasoning_effort: Name | None = None
    extra: Annotated[dict[str, JsonValue], doc("Merged into the request, in the provider's own terms.")] = (
        field(default_factory=dict)
    )
