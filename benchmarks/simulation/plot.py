"""The plot of docs/method.md: how often each rule blocks, as the agent gets worse."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.simulation.agents import drops, unchanged
from benchmarks.simulation.rules import RULES
from benchmarks.simulation.tables import Study, rule_blocks

SIZES = (0, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3)
PULL_REQUESTS = 800
RIVALS = {
    "any case went from pass to fail": ("#d55e00", ":"),
    "the score fell by 0.05": ("#e69f00", "--"),
    "ten trials a case, significance tests": ("#777777", "-."),
}
# A fixed salt and no date, so that the same figures give the same file.
STYLE = {"svg.hashsalt": "gate", "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}


def draw(study: Study, path: Path) -> None:
    changes = [drops(size) if size else unchanged for size in SIZES]
    with rc_context(STYLE):
        figure = Figure(figsize=(9, 3.9), layout="constrained")
        panels = figure.subplots(1, len(study.data), sharey=True)
        for axes, (name, agent) in zip(panels, study.data.items(), strict=True):
            pulls = [study.pulls(f"plot {name}", agent, PULL_REQUESTS, change) for change in changes]
            blocked = [np.mean([outcome.blocked for outcome in outcomes]) for outcomes in pulls]
            axes.plot(SIZES, blocked, color="#0072b2", linewidth=2.5, label="agentgate", zorder=3)
            for rule, (colour, dashes) in RIVALS.items():
                blocked = [np.mean(rule_blocks(study, name, rule, c, PULL_REQUESTS)) for c in changes]
                label = rule if RULES[rule].calls > 1 else f"one trial: {rule}"
                axes.plot(SIZES, blocked, dashes, color=colour, label=label)
            axes.set(title=name, xlabel="Share of passes lost (0% is an unchanged PR)", xlim=(0, SIZES[-1]))
            axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
            axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
            axes.grid(alpha=0.25)
        panels[0].set_ylabel("Pull requests blocked")
        figure.legend(
            *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
        )
        figure.savefig(path, metadata={"Date": None})
