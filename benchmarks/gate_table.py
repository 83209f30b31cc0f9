"""Measure the gate's error rates and cost: print the tables of docs/method.md and write its plot.

Run it from the repository's root: python -m benchmarks.gate_table
"""

import argparse
from pathlib import Path

from benchmarks.simulation import plot
from benchmarks.simulation.agents import DATA_SETS, OUTCOMES, published
from benchmarks.simulation.tables import TABLES, Study

PLOT = Path(__file__).resolve().parents[1] / "docs" / "img" / "gate.svg"
# Kept for the published figures. Tune on any other.
SEED = 2028


def main() -> None:
    parts = [*TABLES, "plot"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outcomes", nargs="?", type=Path, default=OUTCOMES, help="folder of outcome files")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every number of simulations")
    parser.add_argument("--plot", type=Path, default=PLOT)
    options = parser.parse_args()

    files = {name: options.outcomes / file for name, file in DATA_SETS.items()}
    if missing := [str(path) for path in files.values() if not path.is_file()]:
        parser.error(f"cannot find {' or '.join(missing)}; docs/method.md says where the data comes from")
    study = Study({name: published(path) for name, path in files.items()}, options.seed, options.scale)
    for part in options.only:
        if part == "plot":
            plot.draw(study, options.plot)
            continue
        print(f"\n{TABLES[part].__doc__}\n")
        for number, row in enumerate(TABLES[part](study)):
            print(f"| {' | '.join(row)} |", flush=True)
            if not number:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
