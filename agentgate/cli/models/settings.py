"""What the commands that call models without a suite share."""

from pathlib import Path

from agentgate.cli.console import Console
from agentgate.errors import UsageError
from agentgate.records.model_settings import ModelSettings


def model_names(listed: str, fewest: int = 2) -> list[str]:
    names = [name.strip() for name in listed.split(",") if name.strip()]
    if len(names) < fewest or len(set(names)) < len(names):
        hint = "For example: --models openai:gpt-5-mini,anthropic:claude-haiku-4-5"
        raise UsageError(f"name at least {fewest} different models, with commas between them", hint=hint)
    return names


def settings_from(shell: Console, config: Path | None) -> ModelSettings:
    """The judge, embeddings, providers and prices of a config, if one is named."""
    return shell.load_project(config).config if config else ModelSettings()
