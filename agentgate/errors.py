"""The error family. Each error has a message, a place, a hint and an exit code."""

from agentgate.record import record


@record
class Place:
    """A file, and the line in it where one is known."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"


class AgentgateError(Exception):
    """Something outside the agent's answers stopped the work."""

    exit_code = 3

    def __init__(self, message: str, *, place: Place | None = None, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.place = place
        self.hint = hint

    def __str__(self) -> str:
        text = f"{self.place}: {self.message}" if self.place else self.message
        return f"{text}\n{self.hint}" if self.hint else text


class UsageError(AgentgateError):
    """Bad usage, config or cases, found before any call is made."""

    exit_code = 2


class MissingSecret(UsageError):
    """A variable that the config or a provider needs is empty or not set."""

    def __init__(self, message: str, *, variable: str, place: Place | None = None, hint: str = "") -> None:
        super().__init__(message, place=place, hint=hint)
        self.variable = variable


def reject_newer_version(version: object, newest: int, place: Place) -> None:
    """For the `version` that a stored file states, before anything else in it is believed."""
    if isinstance(version, int) and version > newest:
        message = f"it has format version {version}, and this agentgate reads up to {newest}"
        raise UsageError(message, place=place, hint="Upgrade agentgate.")
