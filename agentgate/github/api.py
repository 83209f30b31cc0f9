"""One repository's REST API. The only module that imports PyGithub."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import Any, Self, TypeVar

import github
from pydantic import TypeAdapter, ValidationError

from agentgate.github import payloads
from agentgate.github.errors import GitHubError, RequestRefused
from agentgate.github.retry import Sleep, failure, scrub, unreachable, with_retries
from agentgate.net.http import USER_AGENT
from agentgate.record import record

T = TypeVar("T")

API_VERSION = "2022-11-28"
PAGE_SIZE = 100
ACTIONS_BOT = "github-actions[bot]"


@record
class RequestPurpose:
    """What a request is for, to finish "Could not ...", and the permission that it needs."""

    doing: str
    permission: str


class GitHubApi:
    """Requests under `/repos/<repository>`, with typed replies and this package's errors.

    It goes through PyGithub's public requester and not its objects, whose attributes and pages
    make requests of their own, out of reach of the retry policy.
    """

    def __init__(
        self,
        repository: str,
        token: str,
        *,
        api_url: str = "https://api.github.com",
        sleep: Sleep = time.sleep,
    ) -> None:
        self.repository = repository
        self.token = token.strip()
        self.api_url = api_url.rstrip("/")
        self.sleep = sleep
        if not self.token:
            raise GitHubError("There is no GitHub token.", hint="Leave `github-token` at its default.")
        # PyGithub's own retries repeat a POST, which duplicates comments, and its pauses are real sleeps.
        self._github = github.Github(
            auth=github.Auth.Token(self.token),
            base_url=self.api_url,
            api_version=API_VERSION,
            user_agent=USER_AGENT,
            timeout=30,
            retry=None,
            lazy=True,
            seconds_between_requests=None,
            seconds_between_writes=None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._github.close()

    def get(self, path: str, shape: type[T], purpose: RequestPurpose, **query: str | int) -> T:
        return with_retries(lambda: self.send("GET", path, shape, purpose, query=query)[0], self.sleep)

    def get_page(
        self, path: str, shape: type[T], purpose: RequestPurpose, number: int, **query: str | int
    ) -> tuple[T, bool]:
        """One page of a list, and whether another follows."""
        query = {**query, "per_page": PAGE_SIZE, "page": number}
        return with_retries(lambda: self.send("GET", path, shape, purpose, query=query), self.sleep)

    def iterate_items(
        self, path: str, shape: type[list[T]], purpose: RequestPurpose, **query: str | int
    ) -> Iterator[T]:
        for number in count(1):
            items, more = self.get_page(path, shape, purpose, number, **query)
            yield from items
            if not more:
                return

    def send(
        self,
        method: str,
        path: str,
        shape: type[T],
        purpose: RequestPurpose,
        *,
        query: Mapping[str, str | int] | None = None,
        body: Mapping[str, object] | None = None,
    ) -> tuple[T, bool]:
        """One attempt, since only the caller knows whether a write is safe to repeat."""
        url = f"/repos/{self.repository}{path}"
        request = self._github.requester.requestJsonAndCheck
        headers, data = self._guarded(lambda: request(method, url, dict(query or {}), input=body), purpose)
        return _read(data, shape, purpose), 'rel="next"' in headers.get("link", "")

    @cached_property
    def login(self) -> str:
        """The account that this token writes as."""
        purpose = RequestPurpose("learn whose token this is", "")
        requester = self._github.requester

        def ask(request: Callable[[], tuple[dict[str, Any], Any]]) -> Any:
            try:
                return with_retries(lambda: self._guarded(request, purpose)[1], self.sleep)
            except RequestRefused:
                return None

        # An installation's token (the job's own, or an App's) may not read /user.
        if not self.token.startswith("ghs_"):
            user = ask(lambda: requester.requestJsonAndCheck("GET", "/user"))
            if user:
                return _read(user, payloads.GitHubUser, purpose).login
        reply = ask(lambda: requester.graphql_query("query { viewer { login } }", {}))
        viewer = ((reply or {}).get("data") or {}).get("viewer")
        if not viewer:
            return ACTIONS_BOT
        return _read(viewer, payloads.GitHubUser, purpose).login.removesuffix("[bot]") + "[bot]"

    def _guarded(self, request: Callable[[], T], purpose: RequestPurpose) -> T:
        try:
            return request()
        except github.GithubException as error:
            detail = scrub(error.data.get("message") if isinstance(error.data, dict) else "", self.token)
            headers = error.headers or {}
            raise failure(purpose.doing, error.status, headers, detail, purpose.permission) from None
        except (OSError, ValueError, RuntimeError) as error:
            # In turn: anything from requests, JSON that was cut short, a redirect to another host.
            raise unreachable(purpose.doing, error) from None


def _read(data: object, shape: type[T], purpose: RequestPurpose) -> T:
    try:
        return TypeAdapter(shape).validate_python(data)
    except ValidationError as error:
        raise unreachable(purpose.doing, error) from None
