"""The exceptions that agentgate raises. Each has a message, an exit code, and often a place and a hint."""

from agentgate.record import record


@record
class Place:
    """A location in a user's files: the file, and the line if it is known."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        if self.line is None:
            return self.file
        return f"{self.file}:{self.line}"


class AgentgateError(Exception):
    """The base class of all errors: something other than the agent's answers stopped the work."""

    exit_code = 3

    def __init__(self, message: str, *, place: Place | None = None, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.place = place
        self.hint = hint

    def __str__(self) -> str:
        text = self.message
        if self.place:
            text = f"{self.place}: {text}"
        if self.hint:
            text += f"\n{self.hint}"
        return text


class UsageError(AgentgateError):
    """A mistake in the arguments, the config or the cases, which is found before any call is made."""

    exit_code = 2


class MissingSecret(UsageError):
    """An environment variable that the config or a provider needs is empty or not set."""

    def __init__(self, message: str, *, variable: str, place: Place | None = None, hint: str = "") -> None:
        super().__init__(message, place=place, hint=hint)
        self.variable = variable


class OutOfMemory(AgentgateError):
    """agentgate, an agent or a checker ran out of memory. That says nothing about the agent's answers."""

    def __init__(self, detail: str = "") -> None:
        hint = "Finished trials are kept. Add `--resume` or re-run the job, or lower `concurrency`."
        super().__init__(f"out of memory: {detail}" if detail else "out of memory", hint=hint)


def reject_newer_version(version: object, newest: int, place: Place) -> None:
    """Raise `UsageError` if a stored file's format is too new. Call this before reading anything else."""
    if isinstance(version, int) and version > newest:
        message = f"it has format version {version}, and this agentgate reads up to {newest}"
        raise UsageError(message, place=place, hint="Upgrade agentgate.")
