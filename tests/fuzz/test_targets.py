"""The fuzz targets still fit the code, and what fuzzing found stays fixed."""

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds(name):
    check, seeds = TARGETS[name]
    for seed in seeds:
        check(seed)
