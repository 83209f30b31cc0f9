"""The ways in which asking GitHub can fail. None of them ever means "there is none"."""

from agentgate.errors import AgentgateError


class GitHubError(AgentgateError):
    """GitHub could not be asked, or its answer cannot be used."""


class RequestRefused(GitHubError):
    """GitHub answered with a status that trying again will not change."""

    def __init__(self, message: str, *, status: int, hint: str = "") -> None:
        super().__init__(message, hint=hint)
        self.status = status


class PermissionDenied(RequestRefused):
    """The token lacks `permission`, which is written as in a workflow: `statuses: write`."""

    def __init__(self, message: str, *, permission: str) -> None:
        hint = f"Add `{permission}` to the workflow's `permissions`."
        if permission.endswith("write"):
            hint += " A pull request from a fork gets a read-only token regardless."
        super().__init__(message, status=403, hint=hint)
        self.permission = permission


class GitHubUnavailable(GitHubError):
    """A failure that may pass. `wait` is the number of seconds that GitHub asked for, if any."""

    def __init__(self, message: str, *, wait: float | None = None) -> None:
        super().__init__(message, hint="Run the job again later.")
        self.wait = wait


class GitHubRateLimited(GitHubUnavailable):
    """The token's rate limit is spent."""


class BadArtifact(GitHubError):
    """An artifact is damaged, too large, or lacks the file that it should hold."""


class SearchExhausted(GitHubError):
    """The search for a baseline stopped at its bound while one may still exist."""


class UploadUnsupported(GitHubError):
    """Artifacts cannot be uploaded from here at all."""


class ArtifactExists(GitHubError):
    """This workflow run already has an artifact of that name."""


class QuotaExceeded(GitHubError):
    """The account has no artifact storage left."""
