"""From a prompt to a baseline, and to a better prompt."""

from typing import Any

import click

from agentgate.cli.commands import flags

_prompt = click.option(
    "--prompt", type=flags.FILE, help="The file that the agent reads. [default: the `prompt` agent's]"
)
_model = click.option("--model", metavar="PROVIDER:MODEL", help="The model of every `prompt` agent.")


@click.group()
def pipeline() -> None:
    """From a prompt to a baseline, and to a better prompt."""


@pipeline.command()
@flags.config
@_prompt
@_model
@click.option(
    "--optimizer", metavar="PROVIDER:MODEL", help="Proposes the edits. [default: the judge, else the agent's]"
)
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
@flags.concurrency
@flags.as_json
def improve(**options: Any) -> None:
    """Edit the prompt, and keep the edit only if held-out cases show that it is better."""
    from agentgate.cli import improve

    improve.improve(**options)


@click.command()
@flags.config
@click.option("--a", type=flags.FILE, help="The prompt to compare with. [default: the present one]")
@click.option("--b", type=flags.FILE, required=True, help="The prompt to judge.")
@_prompt
@_model
@flags.reports
@flags.filters
@flags.concurrency
def ab(**options: Any) -> None:
    """Judge prompt B against prompt A, as the gate would judge that change."""
    from agentgate.cli import ab

    ab.ab(**options)


COMMANDS: list[click.Command] = [pipeline, ab]
