"""The commands and their flags. The work is imported inside each command, so `--help` stays instant."""

import atexit
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from agentgate import __version__, limits

_F = TypeVar("_F", bound=Callable[..., Any])
_FILE = click.Path(dir_okay=False, path_type=Path)
_SHARE = click.FloatRange(0, 1)

_config = click.argument("config", type=click.Path(path_type=Path), default=".")
_settings = click.option(
    "--config", type=click.Path(path_type=Path), help="A config whose judge, providers and prices apply."
)
_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
_concurrency = click.option(
    "--concurrency", type=click.IntRange(1, limits.CONCURRENCY), metavar="N", help="Agent calls at a time."
)
_shard = click.option("--shard", metavar="I/N", help="Run one share of the cases, for `merge` to judge.")


def _reports(command: _F) -> _F:
    command = click.option("--junit", type=_FILE, help="Write the report as JUnit XML.")(_json(command))
    return click.option("--markdown", type=_FILE, help="Write the report as Markdown.")(command)


def _models(command: _F) -> _F:
    command = click.option(
        "--execution-mode",
        type=click.Choice(["live", "mock"]),
        default="live",
        help="mock: answer AgentCarousel fixtures from their mocks, which tests the fixtures alone.",
    )(command)
    return click.option("--model", metavar="PROVIDER:MODEL", help="The model of every `prompt` agent.")(
        command
    )


def _replay(command: _F) -> _F:
    tools = click.option("--replay-tools", is_flag=True, help="Call live models, and replay only the tools.")
    return click.option("--replay", is_flag=True, help="Answer models and tools from the recordings.")(
        tools(command)
    )


def _filters(command: _F) -> _F:
    for name, value in (("tag", "TAG"), ("case", "ID"), ("suite", "NAME")):
        text = f"Run only this {name}. Takes globs, and may be repeated."
        command = click.option(f"--{name}", f"{name}s", multiple=True, metavar=value, help=text)(command)
    return command


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # A run makes many long-lived objects and few cycles, so the collector's passes, and its last one
        # at exit, would be a fifth of the time.
        gc.set_threshold(50_000, 20, 100)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except ImportError as error:
            # Python's own exit code would be 1, which here means that the agent got worse.
            click.echo(f"error: agentgate is not fully installed: {error}", err=True)
            ctx.exit(3)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="agentgate")
def main() -> None:
    """A merge gate for AI agents that tells regression from noise.

    Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 error, 4 incomplete, 5 review.
    """


@main.command()
@_config
@_models
@_replay
@click.option("--baseline", type=_FILE, help="The run to compare with. [default: .agentgate/baseline.json]")
@click.option("--no-baseline", is_flag=True, help="Compare with nothing.")
@click.option("--out", type=_FILE, help="Also write the run here.")
@_reports
@_filters
@_concurrency
@click.option("--runs", type=click.IntRange(1, 1000), metavar="N", help="Exactly N trials of every case.")
@click.option("--base", metavar="COMMIT", help="Check out this commit to tell drift from the change's doing.")
@click.option("--base-url", metavar="URL", help="The same, with a running copy of the base version.")
@click.option("--setup", default="", metavar="COMMAND", help="Installs the packages of the --base checkout.")
@_shard
@click.option("--resume", is_flag=True, help="Keep the stored run's evidence, and run what is missing.")
def run(**options: Any) -> None:
    """Run the cases and judge the agent against its baseline."""
    from agentgate.cli import run

    run.run(**options)


@main.command()
@_config
@_models
@_replay
@click.option("--out", type=_FILE, help="Where to store it. [default: .agentgate/baseline.json]")
@click.option(
    "--baseline", "previous", type=_FILE, help="Bring this baseline up to date instead of starting anew."
)
@click.option(
    "--accept", multiple=True, metavar="ID", help="Take this case's drop as the new normal. Takes globs."
)
@_reports
@_concurrency
@_shard
def baseline(**options: Any) -> None:
    """Measure the agent deeply enough to gate against."""
    from agentgate.cli import run

    run.baseline(**options)


@main.command()
@click.argument("run", type=_FILE, required=False)
@click.option("--baseline", type=_FILE, help="The run to compare with. [default: .agentgate/baseline.json]")
@_reports
def compare(**options: Any) -> None:
    """Judge a stored run (the latest, by default) without calling the agent."""
    from agentgate.cli import compare

    compare.compare(**options)


@main.command()
@click.argument("runs", type=_FILE, nargs=-1, required=True)
@click.option("--out", type=_FILE, required=True, help="Where to write the whole run, or the baseline.")
@click.option("--config", type=click.Path(path_type=Path), help="The config. [default: the shards' own]")
@click.option("--baseline", type=_FILE, help="The run to compare with. [default: .agentgate/baseline.json]")
@click.option("--no-calls", is_flag=True, help="Only join. If more trials are needed, it is incomplete.")
@click.option("--base", metavar="COMMIT", help="As for `run`. The shards need the same.")
@click.option("--setup", default="", metavar="COMMAND", help="Installs the packages of the --base checkout.")
@_reports
@_concurrency
def merge(**options: Any) -> None:
    """Join shards, make the further trials that the gate asks for, and judge."""
    from agentgate.cli import merge

    merge.merge(**options)


@main.command()
@_config
@_models
@_json
def validate(**options: Any) -> None:
    """Check the config and the cases without calling anything."""
    from agentgate.cli import validate

    validate.validate(**options)


@main.command()
@_config
@click.option("--fresh", is_flag=True, help="Call everything again, also what is already recorded.")
@_filters
@_concurrency
def record(**options: Any) -> None:
    """Run the cases once, for real, and write their model and tool calls to files."""
    from agentgate.cli import record

    record.record(**options)


@main.command()
@_config
@click.option("--case", metavar="ID", help="The case to run.")
@click.option("--input", "text", metavar="TEXT", help="An input to run, in place of a case.")
@click.option("--suite", metavar="NAME", help="The suite of that case, or whose agent gets the input.")
@_replay
@_json
def trace(**options: Any) -> None:
    """Call the agent once, and show each model and tool call that it makes."""
    from agentgate.cli import record

    record.trace(**options)


@main.command()
@click.argument("language", type=click.Choice(["python", "javascript"]))
def wrapper(**options: Any) -> None:
    """Print the file that wraps an agent's tools for recording."""
    from agentgate.cli import record

    record.wrapper(**options)


@main.command("update-golden")
@_config
@_filters
@_concurrency
def update_golden(**options: Any) -> None:
    """Run the cases that have golden files once, and write their outputs to those files."""
    from agentgate.cli import golden

    golden.update(**options)


@main.command()
@click.option("--input", "text", metavar="TEXT", help="What to ask. On a terminal, it is asked for.")
@click.option(
    "--models", metavar="A,B", help="Two or more of provider:model. On a terminal, they are asked for."
)
@click.option("--threshold", type=_SHARE, default=0.8, show_default=True, help="The agreement that passes.")
@click.option(
    "--embeddings", metavar="PROVIDER:MODEL", help="Compare replies by meaning, not by shared words."
)
@_settings
@_json
def consensus(**options: Any) -> None:
    """Ask several models one thing, and see how far they agree."""
    from agentgate.cli import consensus

    consensus.consensus(**options)


@main.command()
@_config
@click.option("--models", required=True, metavar="A,B", help="Two or more of provider:model.")
@click.option("--runs", type=click.IntRange(1, 1000), default=1, metavar="N", help="Trials of every case.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="A folder for each model's run."
)
@_filters
@_concurrency
@_json
def carousel(**options: Any) -> None:
    """Run a `prompt` agent's cases on several models at once, and rank them."""
    from agentgate.cli import carousel

    carousel.carousel(**options)


@main.command()
@click.argument("file", type=_FILE)
@click.option(
    "--label", default="label", show_default=True, metavar="COLUMN", help="The trusted pass or fail."
)
@click.option("--verdict", metavar="COLUMN", help="A judge's recorded verdicts. Nothing is called.")
@click.option(
    "--criterion", metavar="TEXT", help="Run a judge on this sentence, which may read {{expected}}."
)
@click.option("--judge", metavar="PROVIDER:MODEL", help="The judge, or several with commas for a panel.")
@click.option(
    "--input", "input_column", default="input", show_default=True, metavar="COLUMN", help="The question."
)
@click.option(
    "--output", "output_column", default="output", show_default=True, metavar="COLUMN", help="The answer."
)
@click.option("--threshold", type=_SHARE, default=0.7, show_default=True, help="The score that passes.")
@click.option("--min-kappa", type=_SHARE, help="Exit with 1 under this kappa.")
@_settings
@_concurrency
@_json
def calibrate(**options: Any) -> None:
    """Measure a judge against a file of labelled outputs."""
    from agentgate.cli import calibrate

    calibrate.calibrate(**options)


@main.command()
def schema() -> None:
    """Print the JSON Schema of agentgate.yaml, for editors."""
    from agentgate.cli import validate

    validate.schema()


@main.command()
@click.option(
    "--keep", type=click.Path(file_okay=False, path_type=Path), help="Leave the project in this new folder."
)
@_json
def demo(**options: Any) -> None:
    """See three regressions caught, with no keys and no set-up."""
    from agentgate.cli import demo

    demo.demo(**options)
