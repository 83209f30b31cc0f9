"""The config's settings for LLMs: their names, providers, sampling and prices, and which one is the judge."""

from dataclasses import field
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from agentgate import limits
from agentgate.canonical import Json
from agentgate.records.spec import (
    Count,
    JsonValue,
    Name,
    NonNegative,
    Positive,
    Proportion,
    Text,
    as_list,
    doc,
    spec,
)


def _validate_model_name(name: str) -> str:
    provider, _, model = name.partition(":")
    if not provider or not model:
        raise ValueError("expected provider:model, such as anthropic:claude-haiku-4-5")
    return name


VoteCount = Annotated[int, Field(ge=1, le=25)]
ModelName = Annotated[str, AfterValidator(_validate_model_name)]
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
    headers: Annotated[
        dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")], Text],
        doc("Sent with every request. A value may hold ${VAR}, and is masked."),
    ] = field(default_factory=dict)
    query: Annotated[
        dict[Name, Text], doc("Added to every request's URL. A value may hold ${VAR}, and is masked.")
    ] = field(default_factory=dict)


@spec
class Price:
    """US dollars for a million tokens."""

    input: NonNegative
    output: NonNegative
    cached_input: Annotated[NonNegative | None, doc("The same as input unless set.")] = None


@spec
class Sampling:
    """Sampling parameters. Only those that are set are sent to the provider."""

    temperature: NonNegative | None = None
    top_p: Proportion | None = None
    max_tokens: Annotated[Count, Field(ge=1)] | None = None
    seed: Count | None = None
    reasoning_effort: Name | None = None
    extra: Annotated[dict[str, JsonValue], doc("Merged into the request, in the provider's own terms.")] = (
        field(default_factory=dict)
    )


def _expand_bare_model(settings: Json) -> Json:
    if isinstance(settings, dict):
        return settings
    return {"model": settings}


@spec
class JudgeSettings:
    """The judge, or panel of judges, for checks that name none of their own."""

    model: Annotated[ModelNames, doc("provider:model, or several for a panel.")] = ()
    votes: Annotated[VoteCount, doc("How often each model is asked.")] = 1
    sampling: Sampling = field(default_factory=Sampling)
    timeout: Positive = 60


@spec
class SimulatorSettings:
    """The model that plays simulated users."""

    model: Annotated[ModelName | None, doc("provider:model; else the first `judge`.")] = None
    sampling: Sampling = field(default_factory=Sampling)
    timeout: Positive = 60


@spec
class ModelSettings:
    """The config's top-level keys for LLMs. Commands that run no suite read only these."""

    judge: Annotated[
        JudgeSettings,
        BeforeValidator(
            _expand_bare_model,
            json_schema_input_type=JudgeSettings | list[str] | str,
        ),
        doc("provider:model for judged checks, or several for a panel."),
    ] = field(default_factory=JudgeSettings)
    simulator: Annotated[
        SimulatorSettings,
        BeforeValidator(_expand_bare_model, json_schema_input_type=SimulatorSettings | str),
        doc("provider:model that plays simulated users; else the first `judge`."),
    ] = field(default_factory=SimulatorSettings)
    embeddings: Annotated[ModelName | None, doc("provider:model for `similar` and consensus.")] = None
    providers: Annotated[
        dict[str, ProviderSettings], doc("OpenAI-compatible servers, by a name of yours.")
    ] = field(default_factory=dict)
    prices: Annotated[dict[ModelName, Price], doc("Dollars for a million tokens, by provider:model.")] = (
        field(default_factory=dict)
    )

    @property
    def simulator_model(self) -> str | None:
        return self.simulator.model or next(iter(self.judge.model), None)
