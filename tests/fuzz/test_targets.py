"""The fuzz targets still fit the code, and what fuzzing found stays fixed."""

import pytest

from agentgate.audit.archive import pack_archive
from tests.fuzz.targets import TARGETS

SPAN = b'{"resourceSpans": [{"scopeSpans": [{"spans": [{"spanId": "01", "startTimeUnixNano": 1e999}]}]}]}'
FOUND = {
    "a character that YAML forbids": ("yaml_scalars", b"\x7f"),
    "a member with no name": ("bundles", pack_archive({"name": b""}, "a.zip").replace(b"name", bytes(4))),
    "an endless time": ("otlp_spans", SPAN),
    "an endless number": ("field_paths", b"$.a[?@.b == 1e400]"),
    "thousands of steps": ("field_paths", b"$" + b".a" * 3000),
}


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds(name):
    check, seeds = TARGETS[name]
    for seed in seeds:
        check(seed)


@pytest.mark.parametrize("cause", FOUND)
def test_what_was_found(cause):
    name, data = FOUND[cause]
    TARGETS[name][0](data)
