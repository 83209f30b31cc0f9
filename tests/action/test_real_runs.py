"""The action on published runs of a real agent."""

from tests import tau
from tests.action.story import VERDICT
from tests.project import Project


def files_of(trial, folder):
    project = Project(folder)
    tau.write_project(project, [row for row in tau.runs() if row["trial"] == trial], "task")
    return {path.name: path.read_text(encoding="utf-8") for path in project.folder.iterdir()}


def test_one_recorded_trial_is_gated_against_another(story, tmp_path):
    assert story.run(story.commit(files_of(0, tmp_path / "first"))).result == (0, "pass")
    step = story.run(story.pull(files_of(1, tmp_path / "second")))
    [comment] = story.hub.comments()
    assert (step.result, step.statuses) == ((1, "fail"), {VERDICT: "failure"})
    assert "8 cases regressed" in comment.body
    assert '`book_reservation.flight_type` is now `"round_trip"`, was `"one_way"`' in comment.body
    assert {command.properties["file"] for command in step.commands("error")} == {"cases.jsonl"}
