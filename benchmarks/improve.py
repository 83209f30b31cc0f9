"""Two studies of `pipeline improve`, run through the real gate against the tests' fake routing model.

python -m benchmarks.improve noise [RUNS]     how often an edit that does nothing is kept
python -m benchmarks.improve search [SEEDS]   the search against gepa 0.1.4, at equal agent calls
"""

import asyncio
import random
import re
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

from agentgate.optimize.ablation import prune_edits
from agentgate.optimize.budget import OptimizationBudget
from agentgate.optimize.improver import ImprovementOutcome, PromptImprover
from agentgate.optimize.measurement import MeasurePrompt, RecheckAllowance
from agentgate.optimize.plan import plan_improvement
from agentgate.optimize.proposals import ProposeEdits
from agentgate.optimize.safety import SafetyGuard
from agentgate.optimize.search import PromptSearch, SearchGoal
from agentgate.stats.intervals import estimate_difference, wilson_interval
from agentgate.stats.tally import Tally
from tests.fakes.providers import FakeProviders
from tests.optimize import router
from tests.project import Project

MAX_AGENT_CALLS = 300
PASS_RATE_WITH_RULE = 0.95
PASS_RATE_WITHOUT_RULE = 0.1
USEFUL_LINE = re.compile(f"You|Never|Send ({'|'.join(router.TEAMS)}) ")


def study_noise(project, fake, folder, runs=500):
    """Print how often a useless edit is kept, for each kind of agent that ignores its prompt."""
    router.write_project(project, router.make_routing_cases(6))
    for kind, make_agent in router.RANDOM_AGENTS.items():
        kept = tested = 0
        for seed in range(runs):
            fake.answer = router.RouterModels(router.propose_useless_lines, make_agent(seed))
            fake.calls.clear()
            budget = OptimizationBudget()
            cases, measure, propose = router.build_components(project, folder, budget)
            plan = plan_improvement(cases, SearchGoal(target=0.95, rounds=5, runs=1), budget)
            improver = PromptImprover(router.PROMPT, plan, measure, propose, budget, rng=random.Random(seed))
            result = asyncio.run(improver.run())
            assert result.error is None, result.error
            kept += result.outcome is ImprovementOutcome.IMPROVED
            tested += result.test is not None
        high = wilson_interval(Tally(kept, runs)).high
        print(
            f"luck {kind}: kept {kept} of {runs} (at most {high:.1%}); {tested} reached the test", flush=True
        )


class NoisyModels:
    """A flaky agent, and an optimiser whose edits are right half the time."""

    def __init__(self, seed):
        self._seed = seed
        self._times_asked = Counter()

    def agent(self, prompt, text):
        self._times_asked[text] += 1
        rng = random.Random(f"{self._seed} {text} {self._times_asked[text]}")
        team = router.TEAMS[text.split()[0]]
        return team if rng.random() < compute_pass_rate(prompt, text, team) else "unsure"

    def writer(self, call):
        self._times_asked["writer"] += 1
        rng = random.Random(f"{self._seed} {self._times_asked['writer']}")
        failures = router.parse_failures(call)
        prompt = call.text.partition("END PROMPT")[0]
        routed_topics = [topic for topic in router.TEAMS if f"Send {topic} " in prompt]
        lines = []
        for text, team in rng.sample(failures, min(3, len(failures))):
            correct = f"Send {text.split()[0]} to {team}."
            harmful = f"{correct} Send {rng.choice(routed_topics)} to nobody."
            memorised = router.memorise([(text, team)])
            useless = f"Mind {router.make_unique_words(rng.random())}."
            lines += rng.choices([correct, memorised, useless, harmful], [50, 20, 15, 15])
        return router.propose_lines(*lines)


def compute_pass_rate(prompt, text, team):
    if router.route(prompt, text) == team:
        return PASS_RATE_WITH_RULE
    return PASS_RATE_WITHOUT_RULE


def compute_true_score(prompt):
    """Return the prompt's expected score on requests that no search has seen."""
    return fmean(compute_pass_rate(prompt, topic, team) for topic, team in router.TEAMS.items())


@dataclass
class SearchProblem:
    """What every search method is given."""

    cases: list
    measure: MeasurePrompt
    propose: ProposeEdits
    budget: OptimizationBudget
    seed: int
    prompt: str


class UncheckedSearch(PromptSearch):
    """Accepts or rejects a round's edits together, as gepa does with a proposal."""

    async def _test_edit_alone(self, attempt, cases, known_scores):
        return ""


def search_with_agentgate(problem, search_type=PromptSearch):
    async def search():
        problem.budget.max_calls = MAX_AGENT_CALLS
        scores = await problem.measure(problem.prompt, problem.cases, 1)
        allowance = RecheckAllowance(problem.measure, problem.budget, MAX_AGENT_CALLS)
        prompt_search = search_type(
            problem.measure,
            problem.propose,
            problem.budget,
            SafetyGuard(problem.prompt, problem.cases, allowance),
            SearchGoal(target=1, rounds=100, runs=1),
            problem.cases,
            problem.prompt,
            scores,
        )
        await prompt_search.run(lambda search_round: None)
        if search_type is UncheckedSearch:
            return prompt_search.best_prompt
        attempts = (attempt for search_round in prompt_search.rounds for attempt in search_round.attempts)
        accepted = [attempt for attempt in attempts if attempt.accepted and attempt.helped_cases]
        return await prune_edits(problem.prompt, accepted, allowance, 0)

    return asyncio.run(search())


def search_with_gepa(problem, minibatch=3, max_edits=3):
    """Give gepa the same optimiser and trials. It takes one text per proposal, so edits go in together."""
    import gepa

    class Adapter:
        def evaluate(self, batch, candidate, capture_traces=False):
            distinct_cases = list({case.key: case for case in batch}.values())
            scores = asyncio.run(problem.measure(candidate["prompt"], distinct_cases, 1))
            records = {case.key: case for case in scores.run.cases}
            traces = [records[case.key] for case in batch]
            return gepa.EvaluationBatch(traces, [scores.by_case[case.key] for case in batch], traces)

        def make_reflective_dataset(self, candidate, batch, components):
            results = zip(batch.outputs, batch.scores, strict=True)
            return {"prompt": [{"case": case} for case, score in results if score < 1]}

        def propose_new_texts(self, candidate, dataset, components):
            prompt = candidate["prompt"]
            proposal = asyncio.run(problem.propose(prompt, [row["case"] for row in dataset["prompt"]], []))
            for edit in proposal.edits[:max_edits]:
                with suppress(ValueError):
                    prompt = edit.apply(prompt)
            return {"prompt": prompt}

    result = gepa.optimize(
        {"prompt": problem.prompt},
        list(problem.cases),
        adapter=Adapter(),
        reflection_minibatch_size=minibatch,
        # gepa checks its budget between steps, so it may overrun it by one step.
        stop_callbacks=lambda state: problem.budget.agent_calls >= MAX_AGENT_CALLS,
        logger=SimpleNamespace(log=lambda message: None),
        seed=problem.seed,
    )
    return result.best_candidate["prompt"]


METHODS = {
    "loop": search_with_agentgate,
    "loop, unchecked": partial(search_with_agentgate, search_type=UncheckedSearch),
    "gepa": search_with_gepa,
    "gepa, minibatch 8": partial(search_with_gepa, minibatch=8),
    "gepa, one edit": partial(search_with_gepa, max_edits=1),
}


def study_search(project, fake, folder, seeds=20):
    """Print each method's true score and cost, starting from prompts that lack a few or most rules."""
    router.write_project(project, router.make_routing_cases(4, router.TEAMS))
    rules = [f"Send {topic} to {team}.\n" for topic, team in router.TEAMS.items()]
    for missing in (2, 7):
        start = router.PROMPT + "".join(rules[1:-missing])
        print(
            f"{missing} of 8 rules missing: the prompt starts at {compute_true_score(start):.2f}"
            f" of {PASS_RATE_WITH_RULE}"
        )
        scores = {name: [] for name in METHODS}
        for name, method in METHODS.items():
            budgets = []
            useless_lines = []
            for seed in range(seeds):
                models = NoisyModels(seed)
                fake.answer = router.RouterModels(models.writer, models.agent)
                fake.calls.clear()
                budget = OptimizationBudget()
                cases, measure, propose = router.build_components(project, folder, budget)
                prompt = method(SearchProblem(cases, measure, propose, budget, seed, start))
                budgets.append(budget)
                scores[name].append(compute_true_score(prompt))
                useless_lines.append(sum(not USEFUL_LINE.match(line) for line in prompt.splitlines()))
            gap = estimate_difference(scores["loop"], scores[name])
            print(
                f"  {name:<18} true score {fmean(scores[name]):.2f}"
                f"  against the loop {gap.estimate:+.2f} ({gap.low:+.2f} to {gap.high:+.2f})"
                f"  agent calls {fmean(budget.agent_calls for budget in budgets):.0f}"
                f"  optimiser calls {fmean(budget.optimizer_calls for budget in budgets):.1f}"
                f"  useless lines {fmean(useless_lines):.1f}",
                flush=True,
            )


def main():
    study = {"noise": study_noise, "search": study_search}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder, FakeProviders() as providers:
        project = Project(Path(folder, "project"))
        project.env |= providers.env
        study(project, providers, Path(folder), *map(int, sys.argv[2:]))


if __name__ == "__main__":
    main()
