"""The fuzz targets still fit the code, and what fuzzing found stays fixed."""

import pytest

from agentgate.audit.archive import pack_archive
from tests.fuzz.targets import TARGETS

SPAN = b'{"resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "01", "startTimeUnixNano": 1e999}]}]}]}'
PAST_FINDINGS = {
    "a character that YAML forbids": ("yaml_scalars", b"\x7f"),
    "a member with no name": (
        "bundles",
        bytes(pack_archive({"name": b""}, "a.zip")).replace(b"name", bytes(4)),
    ),
    "an endless time": ("otlp_spans", SPAN),
    "an endless number": ("field_paths", b"$.a[?@.b == 1e400]"),
    "thousands of steps": ("field_paths", b"$" + b".a" * 3000),
}


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_accepts_its_seeds(name):
    check, seeds = TARGETS[name]
    for seed in seeds:
        check(seed)


@pytest.mark.parametrize("cause", PAST_FINDINGS)
def test_an_input_that_fuzzing_found_stays_fixed(cause):
    name, data = PAST_FINDINGS[cause]
    TARGETS[name][0](data)
