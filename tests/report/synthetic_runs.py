"""Builds runs with random outcomes and no agent, for tests that need hundreds of them."""

from agentgate.errors import Place
from agentgate.records.policy import Policy, SuitePolicy
from agentgate.records.reply import Usage
from agentgate.records.run import CaseRecord, Run, SourceRevision
from agentgate.records.trial import Outcome, Trial


def make_random_run(rates, trials, coin):
    def case(number, rate):
        outcomes = (Outcome.PASSED if coin.random() < rate else Outcome.FAILED for _ in range(trials))
        tried = [Trial(outcome, Usage()) for outcome in outcomes]
        return CaseRecord("main", f"c{number}", Place("cases"), "", "same", ("check",), trials=tried)

    about = {
        "id": "run",
        "started": "",
        "agentgate": "",
        "kind": "live",
        "config": "",
        "source": SourceRevision(),
    }
    policy = Policy((SuitePolicy("main"),), (), 0.01, False, None)
    cases = [case(number, rate) for number, rate in enumerate(rates)]
    return Run(format="agentgate-run", version=1, policy=policy, cases=cases, **about)
