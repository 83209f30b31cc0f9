"""Where two JSON values differ."""

from collections.abc import Iterator

from agentgate.canonical import Json, same, show
from agentgate.model.failure import Failure, Problem


def differences(expected: Json, actual: Json, path: str, *, subset: bool) -> Iterator[Failure]:
    """Each difference, named by its path. A subset may leave out keys, but never list items."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, item in expected.items():
            if key in actual:
                yield from differences(item, actual[key], f"{path}.{key}", subset=subset)
            else:
                yield Failure(Problem.ABSENT, f"{path}.{key}", show(item), show(actual))
        if not subset:
            for key in (key for key in actual if key not in expected):
                yield Failure(Problem.DIFFERS, f"{path}.{key}", "absent", show(actual[key]))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, item in enumerate(expected):
            yield from differences(item, actual[index], f"{path}[{index}]", subset=subset)
    elif not same(expected, actual):
        yield Failure(Problem.DIFFERS, path, show(expected), show(actual))
