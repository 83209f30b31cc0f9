"""Plans `pipeline improve` before any call: the split of the cases, the calls it needs, and warnings."""

from collections.abc import Sequence

from agentgate.errors import UsageError
from agentgate.optimize.budget import OptimizationBudget, count_agent_calls
from agentgate.optimize.proposals import MAX_EDITS
from agentgate.optimize.search import SearchGoal
from agentgate.optimize.split import CaseSplit, split_cases
from agentgate.phrase import pluralize
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.records.case_kinds import CaseKind, classify_case
from agentgate.stats.sign_flip import count_gains_needed

SIGNIFICANCE_LEVEL = 1 / 32
"""How often an edit that does nothing may pass the held-out test. Five gains and no loss just reach it."""
MIN_GAINS = count_gains_needed(SIGNIFICANCE_LEVEL)
"""The fewest held-out cases that must improve for the test to pass."""
MAX_CASES = 5000
"""Cases are limited because each may be run fifty times."""
_RECOMMENDED_HELD_OUT = 3 * MIN_GAINS
_RECHECK_TRIALS_PER_CASE = 10
_ADD_CASES_HINT = "Add cases that differ from each other, for example with `agentgate generate`."


@record
class ImprovementPlan:
    """The split and goal of one optimisation, from which the agent calls of each stage follow."""

    split: CaseSplit
    goal: SearchGoal
    earlier_tests: int = 0
    """How many edits have failed the test on some of these held-out cases since one last passed."""

    @property
    def cases(self) -> tuple[Case, ...]:
        return (*self.split.training, *self.split.held_out)

    @property
    def final_calls(self) -> int:
        """The agent calls after the search.

        The edited prompt runs on the training cases. Then both prompts run on the held-out cases twice:
        for the test, and for the estimate of the gain.
        """
        training_calls = count_agent_calls(self.split.training, self.goal.runs)
        held_out_calls = count_agent_calls(self.split.held_out, self.goal.runs)
        return training_calls + 4 * held_out_calls

    @property
    def safety_calls(self) -> int:
        return count_agent_calls(self.cases, _RECHECK_TRIALS_PER_CASE)

    @property
    def ablation_calls(self) -> int:
        return count_agent_calls(self.split.training, _RECHECK_TRIALS_PER_CASE)

    @property
    def max_calls(self) -> int:
        search_passes = self.goal.rounds * (MAX_EDITS + 3)
        return self.count_calls(search_passes) + self.safety_calls + self.ablation_calls

    def count_calls(self, search_passes: int) -> int:
        """Return the essential agent calls if the search runs the training cases this many times."""
        initial_calls = count_agent_calls(self.cases, self.goal.runs)
        return initial_calls + count_agent_calls(self.split.training, search_passes) + self.final_calls

    def list_warnings(self) -> list[str]:
        """Return the reasons why a result from these cases would be weaker than it looks."""
        warnings = []
        distinct_cases = len(self.split.held_out_groups)
        if distinct_cases < _RECOMMENDED_HELD_OUT:
            warnings.append(
                f"With {distinct_cases} distinct held-out cases, an edit must mend {MIN_GAINS} or more of"
                " them to be told from luck."
            )
        if self.split.templated:
            warnings.append(
                "Most cases follow a few patterns, so a gain would be shown for such inputs only."
            )
        if self.earlier_tests > 0:
            # This is the union bound over the earlier tests and this one.
            error_rate = min((self.earlier_tests + 1) * SIGNIFICANCE_LEVEL, 1)
            warnings.append(
                f"These held-out cases have already turned down {pluralize(self.earlier_tests, 'edit')}."
                f" Over all the tries, luck has a chance of up to {error_rate:.0%} to pass. Add new cases."
            )
        if not any(CaseKind.INJECTION in classify_case(case.tags) for case in self.cases):
            warnings.append(
                "No case here is tagged `injection`, so a loss of injection resistance would go unseen."
            )
        return warnings


def plan_improvement(cases: Sequence[Case], goal: SearchGoal, budget: OptimizationBudget) -> ImprovementPlan:
    """Split the cases. Raises `UsageError` if these cases or this budget could not give a result."""
    if len(cases) > MAX_CASES:
        hint = "Choose some with `--suite`, `--tag` or `--case`."
        raise UsageError(f"it works on at most {MAX_CASES:,} cases, and there are {len(cases):,}", hint=hint)
    plan = ImprovementPlan(split_cases(cases, MIN_GAINS), goal)
    distinct_cases = len(plan.split.held_out_groups)
    if distinct_cases < MIN_GAINS:
        raise UsageError(
            f"too few cases to show an improvement: {pluralize(len(cases), 'case')} would leave"
            f" {distinct_cases} to hold out, counting near-duplicates as one, and it takes {MIN_GAINS}",
            hint=f"{_ADD_CASES_HINT} {2 * MIN_GAINS} is the least, and {2 * _RECOMMENDED_HELD_OUT} or more is"
            " better.",
        )
    calls_for_one_edit = plan.count_calls(search_passes=2)
    if budget.max_calls is not None and budget.max_calls < calls_for_one_edit:
        message = f"trying and testing one edit takes up to {calls_for_one_edit:,} agent calls"
        raise UsageError(message, hint="Raise `--max-calls`, or lower `--runs`.")
    return plan
