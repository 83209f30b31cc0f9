"""`--shard`, `merge` and `--resume`."""

import copy
import random
from dataclasses import replace

import pytest

from agentgate.errors import Place, UsageError
from agentgate.gate.shards import merge_shards, parse_shard, select_shard_cases
from agentgate.records.policy import Policy
from agentgate.records.reply import Usage
from agentgate.records.run import CaseRecord, Run, Shard, SourceRevision
from agentgate.records.trial import Outcome, Trial
from tests.project import echo_cases

# Each case has its own seeded sequence of answers, whichever process asks for them.
FLAKY = """
    with open(os.path.join(os.environ["CALLS"], text), "a") as calls:
        turn = calls.tell()
        calls.write(".")
    rate = 0 if text == os.environ.get("BROKEN") else 0.6 if text.endswith(("1", "5")) else 1
    return text if random.Random(f"{text} {turn}").random() < rate else "wrong"
"""


def test_four_shards_make_the_same_trials_as_one_machine(project, tmp_path):
    def calls(name):
        (tmp_path / name).mkdir(exist_ok=True)
        return {"CALLS": str(tmp_path / name), "BROKEN": "" if name == "base" else "c7"}

    project.config(echo_cases(30), concurrency=1)
    project.agent(FLAKY)
    project.baseline(**calls("base"))
    alone = project.run(**calls("alone"))
    files = [f"{number}.json" for number in (1, 2, 3, 4)]
    for file in files:
        assert project.run("--shard", f"{file[0]}/4", "--out", file, **calls("split")).code == 0
    assert project.cli("compare", files[0]).code == 4
    assert project.cli("merge", *files, "--out", "all.json", "--no-calls").code == 4
    merged = project.cli("merge", *files, "--out", "all.json", "--json", **calls("split"))
    assert merged.code == alone.code == 1, merged.text
    assert (merged.cases, merged.json["agent_calls"]) == (alone.cases, alone.json["agent_calls"])
    assert project.cli("compare", "all.json", "--json").cases == alone.cases


@pytest.mark.parametrize(
    ("shard_flags", "merge_flags", "accepted"),
    [((), (), False), (("--accept", "c1"), (), True), ((), ("--accept", "c1"), True)],
    ids=["not accepted", "in the shards", "in the merge"],
)
def test_accept_reaches_a_baseline_that_is_merged_from_shards(project, shard_flags, merge_flags, accepted):
    project.config(echo_cases(4))
    project.agent("return text")
    project.baseline("--out", "old.json")
    project.agent("return 'wrong' if text == 'c1' else text")
    for number in (1, 2):
        project.baseline(
            "--baseline", "old.json", "--shard", f"{number}/2", "--out", f"{number}.json", *shard_flags
        )

    merged = project.cli(
        "merge", "1.json", "2.json", "--baseline", "old.json", "--out", "new.json", "--json", *merge_flags
    )

    assert merged.json["verdict"] == ("pass" if accepted else "fail"), merged.text
    status = project.run("--baseline", "new.json").cases["c1"]["status"]
    assert status == ("known_failure" if accepted else "broken_on_main")


def test_merge_refuses_accept_for_the_shards_of_a_run_or_an_unknown_case(project):
    project.config(echo_cases(2))
    project.agent("return text")
    project.run("--shard", "1/1", "--out", "run.json")
    project.baseline("--shard", "1/1", "--out", "baseline.json")
    of_a_run = project.cli("merge", "run.json", "--out", "all.json", "--accept", "c1")
    assert (of_a_run.code, "shards of a baseline" in of_a_run.err) == (2, True)
    unknown = project.cli("merge", "baseline.json", "--out", "all.json", "--accept", "c11")
    assert (unknown.code, "Did you mean `c1`?" in unknown.err) == (2, True)


def test_resume_reruns_only_the_outages_even_after_the_cases_are_reordered(project, tmp_path):
    calls, cases = tmp_path / "calls", echo_cases(8)
    project.config("cases.jsonl", agent={"type": "python", "function": "agent:answer"}, concurrency=1)
    project.rows("cases.jsonl", cases)
    project.agent(f"""
        print(text, file=open("{calls}", "a"))
        return "wrong" if text in ("c0", "c3", "c4") else text
    """)
    project.commit()
    project.run()
    stored = project.stored()
    for case in stored["cases"]:
        if case["id"] in ("c1", "c6"):
            case["trials"] = [{"outcome": "outage", "usage": {}, "error": "429"}]
    project.rows(".agentgate/latest.json", [stored])
    project.rows("cases.jsonl", cases[::-1])
    calls.unlink()
    resumed = project.run("--resume")
    assert sorted(calls.read_text().split()) == ["c1", "c6"]
    assert resumed.code == 1 and [id for id, c in resumed.cases.items() if not c["passes"]] == [
        "c4",
        "c3",
        "c0",
    ]

    project.rows(".agentgate/latest.json", [stored])
    project.agent("return text")
    assert "the config or the code differs" in project.run("--resume").json["error"]["message"]


def test_a_capped_run_resumes_under_a_higher_cap_but_not_with_other_cases(project):
    project.agent("return text")
    project.config(echo_cases(4), gate={"max_calls": 3})
    assert project.run("--runs", "2").code == 4
    project.config(echo_cases(5))
    assert project.run("--runs", "2", "--resume").code == 2
    project.config(echo_cases(4))
    resumed = project.run("--runs", "2", "--resume")
    assert (resumed.code, resumed.json["agent_calls"]) == (0, 8)


def build_random_shards(rng, number):
    cases = [
        CaseRecord(rng.choice("ab"), f"{rng.random()}", Place("f"), "", "", ())
        for _ in range(rng.randint(1, 40))
    ]
    for shard in (Shard(index + 1, number) for index in range(number)):
        own = copy.deepcopy(rng.sample(cases, len(cases)))
        for position in select_shard_cases(own, shard):
            own[position].trials.append(Trial(Outcome.PASSED, Usage(), error=own[position].id))
        text_fields = dict.fromkeys(("id", "started", "agentgate", "config", "fingerprint"), "x")
        policy = Policy((), (), 0.01, False, None)
        yield Run(
            format="agentgate-run",
            version=1,
            kind="live",
            source=SourceRevision(),
            policy=policy,
            shard=shard,
            cases=own,
            **text_fields,
        )


@pytest.mark.parametrize("seed", range(40))
def test_shards_are_an_even_partition_and_only_the_whole_set_merges(seed):
    rng = random.Random(seed)
    shards = list(build_random_shards(rng, rng.randint(2, 9)))
    rng.shuffle(shards)
    sizes = [len(list(shard.trials())) for shard in shards]
    assert max(sizes) - min(sizes) <= 1
    assert all([trial.error for trial in case.trials] == [case.id] for case in merge_shards(shards).cases)
    one, *rest = shards
    for wrong in (
        rest,
        [one, *shards],
        [rest[0], *rest],
        [replace(one, fingerprint="y"), *rest],
        [replace(one, cases=one.cases[1:]), *rest],
        [replace(one, shard=None), *rest],
        [replace(one, shard=replace(one.shard, of=10)), *rest],
    ):
        with pytest.raises(UsageError):
            merge_shards(wrong)


@pytest.mark.parametrize("text", ["0/4", "5/4", "1", "1/0", "-1/2", "1/2/3", "1/999", "a/b"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(UsageError):
        parse_shard(text)
