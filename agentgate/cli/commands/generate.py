"""`agentgate generate`: writes a file of new cases, drafted by a model or made from recorded replies."""

import sys
from typing import Any

import click

from agentgate.cli import flags
from agentgate.cli.console import open_console
from agentgate.generate.case_file import render_cases
from agentgate.generate.generation import CaseGenerator, GenerationOptions
from agentgate.generate.generation_report import format_generation, serialize_generation
from agentgate.signals import run_interruptibly

_CASE_KINDS = ["ordinary", "edge", "off-topic", "injection", "multi-turn"]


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
@click.option(
    "--kind", "kinds", type=click.Choice(_CASE_KINDS), multiple=True, help="Only this kind; repeatable."
)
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
def generate(*, as_json: bool, **given: Any) -> None:
    """Draft cases with a model, or turn recorded runs into cases with none."""
    with open_console(as_json=as_json) as console:
        options = GenerationOptions(**given)
        generator = CaseGenerator(options, console.context)
        if options.needs_model:
            profile = generator.describe_agent()
            result = run_interruptibly(generator.draft_with_model(profile, announce=console.echo))
        else:
            result = generator.convert_examples()

        if as_json:
            console.print_json(serialize_generation(result, console.redact))
        else:
            if result.write_error:
                # The cases have been paid for, so they are printed if they cannot be written.
                console.echo(render_cases(result.cases))
            console.echo("\n".join(format_generation(result, console.context)))
        if result.error:
            console.echo(f"error: {result.error}", err=True)
        elif result.drafted.interrupted:
            console.echo("Interrupted.", err=True)
        sys.exit(result.exit_code)
