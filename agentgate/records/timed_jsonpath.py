"""A standard JSONPath environment whose `match` and `search` functions have a time limit.

This is a module of its own because the library is slow to import. `field_paths` imports it on first use.
"""

from jsonpath import JSONPathEnvironment
from jsonpath.function_extensions import Search

from agentgate import limits
from agentgate.records.slow_work import announce_slow_work, choose_time_limit


class _TimedSearch(Search):
    """Applies the named method of a compiled pattern, and raises `TimeoutError` at the limit."""

    def __init__(self, method: str) -> None:
        super().__init__()
        self._method = method

    def __call__(self, value: object, pattern: object) -> bool:
        if not isinstance(value, str) or not isinstance(pattern, str):
            return False
        compiled = self.check_cache(pattern)
        if not compiled:
            return False
        try:
            return bool(
                getattr(compiled, self._method)(value, timeout=choose_time_limit(limits.MAX_REGEX_SECONDS))
            )
        except TimeoutError:
            announce_slow_work()
            raise


ENVIRONMENT = JSONPathEnvironment(strict=True)
ENVIRONMENT.function_extensions.update(match=_TimedSearch("fullmatch"), search=_TimedSearch("search"))
