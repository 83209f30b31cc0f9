"""`agentgate pipeline onboard`, which takes a prompt to its first baseline, and `pipeline improve`."""

import sys
from typing import Any

import click

from agentgate.cli import flags
from agentgate.cli.console import Console, open_console
from agentgate.optimize.improvement import Improvement, ImprovementOptions, SavedImprovement
from agentgate.optimize.improver import ImprovementResult
from agentgate.optimize.onboard.inputs import OnboardingOptions
from agentgate.optimize.onboard.steps import Onboarding
from agentgate.optimize.reports import format_plan, format_result, format_round, serialize_plan
from agentgate.signals import run_interruptibly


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
@flags.writer_max_tokens
@click.option("--count", type=click.IntRange(1, 500), default=30, show_default=True, help="Cases to draft.")
@click.option("--tag", default="baseline", show_default=True, help="The baseline's name in the history.")
@click.option(
    "--target-score", type=flags.PROPORTION, default=0.85, show_default=True, help="Warn below this score."
)
@click.option("--again", is_flag=True, help="Draft new cases in place of an earlier onboarding's.")
@click.option("--dry-run", is_flag=True, help="Show the plan, and call and write nothing.")
@flags.concurrency
@flags.as_json
def onboard(*, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Draft cases for a prompt, validate and run them, and tag the baseline. Run it again to resume."""
    with open_console(as_json=as_json) as console:
        onboarding = Onboarding(OnboardingOptions(**given), console.context, on_step=console.echo)
        result = onboarding.plan() if dry_run else run_interruptibly(onboarding.run())
        if as_json:
            console.print_json(result.data)
        elif result.decision:
            console.echo("")
            console.print_report(result.decision)
        sys.exit(result.exit_code)


@pipeline.command()
@flags.config
@flags.prompt
@flags.model
@click.option(
    "--optimizer", metavar="PROVIDER:MODEL", help="Proposes the edits. [default: the judge, else the agent's]"
)
@flags.writer_max_tokens
@click.option(
    "--target-score", type=flags.PROPORTION, default=0.95, show_default=True, help="Stop at this score."
)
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
def improve(*, dry_run: bool, as_json: bool, **given: Any) -> None:
    """Edit the prompt, and keep the edit only if held-out cases show that it is better."""
    with open_console(as_json=as_json) as console:
        improvement = Improvement(ImprovementOptions(**given), console.context)
        console.echo(format_plan(improvement.plan, improvement.prompt))
        for warning in improvement.plan.list_warnings():
            console.warn(warning)
        if dry_run:
            if as_json:
                console.print_json(serialize_plan(improvement.plan, improvement.prompt))
            return
        with improvement.open_improver(lambda finished: console.echo(format_round(finished))) as improver:
            result = run_interruptibly(improver.run())
        saved = improvement.save(result)
        if as_json:
            console.print_json(saved.report)
        _print_improvement(console, improvement, result, saved)
        sys.exit(result.exit_code)


def _print_improvement(
    console: Console, improvement: Improvement, result: ImprovementResult, saved: SavedImprovement
) -> None:
    lines = [""]
    if saved.diff:
        lines += [saved.diff, ""]
    lines += format_result(result, improvement.plan, improvement.budget)
    console.echo("\n".join(lines))
    if saved.prompt_written:
        console.echo(
            f"The original is kept as {saved.original_copy}. Measure anew with `agentgate baseline`."
        )
    elif saved.edited_copy:
        console.echo(f"{improvement.prompt.name} was not written. The edited prompt is {saved.edited_copy}.")
    if result.error:
        console.echo(f"error: {result.error}", err=True)
    else:
        headline = f"{result.outcome.replace('_', ' ').upper()}: {result.reason}"
        console.echo(headline, colour="yellow" if result.exit_code else "green")
