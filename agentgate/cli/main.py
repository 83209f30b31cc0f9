"""The `agentgate` program: the table of its commands, and the process settings that all of them share."""

import atexit
import gc
from typing import Any

import click

from agentgate.cli.lazy_group import LazyGroup
from agentgate.memory import raise_if_out_of_memory
from agentgate.version import __version__

# Each command's name, with the first sentence of its help. `LazyGroup` finds its module by the name.
COMMANDS = {
    "ab": "Judge prompt B against prompt A, as the gate would judge that change.",
    "baseline": "Measure the agent deeply enough to gate against.",
    "calibrate": "Measure a judge against a file of labelled outputs.",
    "carousel": "Run a `prompt` agent's cases on several models at once, and rank them.",
    "compare": "Judge a stored run (a file, id or tag; the latest by default) without calling the agent.",
    "consensus": "Ask several models one thing, and see how far they agree.",
    "demo": "See three regressions caught and a free run, with no keys and no set-up.",
    "drift": "Tell whether a run has moved away from a frozen reference.",
    "export": "Write a signed bundle of a run: a file, an id, a tag, or else the latest.",
    "generate": "Draft cases with a model, or turn recorded runs into cases with none.",
    "history": "List, show, tag, import and prune past runs.",
    "init": "Write a config, first cases and the workflow, overwriting nothing.",
    "keygen": "Make a pair of keys for signing bundles, in minisign's format.",
    "merge": "Join shards, make the further trials that the gate asks for, and judge.",
    "metrics": "Show injection resistance, stability, coverage and pass^k of stored runs.",
    "pipeline": "From a prompt to a baseline, and to a better prompt.",
    "record": "Run the cases once, for real, and write their model and tool calls to files.",
    "report": "Write the workspace page: one HTML file that works offline.",
    "run": "Run the cases and judge the agent against its baseline.",
    "schema": "Print the JSON Schema of agentgate.yaml, for editors.",
    "trace": "Call the agent once, and show its steps, tokens and contract results.",
    "update-golden": "Run the cases that have golden files once, and write their outputs to those files.",
    "validate": "Check the files, and find checks that cannot fail, without calling anything.",
    "verify": "Check a bundle, an audit log, or the log in a baseline.",
    "wrapper": "Print the file that wraps an agent's tools for recording.",
}


class _Program(LazyGroup):
    """The top-level group. It keeps failures outside a command's console from exiting with 1 (`fail`)."""

    def load_command(self, name: str) -> click.Command:
        # What is imported stays for good, so the garbage collector need not look at it, now or later.
        gc.disable()
        try:
            return super().load_command(name)
        finally:
            gc.freeze()
            gc.enable()

    def invoke(self, ctx: click.Context) -> Any:
        # A run makes many long-lived objects and few cycles. With the default settings, the garbage
        # collector's passes, including its last one at exit, would take a fifth of the time.
        gc.set_threshold(50_000, 20, 100)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(4)
        except ImportError as error:
            raise_if_out_of_memory(error)
            click.echo(f"error: agentgate is not fully installed: {error}", err=True)
            ctx.exit(3)


@click.group(
    cls=_Program,
    package="agentgate.cli.commands",
    summaries=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="agentgate")
def main() -> None:
    """A merge gate for AI agents that tells regression from noise.

    Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 error, 4 incomplete, 5 review.
    """
