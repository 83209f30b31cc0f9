"""What Azure OpenAI, Bedrock and Vertex share: many addresses, and credentials that expire."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from urllib.parse import urlsplit

from agentgate.errors import UsageError
from agentgate.llm.providers.base import Provider

DUMMY_CREDENTIAL = "agentgate-replay-dummy-key"
"""Stands in for a key or a token in a replay."""


class CloudProvider(Provider):
    """A provider whose address depends on the customer's region, project or resource.

    An agent's call to it is recorded under a path that depends on none of those, so that a recording can be
    replayed by someone who has no account.
    """

    is_cloud = True

    host_pattern: re.Pattern[str]
    """Matches the whole of each host on which the cloud serves models."""
    path_pattern: re.Pattern[str]
    """Finds the paths that no other API has, by which a call to a gateway or an emulator is recognised."""
    model_api_pattern: re.Pattern[str] = re.compile("")
    """Finds the paths of model APIs, where the cloud's hosts serve other APIs too."""
    endpoint_variables: tuple[str, ...] = ()
    """The variables from which the cloud's SDKs read another address."""

    def normalize_path(self, path: str) -> str:
        """Return a request's path, which has no query, without what varies by account or by run."""
        raise NotImplementedError

    def build_replay_variables(self, environment: Mapping[str, str]) -> dict[str, str | None]:
        """Return the variables with which the cloud's SDKs start offline. None unsets a variable."""
        raise NotImplementedError

    def accepts_base_url(self, url: str) -> bool:
        """Only the bare address of one of the cloud's hosts is taken to speak the cloud's own API."""
        try:
            parts = urlsplit(url)
        except ValueError:
            return False
        return not parts.path.strip("/") and self.host_pattern.fullmatch(parts.hostname or "") is not None

    def require_library(self, module: str, package: str) -> None:
        """Raise `UsageError` if the cloud's authentication library is not installed. It is not imported."""
        try:
            is_installed = find_spec(module) is not None
        except ImportError:
            is_installed = False
        if not is_installed:
            raise UsageError(
                f"{self.name} needs agentgate's `{self.name}` extra, and {module} is not installed",
                hint=f"Set {self.usual_key_variable}, or install it beside agentgate:\n"
                f"  pip install {package}",
            )


def read_first_variable(environment: Mapping[str, str], *names: str) -> str:
    """Return the value of the first of these variables that is set, or empty."""
    return next(filter(None, (environment.get(name, "").strip() for name in names)), "")
