"""Measure the gate's error rates and cost: print the tables of docs/method.md and draw its plot.

Run it from the repository's root: python -m benchmarks.gate_table
"""

import argparse
from pathlib import Path

from benchmarks.simulation import promises, tables
from benchmarks.simulation.agents import OUTCOME_FILES, OUTCOMES_FOLDER, load_published_agent
from benchmarks.simulation.plot import draw_plot
from benchmarks.simulation.tables import Study

PLOT_PATH = Path(__file__).resolve().parents[1] / "docs" / "img" / "gate.svg"
# This seed is reserved for the published figures. Use any other when tuning the gate's constants.
PUBLISHED_SEED = 2030
TABLES = {
    "promises": promises.tabulate_promises,
    "stated": promises.tabulate_stated_drops,
    "detect": promises.tabulate_detect,
    "drift": promises.tabulate_provider_drift,
    "rules": tables.tabulate_fixed_rules,
    "false-blocks": tables.tabulate_false_blocks,
    "harder": tables.tabulate_harder_regressions,
    "unlucky": tables.tabulate_unlucky_baselines,
    "history": tables.tabulate_histories,
}


def main() -> None:
    parts = [*TABLES, "plot"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "outcomes", nargs="?", type=Path, default=OUTCOMES_FOLDER, help="folder of outcome files"
    )
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seed", type=int, default=PUBLISHED_SEED)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every number of simulations")
    parser.add_argument("--plot", type=Path, default=PLOT_PATH)
    options = parser.parse_args()

    files = {name: options.outcomes / file for name, file in OUTCOME_FILES.items()}
    if missing := [str(path) for path in files.values() if not path.is_file()]:
        parser.error(f"cannot find {' or '.join(missing)}; docs/method.md says where the data comes from")
    agents = {name: load_published_agent(path) for name, path in files.items()}
    study = Study(agents, options.seed, options.scale)
    for part in options.only:
        if part == "plot":
            draw_plot(study, options.plot)
            continue
        # A table's docstring is its caption.
        print(f"\n{TABLES[part].__doc__}\n")
        for number, row in enumerate(TABLES[part](study)):
            print(f"| {' | '.join(row)} |", flush=True)
            if number == 0:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
