"""Draws the power curves in docs/method.md: how often each rule blocks each size of drop, with no base."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.simulation.agents import drop_rates, leave_unchanged
from benchmarks.simulation.fixed_rules import FIXED_RULES
from benchmarks.simulation.tables import Study, simulate_fixed_rule

DROP_SIZES = (0, 0.025, 0.05, 0.075, 0.1, 0.125, 0.15, 0.2, 0.25, 0.3)
PULL_REQUESTS = 400
RULE_STYLES = {
    "any case went from pass to fail": ("#d55e00", ":"),
    "the score fell by 0.05": ("#e69f00", "--"),
    "ten trials a case, significance tests": ("#777777", "-."),
}
# The salt is fixed and the date is left out, so that the same figures give the same file.
STYLE = {"svg.hashsalt": "gate", "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}


def draw_plot(study: Study, path: Path) -> None:
    changes = [drop_rates(size) if size else leave_unchanged for size in DROP_SIZES]
    with rc_context(STYLE):
        figure = Figure(figsize=(9, 3.9), layout="constrained")
        panels = figure.subplots(1, len(study.published_agents), sharey=True)
        for axes, (name, agent) in zip(panels, study.published_agents.items(), strict=True):
            by_size = [study.simulate(f"plot {name}", agent, PULL_REQUESTS, change) for change in changes]
            blocked = [np.mean([outcome.blocked for outcome in outcomes]) for outcomes in by_size]
            axes.plot(DROP_SIZES, blocked, color="#0072b2", linewidth=2.5, label="agentgate", zorder=3)
            for rule, (colour, dashes) in RULE_STYLES.items():
                blocked = [
                    np.mean(simulate_fixed_rule(study, name, rule, change, PULL_REQUESTS))
                    for change in changes
                ]
                label = rule if FIXED_RULES[rule].calls_per_case > 1 else f"one trial: {rule}"
                axes.plot(DROP_SIZES, blocked, dashes, color=colour, label=label)
            axes.set(
                title=name, xlabel="Share of passes lost (0% is an unchanged PR)", xlim=(0, DROP_SIZES[-1])
            )
            axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
            axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
            axes.grid(alpha=0.25)
        panels[0].set_ylabel("Pull requests blocked")
        figure.legend(
            *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
        )
        figure.savefig(path, metadata={"Date": None})
