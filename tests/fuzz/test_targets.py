"""The fuzz targets still fit the code, and what fuzzing found stays fixed."""

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds(name):
    check, seeds = TARGETS[name]
    for seed in seeds:
        check(seed)


@pytest.mark.parametrize(("name", "data"), [("yaml_scalars", b"\x7f")])
def test_what_was_found(name, data):
    TARGETS[name][0](data)
