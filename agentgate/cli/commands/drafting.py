"""Measuring a suite and drafting cases."""

from typing import Any

import click

from agentgate.cli import flags

_KINDS = ["ordinary", "edge", "off-topic", "injection", "multi-turn"]


@click.command()
@click.argument("runs", nargs=-1, metavar="[RUN]...")
@click.option(
    "--last", type=click.IntRange(1, 1000), metavar="N", help="Take the last N runs of the history together."
)
@click.option("--k", type=click.IntRange(1, 100), metavar="K", help="Show pass^1 to pass^K.")
@click.option("--tools", type=flags.FILE, help="The agent's tool definitions, to measure their coverage.")
@click.option("--config", type=flags.PATH, help="The config whose history and tools are used.")
@flags.as_json
def metrics(**options: Any) -> None:
    """Show injection resistance, stability, coverage and pass^k of stored runs.

    A RUN is a file, an id or a tag; the default is the latest.
    """
    from agentgate.cli.drafting import metrics

    metrics.metrics(**options)


@click.command()
@click.argument("config", type=flags.PATH, required=False)
@click.option("--from-prompt", type=flags.FILE, help="The agent's system prompt.")
@click.option("--description", metavar="TEXT", help="What the agent does, in your words.")
@click.option("--tools", type=flags.FILE, help="Tool definitions: OpenAI's, Anthropic's, Gemini's or MCP's.")
@click.option(
    "--from-traces",
    type=flags.PATH,
    multiple=True,
    help="A file or folder of traces, recordings or logged replies.",
)
@click.option("--from-run", metavar="RUN", multiple=True, help="A stored run: a file, id, tag or `latest`.")
@click.option("--extend", is_flag=True, help="Draft for the kinds of case and the tools that a suite lacks.")
@click.option("--suite", metavar="NAME", help="The suite that the cases are for.")
@click.option("--count", type=click.IntRange(1), metavar="N", help="How many cases.  [default: 15]")
@click.option("--kind", "kinds", type=click.Choice(_KINDS), multiple=True, help="Only this kind; repeatable.")
@click.option(
    "--model", metavar="PROVIDER:MODEL", help="Who writes; else the config's judge or agent's model."
)
@click.option("--judge/--no-judge", default=None, help="Allow judge checks; by default if a judge is set.")
@click.option(
    "--max-tokens", type=click.IntRange(1), metavar="N", help="The most for one answer of the model."
)
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=180,
    metavar="SECONDS",
    help="For one answer.  [default: 180]",
)
@click.option("--exact", is_flag=True, help="With no model: expect each recorded reply word for word.")
@click.option("--again", is_flag=True, help="With no model: also use inputs that a case already has.")
@click.option(
    "--out", type=flags.FILE, help="A new YAML, JSONL or JSON file.  [default: evals/generated.yaml]"
)
@click.option("--dry-run", is_flag=True, help="Say what would be done, and call and write nothing.")
@flags.as_json
def generate(**options: Any) -> None:
    """Draft cases with a model, or turn recorded runs into cases with none."""
    from agentgate.cli.drafting import generate

    generate.generate(generate.Flags(**options))


COMMANDS = [metrics, generate]
