"""Runs the speed benchmark and prints its tables.

Run `python -m benchmarks.speed [PART...]` from the repository's root, with the `test` extra.

It installs pydantic-evals and this checkout into .cache/speed, so both run as users have them.
For a quick look: `python -m benchmarks.speed real --size 0.1 --repeats 1 --replies new --no-install`.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import commands, comparison, overhead, real_size, scale, scheduling
from benchmarks.speed.harness import BenchmarkContext, serve_agent
from benchmarks.speed.real_agent import KINDS
from tests.oracles import ROOT

PEER = "pydantic-evals==2.85.0"
VIRTUALENV = ROOT / ".cache" / "speed"
PARTS = {
    "real": real_size.print_table,
    "real-run": real_size.print_run_table,
    "one-line": comparison.print_table,
    "overhead": overhead.print_table,
    "commands": commands.print_table,
    "scheduling": scheduling.print_table,
    "scale": scale.print_table,
}
DEFAULT_PARTS = ["real", "one-line", "scheduling", "commands"]


def install():
    pip = [VIRTUALENV / "bin" / "python", "-m", "pip", "install", "-qq", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "venv", VIRTUALENV], check=True)
    subprocess.run([*pip, PEER, ROOT], check=True)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parts_help = f"of {', '.join(PARTS)}; by default {', '.join(DEFAULT_PARTS)}"
    parser.add_argument("parts", nargs="*", metavar="PART", help=parts_help)
    parser.add_argument("--repeats", type=int, default=5, help="the median of up to this many runs counts")
    parser.add_argument("--size", type=float, default=1, help="multiply the numbers of cases by this")
    parser.add_argument("--replies", choices=KINDS, action="append", help="only this kind of real-size reply")
    parser.add_argument(
        "--no-install",
        action="store_true",
        help="time this Python's agentgate, and the peer as last installed",
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    return options


def main():
    options = parse_options()
    if options.no_install:
        programs = Path(sys.executable).parent
        compileall.compile_dir(ROOT / "agentgate", quiet=1)
    else:
        programs = VIRTUALENV / "bin"
        install()
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores.")
    with serve_agent() as (url, calls):
        for part in options.parts or DEFAULT_PARTS:
            print()
            with tempfile.TemporaryDirectory() as scratch:
                context = BenchmarkContext(
                    programs=programs,
                    peer_python=VIRTUALENV / "bin" / "python",
                    folder=Path(scratch, part),
                    url=url,
                    calls=calls,
                    repeats=options.repeats,
                    size=options.size,
                    replies=tuple(options.replies or KINDS),
                )
                PARTS[part](context)


main()
