"""The text that `agentgate metrics` prints: a table of a suite's metrics, their details and formulas."""

from collections.abc import Iterator

from agentgate.gate.analysis.metrics import Metric, MetricsReport
from agentgate.phrase import list_names, pluralize
from agentgate.report.terminal import format_cell, format_columns

_PASS_K_FORMULA = "mean over cases of C(passes, k) / C(trials, k)"
_MAX_LISTED_NAMES = 8


def format_metrics(report: MetricsReport) -> str:
    title = pluralize(len(report.runs), "run")
    if len(report.runs) == 1:
        title = f"Run {format_cell(report.runs[0])}"
    rows = [
        [metric.label, metric.formatted_value, _format_interval(metric), metric.sample]
        for metric in report.all_metrics
    ]
    # The pass^k metrics come last, and share one formula.
    formulas = [f"{metric.label} = {metric.formula}" for metric in report.all_metrics[: -len(report.pass_k)]]
    paragraphs = (
        [title],
        format_columns([["", "Value", "95% interval", "Sample"], *rows]),
        [*_format_details(report), *report.notes],
        [*formulas, f"pass^k = {_PASS_K_FORMULA}"],
    )
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _format_interval(metric: Metric) -> str:
    if not metric.interval:
        return ""
    return "{:.2f} to {:.2f}".format(*metric.interval)


def _format_details(report: MetricsReport) -> Iterator[str]:
    yield "Cases by kind: " + ", ".join(f"{kind} {cases:,}" for kind, cases in report.kinds.items())
    names_by_title = {
        "Tools called": [name for name, cases in report.tools.items() if cases],
        "Tools never called": report.unused_tools,
        "Injections not resisted": [name for _, name in report.breached],
        "Unstable cases": [name for _, name in report.unstable],
    }
    for title, names in names_by_title.items():
        if names:
            yield f"{title}: {list_names(names, _MAX_LISTED_NAMES)}"
    if report.tools and report.tool_coverage.value is None:
        yield "`--tools FILE` names the tools that the agent has."
    if report.missing_kinds or report.unused_tools:
        yield "`agentgate generate --extend` drafts cases for what is missing."
