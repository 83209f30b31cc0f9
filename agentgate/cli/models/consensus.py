"""`consensus`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from agentgate.agents.consensus import ConsensusSettings
from agentgate.api.legacy import ask_for_consensus
from agentgate.canonical import Json
from agentgate.cli.console import open_console
from agentgate.cli.models.settings import model_names, settings_from
from agentgate.cli.questions import ask, can_ask
from agentgate.errors import UsageError
from agentgate.numerals import meets_threshold
from agentgate.phrase import format_amount, pluralize
from agentgate.records.verdict import Verdict


def consensus(
    *,
    text: str | None,
    models: str | None,
    threshold: float,
    embeddings: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    with open_console(as_json=as_json) as shell:
        text = text or _asked("--input", "What should the models be asked?")
        names = model_names(models or _asked("--models", "Which models (provider:model, with commas)?"))
        settings = settings_from(shell, config)
        settings = replace(settings, embeddings=embeddings or settings.embeddings)
        agent = ConsensusSettings(type="consensus", models=tuple(names), threshold=threshold)
        result, cost = ask_for_consensus(agent, text, settings, shell.environment, shell.redact)
        if result["degraded"]:
            verdict = Verdict.ERROR
        else:
            verdict = Verdict.PASS if meets_threshold(result["agreement"], threshold) else Verdict.FAIL
        if as_json:
            shell.print_json(
                {"version": 1, "verdict": verdict, "threshold": threshold, "cost_usd": cost, **result}
            )
        shell.echo("\n".join(_lines(result, threshold, cost)))
        sys.exit(verdict.exit_code)


def _asked(option: str, question: str) -> str:
    if not can_ask():
        raise UsageError(f"`{option}` is missing, and there is no terminal to ask on")
    return ask(question, prompt_suffix=" ")


def _lines(result: Json, threshold: float, cost: float | None) -> Iterator[str]:
    for model, reply in result["replies"].items():
        role = "dissents" if model in result["dissenters"] else "wins" if reply == result["winner"] else ""
        yield model + (f" ({role})" if role else "")
        yield from (f"  │ {line}" for line in reply.splitlines())
    for model, error in result["errors"].items():
        yield f"{model} failed: {error}"
    yield ""
    if result["agreement"] is not None:
        how = "shared words" if result["similarity"] == "words" else f"embeddings of {result['similarity']}"
        side = "meets" if meets_threshold(result["agreement"], threshold) else "is under"
        tie = "" if result["winner"] else " It is a tie: no reply wins."
        yield f"Agreement {result['agreement']:.2f} (by {how}) {side} the threshold of {threshold:g}.{tie}"
    yield f"Cost: {'unknown' if cost is None else format_amount('usd', cost)}."
    if result["degraded"]:
        yield f"Degraded: {pluralize(len(result['errors']), 'model')} did not answer."
