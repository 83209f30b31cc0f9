"""Two studies of `pipeline improve`, through the real pipeline on the tests' loopback model.

python -m benchmarks.improve noise [RUNS]     how often an edit that does nothing is kept
python -m benchmarks.improve search [SEEDS]   the search against gepa 0.1.4, at equal agent calls
"""

import random
import re
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

from agentgate.optimize.ablation import prune_edits
from agentgate.optimize.budget import OptimizationBudget
from agentgate.optimize.improver import ImprovementOutcome, PromptImprover
from agentgate.optimize.measurement import RecheckAllowance
from agentgate.optimize.plan import plan_improvement
from agentgate.optimize.safety import SafetyGuard
from agentgate.optimize.search import PromptSearch, SearchGoal
from agentgate.stats.intervals import estimate_difference, wilson_interval
from agentgate.stats.tally import Tally
from tests.fakes.providers import FakeProviders
from tests.optimize import router
from tests.project import Project

BUDGET = 300
SURE, UNSURE = 0.95, 0.1


def noise(project, fake, scratch, runs=500):
    router.set_up(project, router.requests(6))
    for kind, luck in router.LUCKS.items():
        kept = tested = 0
        for seed in range(runs):
            fake.answer, purse = router.Desk(router.chatter, luck(seed)), OptimizationBudget()
            fake.calls.clear()
            cases, measure, propose = router.in_process(project, scratch, purse)
            plan = plan_improvement(cases, SearchGoal(0.95, 5, 1), purse)
            result = PromptImprover(
                router.PROMPT, plan, measure, propose, purse, coin=random.Random(seed)
            ).run()
            assert result.error is None, result.error
            kept, tested = kept + (result.ending is ImprovementOutcome.IMPROVED), tested + bool(result.test)
        high = wilson_interval(Tally(kept, runs)).high
        print(
            f"luck {kind}: kept {kept} of {runs} (at most {high:.1%}); {tested} reached the test", flush=True
        )


class World:
    """The agent is flaky, and the optimiser is right half the time."""

    def __init__(self, seed):
        self._seed, self._asked = seed, Counter()

    def agent(self, prompt, text):
        self._asked[text] += 1
        coin, team = random.Random(f"{self._seed} {text} {self._asked[text]}"), router.TEAMS[text.split()[0]]
        return team if coin.random() < (SURE if router.route(prompt, text) == team else UNSURE) else "unsure"

    def writer(self, call):
        self._asked["writer"] += 1
        coin, failures = random.Random(f"{self._seed} {self._asked['writer']}"), router.failures_in(call)
        known = [word for word in router.TEAMS if f"Send {word} " in call.text.partition("END PROMPT")[0]]
        lines = []
        for text, team in coin.sample(failures, min(3, len(failures))):
            rule = f"Send {text.split()[0]} to {team}."
            harmful = f"{rule} Send {coin.choice(known)} to nobody."
            kinds = [rule, router.by_heart([(text, team)]), f"Mind {router.filler(coin.random())}.", harmful]
            lines += coin.choices(kinds, [50, 20, 15, 15])
        return router.adding(*lines)


def true_score(prompt):
    """On requests that no search has seen."""
    return fmean(
        SURE if router.route(prompt, word) == team else UNSURE for word, team in router.TEAMS.items()
    )


class Unchecked(PromptSearch):
    """Takes or leaves a round's edits together, as gepa does with a proposal."""

    def _alone(self, attempt, probe, known):
        return ""


def with_loop(cases, measure, propose, purse, seed, start, budget, kind=PromptSearch):
    purse.max_calls = budget
    first = measure(start, cases, 1)
    spare = RecheckAllowance(measure, purse, budget)
    search = kind(
        measure, propose, purse, SafetyGuard(start, cases, spare), SearchGoal(1, 100, 1), cases, start, first
    )
    search.run(lambda done: None)
    taken = [it for done in search.rounds for it in done.attempts if it.taken and it.helped]
    return prune_edits(start, taken, spare, 0) if kind is PromptSearch else search.text


def with_gepa(cases, measure, propose, purse, seed, start, budget, minibatch=3, edits=3):
    """It gets the same optimiser and trials. It takes one text a proposal, so the edits go in together."""
    import gepa

    class Adapter:
        def evaluate(self, batch, candidate, capture_traces=False):
            scores = measure(candidate["prompt"], list({case.key: case for case in batch}.values()), 1)
            records = {case.key: case for case in scores.run.cases}
            traces = [records[case.key] for case in batch]
            return gepa.EvaluationBatch(traces, [scores.of[case.key] for case in batch], traces)

        def make_reflective_dataset(self, candidate, batch, components):
            return {
                "prompt": [{"case": c} for c, s in zip(batch.outputs, batch.scores, strict=True) if s < 1]
            }

        def propose_new_texts(self, candidate, dataset, components):
            text = candidate["prompt"]
            for edit in propose(text, [row["case"] for row in dataset["prompt"]], []).edits[:edits]:
                with suppress(ValueError):
                    text = edit.apply(text)
            return {"prompt": text}

    result = gepa.optimize(
        {"prompt": start},
        list(cases),
        adapter=Adapter(),
        reflection_minibatch_size=minibatch,
        # It looks at its budget between steps, and may overrun it by one.
        stop_callbacks=lambda state: purse.agent_calls >= budget,
        logger=SimpleNamespace(log=lambda message: None),
        seed=seed,
    )
    return result.best_candidate["prompt"]


METHODS = {
    "loop": with_loop,
    "loop, unchecked": lambda *given: with_loop(*given, kind=Unchecked),
    "gepa": with_gepa,
    "gepa, minibatch 8": lambda *given: with_gepa(*given, minibatch=8),
    "gepa, one edit": lambda *given: with_gepa(*given, edits=1),
}


def search(project, fake, scratch, seeds=20):
    router.set_up(project, router.requests(4, router.TEAMS))
    useful = f"You|Never|Send ({'|'.join(router.TEAMS)}) "
    for missing in (2, 7):
        rules = [f"Send {word} to {team}.\n" for word, team in router.TEAMS.items()]
        start = router.PROMPT + "".join(rules[1:-missing])
        print(f"{missing} of 8 rules missing: the prompt starts at {true_score(start):.2f} of {SURE}")
        scores = {}
        for name, method in METHODS.items():
            scores[name], purses, lengths = [], [], []
            for seed in range(seeds):
                world = World(seed)
                fake.answer = router.Desk(world.writer, world.agent)
                fake.calls.clear()
                purses.append(OptimizationBudget())
                text = method(
                    *router.in_process(project, scratch, purses[-1]), purses[-1], seed, start, BUDGET
                )
                scores[name].append(true_score(text))
                lengths.append(sum(not re.match(useful, line) for line in text.splitlines()))
            gap = estimate_difference(scores["loop"], scores[name])
            print(
                f"  {name:<18} true score {fmean(scores[name]):.2f}"
                f"  against the loop {gap.estimate:+.2f} ({gap.low:+.2f} to {gap.high:+.2f})"
                f"  agent calls {fmean(p.agent_calls for p in purses):.0f}"
                f"  optimiser calls {fmean(p.optimizer_calls for p in purses):.1f}"
                f"  useless lines {fmean(lengths):.1f}",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, FakeProviders() as providers:
        shop = Project(Path(folder, "project"))
        shop.env |= providers.env
        {"noise": noise, "search": search}[sys.argv[1]](
            shop, providers, Path(folder), *map(int, sys.argv[2:])
        )
