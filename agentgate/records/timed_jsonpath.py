"""Standard JSONPath, with a time limit on its patterns. The library is slow to import, so this is late."""

from jsonpath import JSONPathEnvironment
from jsonpath.function_extensions import Search

from agentgate import limits


class _Timed(Search):
    def __init__(self, method: str) -> None:
        super().__init__()
        self._method = method

    def __call__(self, value: object, pattern: object) -> bool:
        if not isinstance(value, str) or not isinstance(pattern, str):
            return False
        finder = self.check_cache(pattern)
        return bool(finder and getattr(finder, self._method)(value, timeout=limits.MAX_REGEX_SECONDS))


ENVIRONMENT = JSONPathEnvironment(strict=True)
ENVIRONMENT.function_extensions.update(match=_Timed("fullmatch"), search=_Timed("search"))
