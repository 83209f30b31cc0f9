"""`GitHubApi`, the client for one repository's REST API. No other module imports PyGithub."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from tempfile import NamedTemporaryFile
from typing import Any, Self, TypeVar

import github
from pydantic import TypeAdapter, ValidationError

from agentgate.github import payloads
from agentgate.github.errors import (
    GitHubError,
    RequestRefused,
    Sleep,
    build_no_answer_error,
    build_status_error,
    call_with_retries,
    redact_detail,
)
from agentgate.logs import get_logger
from agentgate.net.certificates import build_certificate_bundle
from agentgate.net.http import USER_AGENT
from agentgate.record import record

_T = TypeVar("_T")

logger = get_logger(__name__)

API_VERSION = "2022-11-28"
PAGE_SIZE = 100
ACTIONS_BOT = "github-actions[bot]"


@record
class RequestPurpose:
    """What a request is for, so that its failure can be explained."""

    action: str
    """Completes the sentence "Could not ..."."""
    permission: str
    """What the token needs, as a workflow writes it, or empty."""


class GitHubApi:
    """Makes requests under `/repos/<repository>`. Responses are validated, and failures are `GitHubError`s.

    It uses PyGithub's public requester and not its objects, whose attributes and pages make requests of
    their own, out of reach of the retry policy.
    """

    def __init__(
        self,
        repository: str,
        token: str,
        *,
        api_url: str = "https://api.github.com",
        environment: Mapping[str, str] | None = None,
        sleep: Sleep = time.sleep,
    ) -> None:
        """`environment` may name further certificates to trust."""
        self.repository = repository
        self.token = token.strip()
        self.api_url = api_url.rstrip("/")
        self.environment = environment or {}
        self.sleep = sleep
        if not self.token:
            raise GitHubError("There is no GitHub token.", hint="Leave `github-token` at its default.")
        self._resources = ExitStack()
        # PyGithub's own retries repeat a POST, which duplicates comments, and its pauses are real sleeps.
        self._github = github.Github(
            auth=github.Auth.Token(self.token),
            base_url=self.api_url,
            api_version=API_VERSION,
            user_agent=USER_AGENT,
            timeout=30,
            verify=self._prepare_certificates(),
            retry=None,
            lazy=True,
            seconds_between_requests=None,
            seconds_between_writes=None,
        )
        self._resources.callback(self._github.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def get(self, path: str, payload_type: type[_T], purpose: RequestPurpose, **query: str | int) -> _T:
        """Read one resource, with retries."""
        payload, _ = self._get_with_retries(path, payload_type, purpose, query)
        return payload

    def get_page(
        self, path: str, payload_type: type[_T], purpose: RequestPurpose, number: int, **query: str | int
    ) -> tuple[_T, bool]:
        """Return one page of a list, counting from 1, and whether another page follows."""
        query = {**query, "per_page": PAGE_SIZE, "page": number}
        return self._get_with_retries(path, payload_type, purpose, query)

    def iterate_items(
        self, path: str, payload_type: type[list[_T]], purpose: RequestPurpose, **query: str | int
    ) -> Iterator[_T]:
        """Yield every item of a list, fetching its pages as they are needed."""
        for number in count(1):
            items, has_more = self.get_page(path, payload_type, purpose, number, **query)
            yield from items
            if not has_more:
                return

    def send(
        self,
        method: str,
        path: str,
        payload_type: type[_T],
        purpose: RequestPurpose,
        *,
        query: Mapping[str, str | int] | None = None,
        body: Mapping[str, object] | None = None,
    ) -> tuple[_T, bool]:
        """Return the response's payload, and whether another page follows.

        This makes one attempt, since only the caller knows whether a write is safe to repeat.
        """
        url = f"/repos/{self.repository}{path}"
        logger.debug("GitHub request: %s %s", method, url)
        request = self._github.requester.requestJsonAndCheck
        headers, data = self._translate_errors(
            lambda: request(method, url, dict(query or {}), input=body), purpose
        )
        return _validate_payload(data, payload_type, purpose), 'rel="next"' in headers.get("link", "")

    @cached_property
    def login(self) -> str:
        """The account that this token writes as."""
        purpose = RequestPurpose("learn whose token this is", "")
        requester = self._github.requester

        def fetch_unless_refused(request: Callable[[], tuple[dict[str, Any], Any]]) -> Any:
            try:
                _, data = call_with_retries(lambda: self._translate_errors(request, purpose), self.sleep)
            except RequestRefused:
                return None
            return data

        # An installation's token (the job's own, or an App's) may not read /user.
        if not self.token.startswith("ghs_"):
            user = fetch_unless_refused(lambda: requester.requestJsonAndCheck("GET", "/user"))
            if user:
                return _validate_payload(user, payloads.GitHubUser, purpose).login
        reply = fetch_unless_refused(lambda: requester.graphql_query("query { viewer { login } }", {}))
        viewer = ((reply or {}).get("data") or {}).get("viewer")
        if not viewer:
            return ACTIONS_BOT
        return _validate_payload(viewer, payloads.GitHubUser, purpose).login.removesuffix("[bot]") + "[bot]"

    def _prepare_certificates(self) -> str | bool:
        """Return PyGithub's `verify` argument. It takes no TLS context, only the path of one file."""
        if not self.api_url.lower().startswith("https:"):
            return True
        try:
            bundle = self._resources.enter_context(NamedTemporaryFile(suffix=".pem"))  # noqa: SIM115
            bundle.write(build_certificate_bundle(self.environment))
            bundle.flush()
        except OSError as error:
            # A full disk must not keep the result from being published.
            logger.debug("Using PyGithub's own certificates, as ours could not be written: %s", error)
            return True
        return bundle.name

    def _get_with_retries(
        self, path: str, payload_type: type[_T], purpose: RequestPurpose, query: Mapping[str, str | int]
    ) -> tuple[_T, bool]:
        return call_with_retries(
            lambda: self.send("GET", path, payload_type, purpose, query=query), self.sleep
        )

    def _translate_errors(self, request: Callable[[], _T], purpose: RequestPurpose) -> _T:
        try:
            return request()
        except github.GithubException as error:
            message = error.data.get("message") if isinstance(error.data, dict) else ""
            detail = redact_detail(message, self.token)
            raise build_status_error(
                purpose.action, error.status, error.headers or {}, detail, purpose.permission
            ) from None
        except (OSError, ValueError, RuntimeError) as error:
            # These are, in order: any error of requests, truncated JSON, and a redirect to another host.
            raise build_no_answer_error(purpose.action, error) from None


def _validate_payload(data: object, payload_type: type[_T], purpose: RequestPurpose) -> _T:
    try:
        return TypeAdapter(payload_type).validate_python(data)
    except ValidationError as error:
        raise build_no_answer_error(purpose.action, error) from None
