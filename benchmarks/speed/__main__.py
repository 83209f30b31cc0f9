"""Runs the speed benchmark and prints its tables.

Run `python -m benchmarks.speed [PART...]` from the repository's root, with the `test` extra.

It installs pydantic-evals and this checkout into .cache/speed, so both run as users have them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import commands, comparison, overhead, scale
from benchmarks.speed.harness import BenchmarkContext, serve_agent
from tests.oracles import ROOT

PEER = "pydantic-evals==2.85.0"
PARTS = {
    "peer": comparison.print_table,
    "scale": scale.print_table,
    "overhead": overhead.print_table,
    "commands": commands.print_table,
}


def install():
    folder = ROOT / ".cache" / "speed"
    pip = [folder / "bin" / "python", "-m", "pip", "install", "-qq", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([*pip, PEER, ROOT], check=True)
    return folder / "bin"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--repeats", type=int, default=5, help="the median of this many runs counts")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    programs = install()
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores, medians of {options.repeats} runs.")
    with tempfile.TemporaryDirectory() as scratch, serve_agent() as (url, calls):
        for part in options.parts or PARTS:
            print()
            PARTS[part](BenchmarkContext(programs, Path(scratch, part), url, calls, options.repeats))


main()
