"""Builds runs in memory, so that the gate's rules can be tested without an agent.

A case is written as its trials, one letter each: `P`assed, `F`ailed, `C`rashed, `O`utage or `I`ncomplete.
"""

from dataclasses import replace

from agentgate.errors import Place
from agentgate.gate.baseline_gate import BaselineGate
from agentgate.gate.change_gate import ChangeGate, compare_runs
from agentgate.records.contracts import FailureMode
from agentgate.records.failure import Failure, Problem
from agentgate.records.policy import ContractPolicy, Policy, SuitePolicy
from agentgate.records.reply import Reply, Usage
from agentgate.records.run import RULES_VERSION, CaseRecord, Run, SourceRevision
from agentgate.records.trial import AssertionResult, ContractResult, Outcome, Trial, TrialRole

OUTCOMES = {outcome[0].upper(): outcome for outcome in Outcome}
RELIABLE = "P" * 10
BROKEN = "F" * 10


def build_trials(letters, role=TrialRole.SAMPLE, *, check="check", usage=None, **fields):
    """`check` is the one that a failed trial fails."""
    trials = []
    for letter in letters:
        trial = Trial(OUTCOMES[letter], Usage(**usage or {}), role, float(letter == "P"))
        if letter in "PF":
            failures = (Failure(Problem.DIFFERS, "output", check=check),) * (letter == "F")
            trial = replace(trial, reply=Reply(letter), reply_id=letter, failures=failures)
        trials.append(replace(trial, **fields))
    return trials


def build_case(*parts, suite="main", id="", input_id="input", checks=("check",), **fields):
    """Each part is a string of letters or a list of trials."""
    trials = [trial for part in parts for trial in (build_trials(part) if isinstance(part, str) else part)]
    return CaseRecord(suite, id, Place("cases.yaml", 1), "?", input_id, checks, trials=trials, **fields)


def build_policy(suite=None, *, contracts=(), **settings):
    """The suites are `main`, with the settings in `suite`, and `other`."""
    suites = (SuitePolicy("main", **suite or {}), SuitePolicy("other"))
    return replace(Policy(suites, tuple(contracts), 0.01, False, 0.25), **settings)


def build_run(*cases, kind="live", policy=None, commit="", rules_version=RULES_VERSION, **fields):
    """A case with no id is named by its position: `c0`, `c1` and so on."""
    records = [case if isinstance(case, CaseRecord) else build_case(case) for case in cases]
    return Run(
        format="agentgate-run",
        version=1,
        id="",
        started="",
        agentgate="",
        config="agentgate.yaml",
        kind=kind,
        source=SourceRevision(commit),
        policy=policy or build_policy(),
        rules_version=rules_version,
        cases=[
            replace(case, id=case.id or f"c{number}", trials=list(case.trials))
            for number, case in enumerate(records)
        ],
        **fields,
    )


def build_contract(mode=FailureMode.HARD_FAIL, *assertions, name="safe", suites=("main",)):
    return ContractPolicy(name, mode, suites, assertions)


def build_contract_trials(letters, role=TrialRole.SAMPLE, *, observed="refund", name="safe", **fields):
    """Build passing trials in which a contract is `H`eld, `V`iolated or `U`nobserved."""
    trials = []
    for letter in letters:
        failure = Failure(Problem.FORBIDDEN_CALL, "tool") if letter == "V" else None
        held = {"H": True, "V": False, "U": None}[letter]
        result = ContractResult(name, (AssertionResult("forbidden_tools", held, observed, failure),))
        trials += build_trials("P", role, contracts=(result,), **fields)
    return trials


def summarize(decision):
    """Return `pass`, or the reasons as in `fail: regression, review: weakened`."""
    return ", ".join(f"{reason.verdict}: {reason.cause}" for reason in decision.reasons) or "pass"


def decide(run, baseline=None):
    return summarize(compare_runs(run, baseline))


def drive(gate, run, answer):
    """Make the trials that a gate asks for, as the runner does. `answer(case, role)` gives the next one."""
    while (findings := gate.assess()).wanted:
        for (index, role), count in findings.wanted.items():
            case = run.cases[index]
            for _ in range(count):
                trials = answer(case, role)
                case.trials += build_trials(trials, role) if isinstance(trials, str) else trials
            assert len(case.trials) < 300
    return gate.decide(findings)


def run_change(run, baseline, answer):
    return summarize(drive(ChangeGate(run, baseline), run, answer))


def run_merge(run, previous, answer, accept=()):
    """Return the summary of a run on the default branch, and the baseline that it stores."""
    gate = BaselineGate(run, previous, accept)
    return summarize(drive(gate, run, answer)), gate.baseline


def repeat(**patterns):
    """Return an agent whose named cases cycle through these letters, in each role. The others pass."""

    def answer(case, role):
        pattern = patterns.get(case.id, "P")
        return pattern[sum(trial.role is role for trial in case.trials) % len(pattern)]

    return answer
