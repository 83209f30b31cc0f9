"""One version of a project, the head or the base, with everything that runs and grades its cases."""

import secrets
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

from agentgate import canonical
from agentgate.agents.process import ProcessContext
from agentgate.audit import provenance
from agentgate.checks.base import walk_check
from agentgate.config.policy import build_policy
from agentgate.config.project import Project
from agentgate.errors import UsageError
from agentgate.llm.client import ModelClient
from agentgate.records.case import Case
from agentgate.records.run import VERSION, CaseRecord, Run, SourceRevision
from agentgate.records.run_kind import is_deterministic
from agentgate.runner.agent_factory import build_agent
from agentgate.runner.budget import Budget
from agentgate.runner.cold_starts import ColdStarts
from agentgate.runner.git import has_uncommitted_changes
from agentgate.runner.grading import Grader
from agentgate.runner.grading_resources import GradingResources
from agentgate.runner.pricing import Pricing
from agentgate.runner.request import RunRequest
from agentgate.runner.sanitizer import Sanitizer
from agentgate.runner.tape_keeper import TapeKeeper
from agentgate.runner.trials import TrialRunner
from agentgate.version import __version__

if TYPE_CHECKING:
    from agentgate.capture.session import CaptureSession


class ProjectVersion:
    """Its agent, checkers and model clients start on first use, and are closed by `exits`."""

    def __init__(
        self,
        request: RunRequest,
        project: Project,
        cases: Sequence[Case],
        processes: ProcessContext,
        *,
        budget: Budget,
        pricing: Pricing,
        exits: AsyncExitStack,
        without_keys: bool = False,
    ) -> None:
        """Raises `UsageError`, such as for a missing key. `without_keys`, it can only describe a run."""
        self.project = project
        self._request = request
        config = project.config

        client_type = _ModelClientWithoutKeys if without_keys else ModelClient
        models = client_type(
            processes.environment, config.providers, in_action=processes.in_container, folder=processes.folder
        )
        exits.push_async_callback(models.close)
        _refuse_judges_in_replay(project, cases)
        if request.recording_sink or project.options.replay:
            _refuse_simulated_users(cases)
        redactor = request.redactor.with_secrets(models.list_secrets())
        self.redactor = redactor
        """Masks what the run stores. Capture adds each credential that the agent sends."""

        self.concurrency = request.concurrency or config.concurrency
        suites = dict.fromkeys(case.suite for case in cases)
        self._capture: CaptureSession | None = None
        wrap = None
        other_redactors = [request.redactor]
        if _needs_capture(request, project, suites):
            # Loading these would be a twentieth of a small run's time.
            from agentgate.capture import observed_agent, session

            sinks = request.recording_sink, request.trace_sink
            self._capture = session.CaptureSession(
                project, cases, processes, redactor, *sinks, self.concurrency, request.taped_keys
            )
            exits.push_async_callback(self._capture.close)
            wrap = partial(observed_agent.observe_agent, self._capture)
            other_redactors.append(self._capture.redactor)
        agent = build_agent(
            project, suites, processes, models, wrap, redactor, request.taped_keys, other_redactors
        )
        self.grading = GradingResources(config, cases, processes, models, redactor)
        exits.push_async_callback(agent.close)
        exits.push_async_callback(self.grading.close)

        environments = None
        if any(case.environment for case in cases):
            # This is imported late, so that a run without environments never loads it.
            from agentgate.runner.environments import Environments

            environments = Environments(
                cases, processes, self.grading.python, config.secrets, request.project.root
            )
            exits.push_async_callback(environments.close)

        sanitizer = Sanitizer(redactor)
        self.cases = self.grading.cases
        self.tapes = TapeKeeper(config, sanitizer)
        self.runner = TrialRunner(
            agent,
            sanitizer,
            budget,
            pricing,
            deterministic=is_deterministic(project.kind),
            stateful_suites={suite for suite in suites if config.agent_for_suite(suite).gets_conversation_id},
            tapes=self.tapes if config.reuse.enabled and project.kind == "live" else None,
            environments=environments,
        )
        self.grader = Grader(config, self.grading, pricing, sanitizer, request.on_reply, environments)
        if self.grader.latency_guard:
            self.runner.cold_starts = ColdStarts(processes.workers, request.stored_baseline)

    @property
    def capture_notes(self) -> list[str]:
        """What the report should say about how the agent was observed."""
        return self._capture.notes if self._capture else []

    def digest_checker_files(self) -> dict[str, dict[str, str]]:
        """Return the digests of the project's files that each checker, `setup` and `state` uses."""
        environments = self.runner.environments
        steps = environments.step_files.digest_files() if environments else {}
        return self.grading.checkers.digest_files() | steps

    def new_run(self, source: SourceRevision) -> Run:
        """Return a run of this version that has every case and no trial yet."""
        project = self.project
        environment = self._request.environment
        now = datetime.now(UTC)
        is_uncommitted = bool(source.commit) and has_uncommitted_changes(project.root, environment)
        sanitizer = Sanitizer(self._request.redactor)
        return Run(
            format="agentgate-run",
            version=VERSION,
            id=f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(3)}",
            started=now.isoformat(timespec="seconds"),
            agentgate=__version__,
            kind=project.kind,
            config=str(project.loaded_from),
            flags=project.options.flags,
            source=source,
            policy=build_policy(project.config),
            notes=(*project.notes, *self.runner.agent.list_notes(project.cases)),
            shared_recordings=self._capture.shared_digests() if self._capture else (),
            files=provenance.describe_input_files(project, self.redactor),
            environment=provenance.describe_environment(
                environment, in_container=self._request.in_container, uncommitted=is_uncommitted
            ),
            models=provenance.list_configured_models(project.config),
            cases=[self._new_case_record(case, sanitizer) for case in self.cases],
        )

    def use_baseline(self, baseline: Run) -> None:
        """Let the judges reuse what they said of the baseline's replies, instead of being asked again."""
        if self.grading.asks_a_model:
            old_checks = {case.key: case.checks for case in baseline.cases}
            self.grader.new_checks = {
                case.key: case.checks.keys() - old_checks[case.key]
                for case in self.cases
                if case.key in old_checks
            }
        self.grading.judges.cache.remember(result for trial in baseline.trials() for result in trial.opinions)

    def _new_case_record(self, case: Case, sanitizer: Sanitizer) -> CaseRecord:
        return CaseRecord(
            suite=case.suite,
            id=case.id,
            place=case.place,
            input=sanitizer.clean_value(case.input),
            input_id=canonical.digest(case.identity),
            checks=tuple(sorted(case.checks)),
            tags=case.tags,
            known_failure=case.known_failure and sanitizer.clean_message(case.known_failure),
            recording=self._capture.digest(case.key) if self._capture else "",
            user_messages=case.user_messages,
        )


class _ModelClientWithoutKeys(ModelClient):
    def require(self, model: str, *, embeddings: bool = False) -> None:
        """No call will be made, so no key is needed."""


def _needs_capture(request: RunRequest, project: Project, suites: Iterable[str]) -> bool:
    """Return whether there is a process to observe, or the user asks to record, replay or trace."""
    if request.recording_sink or request.trace_sink or project.kind in ("replayed", "replayed-tools"):
        return True
    return any(project.config.agent_for_suite(suite).starts_process for suite in suites)


def _refuse_simulated_users(cases: Sequence[Case]) -> None:
    if case := next((case for case in cases if case.user), None):
        raise UsageError(
            f"the case `{case.id}` has a simulated user, which cannot be recorded or replayed",
            place=case.place,
            hint="Choose other cases with `--suite`. Tapes reuse its calls without a recording.",
        )


def _refuse_judges_in_replay(project: Project, cases: Sequence[Case]) -> None:
    """A replay promises to stay offline, and skipping a check would give a false pass."""
    if project.kind != "replayed" or project.config.replay.judge == "live":
        return
    for case in cases:
        if any(part.model_requirement for check in case.checks.values() for part in walk_check(check)):
            raise UsageError(
                f"the case `{case.id}` has a check that asks a model, and a replay calls none",
                place=case.place,
                hint="Allow those calls with `replay: {judge: live}`, or choose other cases with `--suite`.",
            )
