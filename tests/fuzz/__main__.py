"""Fuzz one parser: `python -m tests.fuzz TARGET [libFuzzer's flags]`, after `pip install atheris`.

It runs for a minute. Its corpus and any input that breaks the target are kept in .cache/fuzz/TARGET/.
"""

import random
import re
import sys

import atheris

from tests.oracles import ROOT

# Values of the wrong type or size, which changing single bytes seldom arrives at.
ODD_VALUES = [
    b"null",
    b"true",
    b"[]",
    b"{}",
    b"[[]]",
    b"[null]",
    b'{"a":1}',
    b'""',
    b'"a"',
    b'"\\ud800"',
    b'"\\u0000"',
]
ODD_VALUES += [b"0", b"-1", b"0.5", b"1e999", b"NaN", b"9" * 400, b"[" * 80 + b"]" * 80]
VALUE = re.compile(rb'(?=("[^"]*"(?!:)|\b[\d.]+|\[[^][]*\]|\{[^{}]*\}))')

with atheris.instrument_imports(include=["agentgate", "jsonpath"]):
    from tests.fuzz.targets import TARGETS


def mutate(data, max_size, seed):
    """Half of the time, replace a whole value with an odd one. Otherwise let libFuzzer change bytes."""
    rng = random.Random(seed)
    values = [match.span(1) for match in VALUE.finditer(data)]
    if not values or rng.random() < 0.5:
        return atheris.Mutate(data, max_size)
    start, end = rng.choice(values)
    return (data[:start] + rng.choice(ODD_VALUES) + data[end:])[:max_size]


def main(name="", *flags):
    if name not in TARGETS:
        sys.exit(f"Name one of: {' '.join(TARGETS)}")
    function, seeds = TARGETS[name]
    folder = ROOT / ".cache" / "fuzz" / name
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    default_flags = [
        "-max_total_time=60",
        "-max_len=2048",
        "-timeout=20",
        "-rss_limit_mb=1024",
        f"-artifact_prefix={folder}/",
    ]
    atheris.Setup([name, *default_flags, *flags, str(folder / "corpus")], function, custom_mutator=mutate)
    atheris.Fuzz()


main(*sys.argv[1:])
