"""The config keys that choose the LLMs for judges and embeddings, and say how to reach and price them."""

import dataclasses
from typing import Annotated

from pydantic import BeforeValidator

from agentgate.records.checks import Votes
from agentgate.records.llm_settings import ModelName, ModelNames, Price, ProviderSettings, Sampling
from agentgate.records.spec import Positive, doc, spec


@spec
class JudgeSettings:
    model: Annotated[ModelNames, doc("provider:model, or several for a panel.")] = ()
    votes: Annotated[Votes, doc("How often each model is asked.")] = 1
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    timeout: Positive = 60


@spec
class ModelSettings:
    """The part of the config that commands without a suite use too."""

    judge: Annotated[
        JudgeSettings,
        BeforeValidator(
            lambda judge: judge if isinstance(judge, dict) else {"model": judge},
            json_schema_input_type=JudgeSettings | list[str] | str,
        ),
        doc("provider:model for judged checks, or several for a panel."),
    ] = dataclasses.field(default_factory=JudgeSettings)
    embeddings: Annotated[ModelName | None, doc("provider:model for `similar` and consensus.")] = None
    providers: Annotated[
        dict[str, ProviderSettings], doc("OpenAI-compatible servers, by a name of yours.")
    ] = dataclasses.field(default_factory=dict)
    prices: Annotated[dict[ModelName, Price], doc("Dollars for a million tokens, by provider:model.")] = (
        dataclasses.field(default_factory=dict)
    )
