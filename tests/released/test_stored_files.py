"""Files that a released agentgate wrote must keep their meaning. `make.py` tells how they were made."""

import json

import pytest

from agentgate.action.artifacts import was_cancelled
from agentgate.store import runs, traces
from tests.fakes.providers import FakeProviders
from tests.released.support import (
    FIXTURES,
    ONBOARD,
    READ_ONLY_COMMANDS,
    ScriptedModels,
    copy_project,
    restore,
)

RUN_FILES = ("baseline", "passing", "failing", "interrupted", "shard-1", "shard-2")


@pytest.fixture
def providers():
    with FakeProviders(ScriptedModels()) as fake:
        yield fake


@pytest.fixture
def shop(tmp_path, providers):
    """The project that uses every check, with the runs, history, audit log and key that the release made."""
    project = copy_project("project", tmp_path / "shop")
    project.env |= providers.env
    restore(FIXTURES / "runs", project)
    return project


def assert_keeps(released, current, path="$"):
    """Assert that `current` has every key and value of `released`. It may have more keys."""
    if isinstance(released, dict) and isinstance(current, dict):
        for key, value in released.items():
            assert key in current, f"{path}.{key} is missing"
            assert_keeps(value, current[key], f"{path}.{key}")
    elif isinstance(released, list) and isinstance(current, list):
        assert len(current) == len(released), path
        for index, value in enumerate(released):
            assert_keeps(value, current[index], f"{path}[{index}]")
    elif isinstance(released, float):
        assert current == pytest.approx(released), path
    else:
        assert current == released, path


def assert_passes_unchanged(result):
    assert (result.code, result.causes) == (0, []), result.text
    assert {case["change"] for case in result.json["cases"]} == {"unchanged"}


def case_identities(run):
    return [(case["suite"], case["id"], case["input_id"], case["checks"]) for case in run["cases"]]


@pytest.mark.parametrize("name", RUN_FILES)
def test_a_run_loses_no_key_when_it_is_read_and_written_again(name):
    data = (FIXTURES / "runs" / f"{name}.json").read_bytes()
    assert_keeps(json.loads(data), json.loads(runs.encode_run(runs.decode_run(data, name))))


def test_a_trace_loses_no_key_when_it_is_read_and_written_again():
    text = (FIXTURES / "runs" / "trace.json").read_text()
    assert_keeps(json.loads(text), json.loads(traces.encode_trace(traces.decode_trace(text, "trace"))))


@pytest.mark.parametrize("name", READ_ONLY_COMMANDS)
def test_a_command_on_stored_files_prints_what_the_release_printed(shop, name):
    result = shop.cli(*READ_ONLY_COMMANDS[name].split(), "--json")
    released = json.loads((FIXTURES / "printed" / f"{name}.json").read_bytes())
    assert result.code == released["exit_code"], result.text
    expected, printed = released["json"], result.json
    if name.startswith("compare"):
        # What a pass promises is worked out anew, and a block now says that no base commit confirmed it.
        del expected["assurance"]
        (expected["sensitivity"] or {}).pop("drop", None)
        printed["notes"] = [
            note for note in printed["notes"] if "stored baseline decided" not in note["message"]
        ]
    assert_keeps(expected, printed)


def test_a_new_run_finds_no_case_edited_and_no_contract_weakened(shop, providers):
    assert_passes_unchanged(shop.run("--baseline", "v1", "--locked", "--out", "new.json"))
    released, current = shop.stored("passing.json"), shop.stored("new.json")
    assert case_identities(current) == case_identities(released)
    assert current["policy"] == released["policy"] | {"locked_once": True}
    assert not [call for call in providers.calls if call.model == "judge"], "stored judge results are reused"


def test_a_new_run_extends_the_history_and_the_audit_log(shop):
    before = shop.cli("history", "--json").json["runs"]
    assert shop.run("--baseline", "baseline.json", SHOP_BUG="1").causes == released_causes("compare-failing")
    assert len(shop.cli("history", "--json").json["runs"]) == len(before) + 1
    result = shop.cli(*READ_ONLY_COMMANDS["verify-bundle"].split())
    assert result.code == 0, result.text
    assert shop.cli("verify").code == 0
    assert [path.name for path in (shop / ".agentgate/audit").glob("*.jsonl")] == ["audit-000001.jsonl"]


def released_causes(name):
    printed = json.loads((FIXTURES / "printed" / f"{name}.json").read_bytes())
    return [reason["cause"] for reason in printed["json"]["reasons"]]


def test_a_released_shard_merges_with_a_new_one(shop):
    assert shop.run("--baseline", "baseline.json", "--shard", "2/2", "--out", "new-2.json").code == 0
    merge = ("merge", "shard-1.json", "new-2.json", "--baseline", "baseline.json", "--out", "merged.json")
    assert_passes_unchanged(shop.cli(*merge, "--json"))


def test_the_journal_of_a_killed_run_resumes(shop):
    restore(FIXTURES / "killed", shop)
    # The refunds ran before the kill, so the bug shows only if their trials are run again.
    assert_passes_unchanged(shop.run("--baseline", "baseline.json", "--resume", SHOP_BUG="1"))
    assert not (shop / ".agentgate/unfinished").exists()


def test_an_interrupted_run_resumes(shop):
    flags = ("--baseline", "baseline.json", "--resume", "--out", "interrupted.json")
    assert_passes_unchanged(shop.run(*flags, SHOP_BUG="1"))


@pytest.mark.parametrize("name", RUN_FILES)
def test_the_action_recognises_only_the_interrupted_run_as_cancelled(name):
    assert was_cancelled(runs.read_run(FIXTURES / "runs" / f"{name}.json")) == (name == "interrupted")


def test_the_key_still_signs(shop):
    exported = shop.cli("export", "failing.json", "--key", "throwaway.key", "--out", "new.zip")
    assert exported.code == 0, exported.text
    result = shop.cli("verify", "new.zip", "--public-key", "throwaway.key.pub")
    assert result.code == 0, result.text


def test_recordings_replay_with_no_provider(tmp_path):
    project = copy_project("replay_project", tmp_path / "replay")
    restore(FIXTURES / "replay", project)
    assert_passes_unchanged(project.run("--replay", "--baseline", "baseline.json"))
    assert (
        project.stored()["cases"][0]["recording"] == project.stored("baseline.json")["cases"][0]["recording"]
    )


def test_a_finished_onboarding_is_not_paid_for_again(project, providers):
    project.env |= providers.env
    restore(FIXTURES / "onboarding", project)
    progress = ".agentgate/onboard/agentgate/progress.json"
    released = project.stored(progress)
    result = project.cli(*ONBOARD)
    assert (result.code, result.json["steps"]["run"], providers.calls) == (0, "kept", []), result.text
    assert_keeps(released, project.stored(progress))
