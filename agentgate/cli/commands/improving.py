"""From a prompt to a baseline, and to a better prompt."""

from typing import Any

import click

from agentgate.cli import flags

_prompt = click.option(
    "--prompt", type=flags.FILE, help="The file that the agent reads. [default: the `prompt` agent's]"
)
_max_tokens = click.option(
    "--max-tokens",
    type=click.IntRange(1),
    metavar="N",
    help="The most for one answer of the model that writes.",
)


@click.group()
def pipeline() -> None:
    """From a prompt to a baseline, and to a better prompt."""


@pipeline.command()
@flags.config
@click.option(
    "--from-prompt", type=flags.FILE, help="The system prompt. [default: the config's, or prompt.md]"
)
@click.option("--model", metavar="PROVIDER:MODEL", help="The prompt's model, if there is no config yet.")
@click.option(
    "--judge", metavar="PROVIDER:MODEL", help="If the config has none. [default in a new one: --model]"
)
@click.option(
    "--writer", metavar="PROVIDER:MODEL", help="Drafts the cases. [default: the judge, else the agent's]"
)
@_max_tokens
@click.option("--count", type=click.IntRange(1, 500), default=30, show_default=True, help="Cases to draft.")
@click.option("--tag", default="baseline", show_default=True, help="The baseline's name in the history.")
@click.option(
    "--target-score", type=flags.SHARE, default=0.85, show_default=True, help="Warn below this score."
)
@click.option("--again", is_flag=True, help="Draft new cases in place of an earlier onboarding's.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and call and write nothing.")
@flags.concurrency
@flags.as_json
def onboard(**options: Any) -> None:
    """Draft cases for a prompt, validate and run them, and tag the baseline. Run it again to resume."""
    from agentgate.cli.improving import onboard

    onboard.onboard(onboard.Flags(**options))


@pipeline.command()
@flags.config
@_prompt
@flags.model
@click.option(
    "--optimizer", metavar="PROVIDER:MODEL", help="Proposes the edits. [default: the judge, else the agent's]"
)
@_max_tokens
@click.option("--target-score", type=flags.SHARE, default=0.95, show_default=True, help="Stop at this score.")
@click.option("--max-rounds", type=click.IntRange(1, 100), default=5, show_default=True, metavar="N")
@click.option(
    "--budget", type=click.FloatRange(0, min_open=True), metavar="USD", help="For agent, judge and optimiser."
)
@click.option("--max-calls", type=click.IntRange(1), metavar="N", help="The most agent calls in all.")
@click.option(
    "--runs", type=click.IntRange(1, 100), default=3, show_default=True, metavar="N", help="Trials of a case."
)
@click.option("--no-write", is_flag=True, help="Leave the prompt alone, and only save the better one.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and call nothing.")
@flags.filters
@flags.concurrency
@flags.as_json
def improve(**options: Any) -> None:
    """Edit the prompt, and keep the edit only if held-out cases show that it is better."""
    from agentgate.cli.improving import improve

    improve.improve(improve.Flags(**options))


@click.command()
@flags.config
@click.option("--a", type=flags.FILE, help="The prompt to compare with. [default: the present one]")
@click.option("--b", type=flags.FILE, required=True, help="The prompt to judge.")
@_prompt
@flags.model
@flags.reports
@flags.filters
@flags.concurrency
def ab(**options: Any) -> None:
    """Judge prompt B against prompt A, as the gate would judge that change."""
    from agentgate.cli.improving import ab

    ab.ab(**options)


COMMANDS: list[click.Command] = [pipeline, ab]
