"""Takes a simulated agent through the product's gate, with every trial live."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from agentgate.errors import Place
from agentgate.gate.baseline_gate import BaselineGate
from agentgate.gate.change_gate import ChangeGate
from agentgate.records.failure import Failure, Problem
from agentgate.records.policy import Policy, SuitePolicy
from agentgate.records.reply import Usage
from agentgate.records.run import FORMAT, RULES_VERSION, VERSION, BaseVersion, CaseRecord, Run, SourceRevision
from agentgate.records.trial import BASE_ROLES, Outcome, Trial, TrialRole
from agentgate.records.verdict import Decision
from benchmarks.reuse.conversations import Conversation

PROMPT = "prompt"
START = datetime(2027, 1, 4, tzinfo=UTC)
_FAILURES = (Failure(Problem.DIFFERS, "output", check="check"),)
_POLICY = Policy((SuitePolicy("airline"),), (), false_block_rate=0.01, report_only=False, max_cost_rise=0.25)


@dataclass(frozen=True)
class Commit:
    """How one commit of the agent behaves. A *part* is a tool's name, or `PROMPT`."""

    edits: Mapping[str, int] = field(default_factory=dict)
    """How often each part has been edited. An edit changes the requests of the trials that use the part."""
    harm: Mapping[str, float] = field(default_factory=dict)
    """The share of the passing trials that use a part which the model then gets wrong."""
    bugs: Mapping[int, float] = field(default_factory=dict)
    """For a case, how often the code after the model spoils a right answer."""

    def edit(self, part: str, harm: float = 0.0) -> "Commit":
        edits = {**self.edits, part: self.edits.get(part, 0) + 1}
        return replace(self, edits=edits, harm={**self.harm, part: harm})


class LiveSimulation:
    """Runs commits through the gate, and counts the model calls that this takes."""

    def __init__(self, tasks: Sequence[Sequence[Conversation]], seed: int, *, has_base: bool = True) -> None:
        self.tasks = tasks
        self.random = random.Random(seed)
        self.now = START
        self.model_calls = 0
        self._has_base = has_base

    def merge(self, commit: Commit, previous: Run | None) -> Run:
        """Return the baseline after a merge, or the first baseline."""
        run = self._start_run(commit)
        if previous:
            self.prepare(run, previous, commit, commit, None, is_merge=True)
        gate = BaselineGate(run, previous)
        self._finish(gate, run, lambda role: commit)
        assert gate.baseline is not None
        return gate.baseline

    def push(self, head: Commit, base: Commit, baseline: Run, earlier: Run | None = None) -> Decision:
        """Return the decision on one push to a pull request."""
        run = self._start_run(head)
        if self._has_base:
            run.base = BaseVersion("base", is_proved=True)
        self.prepare(run, baseline, head, base, earlier, is_merge=False)
        return self._finish(ChangeGate(run, baseline), run, lambda role: base if role in BASE_ROLES else head)

    def prepare(
        self, run: Run, baseline: Run, head: Commit, base: Commit, earlier: Run | None, *, is_merge: bool
    ) -> None:
        """Do whatever comes before the live trials, which here is nothing."""

    def run_live_trial(self, commit: Commit, case: int, role: TrialRole) -> Trial:
        conversation = self.random.choice(self.tasks[case])
        self.model_calls += conversation.model_calls
        harms = [commit.harm.get(part, 0) for part in (PROMPT, *conversation.tools)]
        is_right = conversation.passes and all(self.random.random() >= harm for harm in harms)
        reply_id = f"{self.random.getrandbits(48):x}"
        return self.add_tape(
            self.grade(commit, case, is_right, reply_id, role), commit, conversation, is_right
        )

    def add_tape(self, trial: Trial, commit: Commit, conversation: Conversation, is_right: bool) -> Trial:
        return trial

    def grade(self, commit: Commit, case: int, is_right: bool, reply_id: str, role: TrialRole) -> Trial:
        """Return the trial that the code after the model makes of the model's answer."""
        if is_right and self.random.random() >= commit.bugs.get(case, 0):
            return Trial(Outcome.PASSED, Usage(), role, score=1.0, reply_id=reply_id)
        return Trial(Outcome.FAILED, Usage(), role, reply_id=reply_id, failures=_FAILURES)

    def _finish(
        self, gate: BaselineGate | ChangeGate, run: Run, choose: Callable[[TrialRole], Commit]
    ) -> Decision:
        while (findings := gate.assess()).wanted:
            for (case, role), count in findings.wanted.items():
                run.cases[case].trials += [
                    self.run_live_trial(choose(role), case, role) for _ in range(count)
                ]
        return gate.decide(findings)

    def _start_run(self, commit: Commit) -> Run:
        cases = [
            CaseRecord("airline", f"task-{number}", Place("cases.jsonl"), "", str(number), ("check",))
            for number in range(len(self.tasks))
        ]
        return Run(
            format=FORMAT,
            version=VERSION,
            id=f"{self.random.getrandbits(48):x}",
            started=self.now.isoformat(),
            agentgate="",
            kind="live",
            config="agentgate.yaml",
            source=SourceRevision(),
            policy=_POLICY,
            rules_version=RULES_VERSION,
            fingerprint=repr(commit),
            cases=cases,
        )
