"""The Python API gives the verdicts, files and errors that the command line does."""

import json
import logging
import os
import shutil

import pytest

import agentgate
from tests.project import clean_environment, echo_cases

SECRET = "correct-horse-battery-staple"


def test_a_broken_case_fails_against_a_baseline_result(project, config, context):
    base = agentgate.baseline(config, context=context)
    assert agentgate.run(config, baseline=base, context=context).verdict == "pass"

    project.write("broken", "")
    result = agentgate.run(str(config), baseline=base, context=context)

    assert (result.verdict, result.exit_code) == ("fail", 1)
    assert [case.id for case in result.cases if case.change == "regressed"] == ["c1"]
    assert "wrong" in result.cases[1].messages[0]
    assert "c1" in result.markdown()
    assert "<failure" in result.junit()


def test_saved_results_are_the_files_that_the_command_line_reads(project, config, context):
    base = agentgate.baseline(config, context=context)
    base.save(project / "base.json")
    project.write("broken", "")
    result = agentgate.run(config, baseline=project / "base.json", out=project / "out.json", context=context)
    result.save(project / "run.json")

    assert (project / "base.json").read_bytes() == base.baseline_file.read_bytes()
    assert (project / "run.json").read_bytes() == (project / "out.json").read_bytes()
    compared = project.cli("compare", "run.json", "--baseline", "base.json", "--json")
    assert compared.json == json.loads(json.dumps(result.to_dict()))


def test_compare_takes_results_paths_ids_and_tags_and_calls_no_agent(project, config, context):
    base = agentgate.baseline(config, context=context)
    assert project.cli("history", "tag", "v1", base.id).code == 0
    project.write("broken", "")
    result = agentgate.run(config, out=project / "run.json", context=context)
    (project / "agent.py").unlink()

    for run in (result, project / "run.json", str(project / "run.json"), result.id, None):
        for baseline in (base, base.baseline_file, base.id, "v1", None):
            compared = agentgate.compare(run, baseline=baseline, config=config, context=context)
            assert (compared.verdict, compared.headline) == ("fail", result.headline)


def test_keywords_mirror_the_flags(project, config, context):
    result = agentgate.run(config, case="c[12]", runs=3, markdown=project / "report.md", context=context)

    assert [(case.id, case.trials) for case in result.cases] == [("c1", 3), ("c2", 3)]
    assert (project / "report.md").read_text() == result.markdown()


def test_merged_shards_give_the_verdict_of_a_whole_run(project, config, context):
    agentgate.baseline(config, context=context)
    project.write("broken", "")
    shards = [agentgate.run(config, shard=f"{number}/2", context=context) for number in (1, 2)]

    assert [(shard.verdict, shard.exit_code) for shard in shards] == [("incomplete", 0)] * 2
    assert agentgate.merge(shards, context=context).verdict == "fail"
    with pytest.raises(agentgate.UsageError, match="a shard is missing"):
        agentgate.merge(shards[:1], context=context)


@pytest.mark.parametrize(
    ("in_shards", "in_merge", "verdict"), [((), (), "fail"), ("c1", (), "pass"), ((), "c1", "pass")]
)
def test_an_accepted_drop_survives_shards(project, config, context, in_shards, in_merge, verdict):
    base = agentgate.baseline(config, context=context)
    project.write("broken", "")
    shards = [
        agentgate.baseline(config, baseline=base, accept=in_shards, shard=f"{number}/2", context=context)
        for number in (1, 2)
    ]

    assert agentgate.merge(shards, baseline=base, accept=in_merge, context=context).verdict == verdict


def test_a_failed_attempt_at_a_baseline_cannot_be_compared_with_or_saved(project, config, context):
    project.agent('return "wrong"')
    attempt = agentgate.baseline(config, context=context)

    assert attempt.verdict != "pass"
    with pytest.raises(agentgate.UsageError, match="no baseline was measured"):
        agentgate.run(config, baseline=attempt, context=context)
    with pytest.raises(agentgate.UsageError, match="no baseline was measured"):
        attempt.save(project / "base.json")


def test_a_filtered_run_cannot_be_a_baseline(config, context):
    partial = agentgate.run(config, case="c0", context=context)

    with pytest.raises(agentgate.UsageError, match="it ran only some of the cases"):
        agentgate.run(config, baseline=partial, context=context)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"runs": 0}, "`runs` must be a whole number"),
        ({"concurrency": "8"}, "`concurrency` must be a whole number"),
        ({"execution_mode": "dry"}, "`execution_mode` must be"),
        ({"shard": "3/2"}, "is not a shard"),
        ({"case": "nothing"}, "nothing"),
        ({"baseline": "no-such-tag"}, "there is no file, tag or id"),
    ],
)
def test_a_bad_argument_raises_a_usage_error(config, context, keywords, message):
    with pytest.raises(agentgate.UsageError, match=message):
        agentgate.run(config, context=context, **keywords)


def test_a_bad_config_raises_an_error_with_its_line(project, context):
    project.write("agentgate.yaml", "version: 1\nagnet: {}\n")

    with pytest.raises(agentgate.UsageError) as raised:
        agentgate.run(project.folder, context=context)
    assert raised.value.place.line == 2


def test_progress_and_messages_reach_the_callbacks(config):
    progress, messages = [], []
    context = agentgate.RunContext(
        clean_environment(), on_progress=lambda *counts: progress.append(counts), on_message=messages.append
    )

    agentgate.run(config, resume=True, context=context)

    assert progress == [(1, 4), (2, 4), (3, 4), (4, 4)]
    assert messages == ["There is nothing to go on from, so every case is run."]


def test_log_records_and_errors_are_redacted_before_the_caller_sees_them(project, caplog):
    project.agent("return text")
    project.config(echo_cases(1), secrets=["PLAIN"])
    config = (project / "agentgate.yaml").rename(project / f"{SECRET}.yaml")
    context = agentgate.RunContext(clean_environment(PLAIN=SECRET))

    with caplog.at_level(logging.DEBUG, "agentgate"):
        agentgate.run(config, context=context)
        with pytest.raises(agentgate.UsageError) as raised:
            agentgate.run(config, case=SECRET, context=context)

    assert "[masked].yaml" in caplog.text
    assert SECRET not in caplog.text + raised.value.message + repr(raised.value)


def test_a_merge_does_not_silently_replace_the_baseline_that_its_shards_were_given(project, config, context):
    base = agentgate.baseline(config, context=context)
    project.write("broken", "")
    agentgate.baseline(config, context=context)

    for use_case in (agentgate.run, agentgate.baseline):
        shards = [use_case(config, baseline=base, shard=f"{number}/2", context=context) for number in (1, 2)]
        with pytest.raises(agentgate.UsageError, match=f"the shards were given the baseline {base.id}"):
            agentgate.merge(shards, context=context)
        assert agentgate.merge(shards, baseline=base, context=context).verdict == "fail"


def test_a_result_is_compared_within_its_own_project(project, config, context, tmp_path, monkeypatch):
    agentgate.baseline(config, context=context)
    project.write("broken", "")
    other = shutil.copytree(project.folder, tmp_path / "other")
    agentgate.baseline(other, context=context)
    result = agentgate.run(config, no_baseline=True, context=context)
    monkeypatch.chdir(other)

    assert agentgate.compare(result, context=context).verdict == "fail"


def test_changing_the_working_folder_during_a_run_changes_nothing(project, config, tmp_path, monkeypatch):
    healthy = shutil.copytree(project.folder, tmp_path / "healthy")
    project.write("broken", "")
    monkeypatch.chdir(project.folder)
    context = agentgate.RunContext(clean_environment(), on_message=lambda _: os.chdir(healthy))

    # With nothing to resume, the message comes after loading and before the agent starts.
    assert agentgate.run(resume=True, out="run.json", context=context).verdict == "fail"
    assert (project / "run.json").is_file()


def test_a_folder_is_refused_as_an_output_before_any_call(project, config, context):
    with pytest.raises(agentgate.UsageError, match="cannot write"):
        agentgate.run(config, out=project.folder, context=context)


def test_the_error_of_a_callback_reaches_the_caller_as_it_is(config):
    context = agentgate.RunContext(clean_environment(), on_progress=lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        agentgate.run(config, context=context)
