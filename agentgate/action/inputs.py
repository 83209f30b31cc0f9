"""Reads the action's inputs from the environment, and decides which variables the agent may see.

action.yml documents each input.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from agentgate.action.signing import SigningInputs
from agentgate.errors import UsageError
from agentgate.gate.shards import parse_shard
from agentgate.record import record
from agentgate.records.run import Shard

_TOKEN_VARIABLES = ("INPUT_GITHUB-TOKEN", "ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN")
_HIDDEN_FROM_AGENT = {
    "GITHUB_TOKEN",
    "GH_TOKEN",
    # These name files through which a process could set this step's outputs or later steps' environment.
    "GITHUB_OUTPUT",
    "GITHUB_ENV",
    "GITHUB_PATH",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
}

ReplayInput = Literal["replayed", "replayed-tools"] | None


@record
class ActionInputs:
    """The inputs of the action, except `name` and `github-token`, which are part of `WorkflowJob`."""

    config: Path
    setup: str
    model: str
    replay: ReplayInput
    live: bool
    comment: bool
    check_run: bool
    run_base: bool
    base_url: str
    baseline_branches: tuple[str, ...]
    baseline_workflow: str
    accept: tuple[str, ...]
    baseline_file: str
    gate_workflow: str
    shard: Shard | None
    merge_shards: bool
    drift_issue: bool
    signing: SigningInputs
    error: UsageError | None
    """The first invalid input. It is raised later, so that it is published and replaces an earlier pass."""

    @property
    def config_file(self) -> Path:
        """A file in the config's folder, to locate the state folder with. It need not exist."""
        if self.config.is_dir():
            return self.config / "agentgate.yaml"
        return self.config


def read_inputs(environment: Mapping[str, str]) -> ActionInputs:
    """Read all inputs. An invalid one is not raised, but returned in `ActionInputs.error`."""
    parser = _InputParser(environment)
    merge_shards = parser.read_flag("merge-shards", default=False)
    shard = parser.read_shard()
    if shard and merge_shards:
        parser.errors.append(UsageError("a job takes the input `shard` or `merge-shards`, not both"))
    return ActionInputs(
        config=Path(read_input(environment, "config") or "agentgate.yaml"),
        setup=read_input(environment, "setup"),
        model=read_input(environment, "model"),
        replay=parser.read_replay(),
        live=parser.read_flag("live", default=False),
        comment=parser.read_flag("comment", default=True),
        check_run=parser.read_flag("check-run", default=False),
        run_base=parser.read_flag("run-base", default=True),
        base_url=read_input(environment, "base-url"),
        baseline_branches=parser.read_lines("baseline-branches"),
        baseline_workflow=read_input(environment, "baseline-workflow"),
        accept=parser.read_lines("accept"),
        baseline_file=read_input(environment, "baseline-file"),
        gate_workflow=read_input(environment, "gate-workflow"),
        shard=shard,
        merge_shards=merge_shards,
        drift_issue=parser.read_flag("drift-issue", default=False),
        signing=read_signing_inputs(environment),
        error=next(iter(parser.errors), None),
    )


def read_input(environment: Mapping[str, str], name: str) -> str:
    """Return the text of one input, which is empty if it was not given."""
    return environment.get(f"INPUT_{name.upper()}", "").strip()


def read_signing_inputs(environment: Mapping[str, str]) -> SigningInputs:
    return SigningInputs(
        key=read_input(environment, "signing-key"), password=read_input(environment, "signing-key-password")
    )


def find_github_tokens(environment: Mapping[str, str]) -> list[str]:
    """Return the tokens that GitHub gave to this step."""
    values = (environment.get(name, "").strip() for name in _TOKEN_VARIABLES)
    return [value for value in values if value]


def build_agent_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without GitHub's tokens or the signing key, under any name.

    This prevents accidents. It is not a sandbox.
    """
    tokens = find_github_tokens(environment)
    signing = read_signing_inputs(environment)
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith(("INPUT_", "ACTIONS_"))
        and name not in _HIDDEN_FROM_AGENT
        and not any(token in value for token in tokens)
        and not signing.appears_in(value)
    }


class _InputParser:
    """Parses inputs. For an invalid one it collects the error and returns the default."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self.errors: list[UsageError] = []

    def read_flag(self, name: str, *, default: bool) -> bool:
        text = read_input(self._environment, name)
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        if text:
            self.errors.append(UsageError(f"the input `{name}` is `{text}`", hint="Use true or false."))
        return default

    def read_lines(self, name: str) -> tuple[str, ...]:
        lines = (line.strip() for line in read_input(self._environment, name).splitlines())
        return tuple(line for line in lines if line)

    def read_shard(self) -> Shard | None:
        text = read_input(self._environment, "shard")
        if not text:
            return None
        try:
            return parse_shard(text)
        except UsageError as error:
            self.errors.append(error)
            return None

    def read_replay(self) -> ReplayInput:
        if read_input(self._environment, "replay").lower() == "tools":
            return "replayed-tools"
        if self.read_flag("replay", default=False):
            return "replayed"
        return None
