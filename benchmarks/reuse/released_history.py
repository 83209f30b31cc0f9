"""Prints the model calls of the simulated history under release 1.0.0, whose package must be importable.

That release runs every case live on every push and merge, so what a pull request changes does not matter.
Its modules have other names than today's, and are imported by name.
"""

import random
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.reuse.conversations import read_tasks

_runs = import_module("agentgate.model.run")
_policies = import_module("agentgate.model.policy")
_failures = import_module("agentgate.model.failure")
_Usage = import_module("agentgate.model.reply").Usage
_Place = import_module("agentgate.errors").Place
_ChangeGate = import_module("agentgate.gate.decide").ChangeGate
_BaselineGate = import_module("agentgate.gate.baseline").BaselineGate


class ReleasedHistory:
    """Runs the release's own gates on trials that are drawn as in `LiveSimulation`."""

    def __init__(self, file: Path) -> None:
        self._tasks = read_tasks(file)
        self._random = random.Random(0)
        self._model_calls = 0

    def count_model_calls(self, pull_requests: int) -> int:
        """Return the calls after the first baseline, with two pushes and a merge for each pull request."""
        baseline = self._finish(_BaselineGate, None).baseline
        self._model_calls = 0
        for _ in range(pull_requests):
            self._finish(_ChangeGate, baseline)
            self._finish(_ChangeGate, baseline)
            baseline = self._finish(_BaselineGate, baseline).baseline
        return self._model_calls

    def _finish(self, gate_type: Any, baseline: Any) -> Any:
        run = _runs.Run(
            format="agentgate-run",
            version=1,
            id="",
            started="",
            agentgate="",
            kind="live",
            config="agentgate.yaml",
            source=_runs.Source(),
            policy=_policies.Policy((_policies.SuitePolicy("airline"),), (), 0.01, False, 0.25),
            base=_runs.Base("base") if gate_type is _ChangeGate else None,
            cases=[
                _runs.CaseRecord("airline", f"task-{number}", _Place(""), "", str(number), ("check",))
                for number in range(len(self._tasks))
            ],
        )
        gate = gate_type(run, baseline)
        while (findings := gate.assess()).wanted:
            for (case, role), count in findings.wanted.items():
                run.cases[case].trials += [self._run_trial(case, role) for _ in range(count)]
        gate.decide(findings)
        return gate

    def _run_trial(self, case: int, role: Any) -> Any:
        conversation = self._random.choice(self._tasks[case])
        self._model_calls += conversation.model_calls
        reply_id = f"{self._random.getrandbits(48):x}"
        if conversation.passes:
            return _runs.Trial(_runs.Outcome.PASSED, _Usage(), role, score=1.0, reply_id=reply_id)
        failure = _failures.Failure(_failures.Problem.DIFFERS, "output", check="check")
        return _runs.Trial(_runs.Outcome.FAILED, _Usage(), role, reply_id=reply_id, failures=(failure,))


if __name__ == "__main__":
    print(ReleasedHistory(Path(sys.argv[1])).count_model_calls(int(sys.argv[2])))
