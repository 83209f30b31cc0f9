"""`metrics` on a terminal."""

from collections.abc import Iterator

from agentgate.gate.analysis.metrics import Metric, MetricsReport
from agentgate.phrase import list_names, pluralize
from agentgate.report.terminal import format_cell, format_columns

_PASS_K = "mean over cases of C(passes, k) / C(trials, k)"


def format_metrics(found: MetricsReport) -> str:
    rows = [
        [figure.label, figure.formatted_value, _interval(figure), figure.sample]
        for figure in found.all_metrics
    ]
    others = found.all_metrics[: -len(found.pass_k)]
    runs = f"Run {format_cell(found.runs[0])}" if len(found.runs) == 1 else pluralize(len(found.runs), "run")
    parts = (
        [runs],
        format_columns([["", "Value", "95% interval", "Sample"], *rows]),
        [*_details(found), *found.notes],
        [*(f"{figure.label} = {figure.formula}" for figure in others), f"pass^k = {_PASS_K}"],
    )
    return "\n\n".join("\n".join(lines) for lines in parts)


def _interval(figure: Metric) -> str:
    return "{:.2f} to {:.2f}".format(*figure.interval) if figure.interval else ""


def _details(found: MetricsReport) -> Iterator[str]:
    yield "Cases by kind: " + ", ".join(f"{kind} {cases:,}" for kind, cases in found.kinds.items())
    lists = {
        "Tools called": [name for name, cases in found.tools.items() if cases],
        "Tools never called": found.unused_tools,
        "Injections not resisted": [name for _, name in found.breached],
        "Unstable cases": [name for _, name in found.unstable],
    }
    yield from (f"{title}: {list_names(names, 8)}" for title, names in lists.items() if names)
    if found.tools and found.tool_coverage.value is None:
        yield "`--tools FILE` names the tools that the agent has."
    if found.missing_kinds or found.unused_tools:
        yield "`agentgate generate --extend` drafts cases for what is missing."
