"""`compare`."""

from pathlib import Path

from agentgate.cli.console import ReportFiles, check_targets, console
from agentgate.engine.pricing import Pricing
from agentgate.gate import decide
from agentgate.store.runs import State, as_baseline, read_run


def compare(
    *, run: Path | None, baseline: Path | None, markdown: Path | None, junit: Path | None, as_json: bool
) -> None:
    with console(as_json=as_json) as shell:
        config = Path("agentgate.yaml")
        now = read_run(run := run or State(config).latest)
        baseline = baseline or State(config, now.kind).baseline
        check_targets([markdown, junit], [run, baseline])
        before = as_baseline(read_run(baseline), str(baseline))
        pricing = Pricing(now.policy.prices)
        pricing.reprice(now)
        pricing.reprice(before)
        decision = decide.compare(now, before)
        shell.finish(decision, ReportFiles(markdown, junit), None)
