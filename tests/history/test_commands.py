"""Saving runs, and naming, showing, tagging and pruning them."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.datasets.importers.support import write_carousel
from tests.project import echo_cases

BROKEN = "return 'wrong' if text == 'c1' else text"


@pytest.fixture
def echo(project):
    project.config(echo_cases(3), concurrency=1)
    project.agent("return text")
    return project


def list_runs(project, *arguments):
    return project.cli("history", "--json", *arguments).json["runs"]


def count_stored_files(project):
    with closing(sqlite3.connect(project / ".agentgate/history.sqlite")) as db:
        return db.execute("SELECT count(*) FROM bodies").fetchone()[0]


def test_a_run_is_compared_again_with_a_baseline_that_has_been_replaced(echo):
    first = echo.baseline().json["run"]
    good = echo.run().json["run"]
    echo.agent(BROKEN)
    bad = echo.run().json
    # The files are the baseline, its measurement and two runs, so the baseline was not stored again.
    assert count_stored_files(echo) == 4
    second = echo.baseline().json["run"]

    assert [(run["id"], run["role"], run["verdict"], run["against"]) for run in list_runs(echo)] == [
        (second, "baseline", "pass", None),
        (bad["run"], "run", "fail", first),
        (good, "run", "pass", first),
        (first, "baseline", "pass", None),
    ]
    shown = echo.cli("history", "show", bad["run"][-6:], "--json", "--out", "again.json")
    assert shown.code == 0
    assert {key: shown.json[key] for key in bad} == bad
    assert shown.json["entry"]["pass_rate"] == pytest.approx(2 / 3)
    assert echo.stored("again.json") == echo.stored()
    assert echo.cli("compare", "--json").json == bad
    assert echo.cli("compare", bad["run"], "--baseline", second[:-1]).code == 0


def test_a_baseline_measured_on_demand_is_kept_with_its_run(echo):
    echo.write(".gitignore", "__pycache__\n")
    base = echo.commit()
    echo.agent(BROKEN)
    live = echo.run("--base", base)
    run, baseline = list_runs(echo)
    assert (run["against"], baseline["origin"], baseline["commit"]) == (
        baseline["id"],
        "the base commit",
        base,
    )
    again = echo.cli("compare", run["id"], "--json")
    assert (again.code, again.json["cases"]) == (1, live.json["cases"])


def test_a_baseline_update_is_shown_with_its_original_verdict(echo):
    echo.baseline("--out", "first.json")
    echo.agent(BROKEN)
    for accept, verdict in (((), "fail"), (("--accept", "c1"), "pass")):
        live = echo.cli("baseline", "--json", "--baseline", "first.json", *accept).json
        shown = echo.cli("history", "show", "--json").json
        assert live["verdict"] == verdict and {key: shown[key] for key in live} == live


def test_a_tag_moves_only_with_force_and_an_ambiguous_name_is_refused(echo):
    first = echo.baseline().json["run"]
    assert echo.cli("history", "tag", "v1", "--json").json["run"]["tags"] == ["v1"]
    echo.agent(BROKEN)
    second = echo.baseline("--out", "v1").json["run"]
    assert "Move it with `--force`" in echo.cli("history", "tag", "v1").err

    both = echo.run("--baseline", "v1")
    assert both.code == 2 and "`./v1`, `tag:v1`" in both.err
    assert echo.run("--baseline", "tag:v1").code == 1
    assert echo.cli("compare", "--baseline", "./v1").code == 0
    prefix = echo.cli("history", "show", first[:4])
    assert prefix.code == 2 and f"id:{first}" in prefix.err and f"id:{second}" in prefix.err
    assert echo.cli("history", "tag", "v1", second, "--force", "--json").json["run"]["id"] == second


def test_what_cannot_be_a_tag_or_a_baseline_is_refused(echo):
    assert list_runs(echo) == [] and not (echo / ".agentgate").exists()
    echo.run("--case", "c0")
    for arguments, message in (
        (["tag", "v1"], "it ran only some of the cases"),
        (["tag", "a b"], "cannot be a tag"),
        (["untag", "v1"], "there is no tag `v1`"),
        (["show", "%%%%"], "cannot read it"),
        (["prune"], "say what to remove"),
    ):
        result = echo.cli("history", *arguments)
        assert (result.code, message in result.err) == (2, True), result.text


def test_prune_spares_tags_and_needed_baselines_but_not_their_whole_ancestry(echo):
    update = ("--baseline", ".agentgate/baseline.json")
    tagged, old, needed = (echo.baseline(*flags).json["run"] for flags in ((), (), update))
    echo.cli("history", "tag", "v1", tagged)
    dropped, last = echo.run().json["run"], echo.run().json

    def prune(*arguments):
        return echo.cli("history", "prune", "--json", *arguments).json["removed"]

    assert prune("--older-than", 1) == []
    assert prune("--keep", 1, "--dry-run") == prune("--keep", 1) == [dropped, old]
    assert [run["id"] for run in list_runs(echo)] == [last["run"], needed, tagged]
    assert count_stored_files(echo) == 4
    (echo / ".agentgate/baseline.json").unlink()
    assert echo.cli("compare", last["run"], "--json").json == last
    assert echo.cli("history", "show", needed).code == 0
    echo.cli("history", "untag", "v1")
    assert len(prune("--keep", 0)) == 3 and count_stored_files(echo) == 0


def test_shards_and_their_merge_are_saved_beside_the_config(echo):
    for number in (1, 2):
        echo.run("--shard", f"{number}/2", "--out", f"{number}.json")
    assert echo.cli("merge", "1.json", "2.json", "--no-calls", "--out", "all.json").code == 0
    runs = echo.cli("history", "--json", "--config", echo / "agentgate.yaml", cwd=echo.folder.parent).json[
        "runs"
    ]
    assert [(run["role"], run["whole"]) for run in runs] == [
        ("run", True),
        ("shard", False),
        ("shard", False),
    ]
    assert runs[0]["id"] == runs[2]["id"] + ".2"


def test_the_config_can_turn_saving_off(echo):
    echo.config(echo_cases(3), history=False)
    run = echo.run().json["run"]
    assert not (echo / ".agentgate/history.sqlite").exists()
    assert echo.cli("history", "show", "--json").json["run"] == run


@pytest.mark.parametrize("saves", [True, False])
def test_a_merge_without_calls_or_keys_begins_a_history_unless_the_config_says_no(echo, saves):
    agent = {"type": "python", "function": "agent:answer", "env": {"KEY": "${AGENT_KEY}"}}
    echo.config(echo_cases(3), agent=agent, history=saves)
    echo.run("--shard", "1/1", "--out", "1.json", AGENT_KEY="only the shard has it")
    shutil.rmtree(echo / ".agentgate")
    assert echo.cli("merge", "1.json", "--no-calls", "--out", "all.json").code == 0
    assert [run["role"] for run in list_runs(echo)] == ["run"] * saves


@pytest.mark.parametrize("settings", [False, True])
def test_the_runs_of_agentcarousels_fixtures_are_found_by_the_name_that_ran_them(project, settings):
    messages, checks = [{"role": "user", "content": "hi"}], [{"kind": "contains", "value": "hello"}]
    case = {"id": "skill/one", "input": {"messages": messages}, "expected": {"output": checks}}
    write_carousel(project, [case], {"one": "hello"})
    if settings:
        project.write("agentcarousel.toml", "")
    mock = ("fixtures", "--execution-mode", "mock")
    baseline = project.baseline(*mock).json["run"]
    assert [run["id"] for run in list_runs(project) + list_runs(project, "--config", "fixtures")] == [
        baseline
    ] * 2
    project.run(*mock, "--shard", "1/1", "--out", "1.json")
    assert project.cli("merge", "1.json", "--out", "all.json").code == 0
    assert list_runs(project)[0]["against"] == baseline
