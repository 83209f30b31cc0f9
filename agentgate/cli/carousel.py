"""`carousel`."""

import sys
from dataclasses import replace
from pathlib import Path

from agentgate.cli.console import console
from agentgate.cli.models import model_names
from agentgate.cli.run import request_for
from agentgate.gate.ranking import rank
from agentgate.github.text import safe_name
from agentgate.model.case import Options
from agentgate.model.run import Selection
from agentgate.model.verdict import Verdict
from agentgate.pipeline import gating
from agentgate.report.ranking import ranking_data, ranking_text
from agentgate.store.runs import encode, write_file


def carousel(
    *,
    config: Path,
    models: str,
    runs: int,
    out: Path | None,
    suites: tuple[str, ...],
    cases: tuple[str, ...],
    tags: tuple[str, ...],
    concurrency: int | None,
    as_json: bool,
) -> None:
    with console(as_json=as_json) as shell:
        names = model_names(models)
        projects = [shell.load(config, Options(model=name)) for name in names]
        requests = [
            replace(
                request_for(shell, project, concurrency, Selection(suites, cases, tags)),
                fixed_runs=runs,
            )
            for project in projects
        ]
        decisions = dict(zip(names, gating.judge_together(requests), strict=True))
        shell.clear_progress()
        for name, decision in decisions.items() if out else ():
            write_file(Path(out or "") / f"{safe_name(name)}.json", encode(decision.run))
        ranking = rank(decisions)
        if as_json:
            shell.print_json(ranking_data(ranking))
        shell.say(ranking_text(ranking))
        sys.exit(Verdict.ERROR.exit_code if ranking.unranked else 0)
