"""`agentgate consensus`: asks several models one question, and shows how far their replies agree."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from agentgate.agents.consensus import ConsensusSettings
from agentgate.api.consensus import ask_consensus
from agentgate.canonical import Json
from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.cli.questions import ask, can_ask
from agentgate.errors import UsageError
from agentgate.numerals import meets_threshold
from agentgate.phrase import format_amount, pluralize
from agentgate.records.verdict import Verdict
from agentgate.signals import run_interruptibly


@click.command()
@click.option("--input", "text", metavar="TEXT", help="What to ask. On a terminal, it is asked for.")
@click.option(
    "--models", metavar="A,B", help="Two or more of provider:model. On a terminal, they are asked for."
)
@click.option(
    "--threshold", type=flags.PROPORTION, default=0.8, show_default=True, help="The agreement that passes."
)
@click.option(
    "--embeddings", metavar="PROVIDER:MODEL", help="Compare replies by meaning, not by shared words."
)
@flags.settings_config
@flags.as_json
def consensus(
    *,
    text: str | None,
    models: str | None,
    threshold: float,
    embeddings: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Ask several models one thing, and see how far they agree."""
    with open_console(as_json=as_json) as console:
        text = text or _ask_for_flag("--input", "What should the models be asked?")
        models = models or _ask_for_flag("--models", "Which models (provider:model, with commas)?")
        model_names = tuple(flags.parse_model_names(models))
        settings = console.load_model_settings(config)
        settings = replace(settings, embeddings=embeddings or settings.embeddings)
        agent = ConsensusSettings(type="consensus", models=model_names, threshold=threshold)
        result, cost = run_interruptibly(
            ask_consensus(agent, text, settings, console.environment, console.redact)
        )
        verdict = _decide(result, threshold)
        if as_json:
            console.print_json(
                {"version": 1, "verdict": verdict, "threshold": threshold, "cost_usd": cost, **result}
            )
        console.echo("\n".join([*_format_replies(result), "", *_format_summary(result, threshold, cost)]))
        sys.exit(verdict.exit_code)


def _ask_for_flag(flag: str, question: str) -> str:
    if not can_ask():
        raise UsageError(f"`{flag}` is missing, and there is no terminal to ask on")
    return ask(question, prompt_suffix=" ")


def _decide(result: Json, threshold: float) -> Verdict:
    if result["degraded"]:
        return Verdict.ERROR
    if meets_threshold(result["agreement"], threshold):
        return Verdict.PASS
    return Verdict.FAIL


def _format_replies(result: Json) -> Iterator[str]:
    for model, reply in result["replies"].items():
        if model in result["dissenters"]:
            yield f"{model} (dissents)"
        elif reply == result["winner"]:
            yield f"{model} (wins)"
        else:
            yield model
        yield from (f"  │ {line}" for line in reply.splitlines())
    for model, error in result["errors"].items():
        yield f"{model} failed: {error}"


def _format_summary(result: Json, threshold: float, cost: float | None) -> Iterator[str]:
    if result["agreement"] is not None:
        yield _format_agreement(result, threshold)
    if cost is None:
        yield "Cost: unknown."
    else:
        yield f"Cost: {format_amount('usd', cost)}."
    if result["degraded"]:
        yield f"Degraded: {pluralize(len(result['errors']), 'model')} did not answer."


def _format_agreement(result: Json, threshold: float) -> str:
    method = "shared words"
    if result["similarity"] != "words":
        method = f"embeddings of {result['similarity']}"
    comparison = "meets" if meets_threshold(result["agreement"], threshold) else "is under"
    line = f"Agreement {result['agreement']:.2f} (by {method}) {comparison} the threshold of {threshold:g}."
    if not result["winner"]:
        line += " It is a tie: no reply wins."
    return line
