"""The action on published runs of a real agent."""

from tests import tau
from tests.action.scenario import VERDICT
from tests.project import Project


def recorded_project_files(trial, folder):
    project = Project(folder)
    tau.write_project(project, [row for row in tau.runs() if row["trial"] == trial], "task")
    return {path.name: path.read_text(encoding="utf-8") for path in project.folder.iterdir()}


def test_one_recorded_trial_is_gated_against_another(scenario, tmp_path):
    assert scenario.run(scenario.commit(recorded_project_files(0, tmp_path / "first"))).result == (0, "pass")
    step = scenario.run(scenario.pull(recorded_project_files(1, tmp_path / "second")))
    [comment] = scenario.hub.comments()
    assert (step.result, step.statuses) == ((1, "fail"), {VERDICT: "failure"})
    assert "8 cases regressed" in comment.body
    assert '`book_reservation.flight_type` is now `"round_trip"`, was `"one_way"`' in comment.body
    assert {command.properties["file"] for command in step.commands("error")} == {"cases.jsonl"}
