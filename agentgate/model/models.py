"""How a language model is named."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from agentgate.model.spec import listed


def _model_name(name: str) -> str:
    provider, _, model = name.partition(":")
    if not provider or not model:
        raise ValueError("expected provider:model, such as anthropic:claude-haiku-4-5")
    return name


ModelName = Annotated[str, AfterValidator(_model_name)]
ModelNames = Annotated[tuple[ModelName, ...], BeforeValidator(listed, json_schema_input_type=list[str] | str)]
