"""Seeded random cases get the same scores from the real command line as from Agentura's formulas."""

import random
import re

import pytest

from tests.datasets.importers.support import make_conversation, write_agentura

WORDS = ["a", "A", "plan", "Plan,", "pro", "12", "1.5", "x_y", "it's", "go!", " ", "\n", "\t", "(b)"]
THRESHOLD = 0.6


def split_words(text):
    return set(re.findall("[a-z0-9]+", text.lower()))


FORMULAS = {
    "exact_match": lambda out, expected: out.strip().lower() == expected.strip().lower(),
    "contains": lambda out, expected: expected.lower() in out.lower(),
    "fuzzy_match": lambda out, expected: (
        len(split_words(out) & split_words(expected)) / len(split_words(out) | split_words(expected))
    ),
}


def draw_output_and_expected(rng):
    parts = [rng.choice(WORDS[:4]), *rng.choices(WORDS, k=rng.randrange(4))]
    expected = " ".join(parts)
    others = " ".join(rng.choices(WORDS, k=rng.randint(1, 5)))
    return rng.choice([others, f" {expected.swapcase()}\n", f"{others} {expected}", "".join(parts)]), expected


def assert_scores(result, wanted):
    assert {name: case["score"] for name, case in result.cases.items()} == pytest.approx(wanted)
    assert len(set(wanted.values())) > 2
    for name, case in result.cases.items():
        assert case["passes"] == (wanted[name] >= THRESHOLD - 1e-9)


@pytest.mark.parametrize("scorer", FORMULAS)
def test_golden_dataset_scores_match_agenturas_formulas(project, serve, scorer):
    rng, rows, wanted = random.Random(scorer), [], {}
    for name in map(str, range(150)):
        pairs = [draw_output_and_expected(rng) for _ in range(rng.choice([1, 1, 2, 3]))]
        scored = rng.sample(range(len(pairs)), rng.randint(0, len(pairs)))
        single = {"id": name, "input": pairs[0][0], "expected": pairs[0][1]}
        rows.append(
            make_conversation(*pairs, id=name, eval_turns=[2 * n + 2 for n in scored])
            if pairs[1:]
            else single
        )
        scores = [FORMULAS[scorer](*pairs[n]) for n in scored or [-1]]
        wanted[name] = sum(scores) / len(scores)
    server = serve(lambda request: {"output": request.input})
    write_agentura(project, rows, server=server, scorer=scorer, threshold=THRESHOLD)
    assert_scores(project.run("--runs", 1), wanted)


def test_tool_use_scores_match_agenturas_weights(project, serve):
    # Values in one group match each other, and none of another group.
    groups = [["New York", "newyork "], [12, "12"], [True], [1], [{"a": "X"}], [{"a": "x"}], [[1, 2]], [None]]
    rng, rows, replies, wanted = random.Random(0), [], {}, {}
    for name in map(str, range(200)):
        expected = {key: rng.choice(groups) for key in rng.sample("pq", rng.randrange(3))}
        other = {key: rng.choice(groups) for key in rng.sample("pq", rng.randrange(3))}
        actual, tool, output = (
            rng.choice([expected, other]),
            rng.choice("ttu"),
            rng.choice(["It is OK", "no"]),
        )
        args = [{key: rng.choice(group) for key, group in side.items()} for side in (expected, actual)]
        rows.append({"id": name, "input": name, "expected_tool": "t", "expected_args": args[0]})
        replies[name] = {"output": output, "tool_calls": [{"name": tool, "args": args[1]}]}
        called, matched = (
            tool == "t",
            tool == "t" and repr(sorted(actual.items())) == repr(sorted(expected.items())),
        )
        wanted[name] = 0.625 * called + 0.375 * matched
        if rng.random() < 0.5:
            rows[-1]["expected_output"] = "ok"
            wanted[name] = 0.5 * called + 0.3 * matched + 0.2 * (output != "no")
    write_agentura(
        project, rows, server=serve(lambda r: replies[r.input]), type="tool_use", threshold=THRESHOLD
    )
    assert_scores(project.run("--runs", 1), wanted)
