import pytest

from tests.fakes.providers.types import Refuse
from tests.models.names import OPENAI, verdict
from tests.project import shared

LABELS = """Question;Answer;Expected;Label
q1;Oslo;Oslo;Yes
q2;Bergen;Oslo;no
q3;Oslo?;Oslo;FALSE
q4;Kristiania;Oslo;pass
q5;?;Oslo;0
"""
LIVE = ["labels.csv", "--input", "question", "--output", "answer", "--criterion", "It means {{expected}}."]


def test_recorded_verdicts_give_the_published_agreement_and_kappa(project):
    flags = ["calibrate", shared("files/judge-nq301.jsonl"), "--label", "human", "--verdict", "gpt4"]
    text = project.cli(*flags).out
    assert "Agreement 84.8%" in text
    assert "kappa 0.695" in text
    assert len(project.cli(*flags, "--json").json["ungraded"]) == 3
    assert [project.cli(*flags, "--min-kappa", least).code for least in (0.6, 0.7)] == [0, 1]


def test_a_live_judge_is_compared_with_labels_as_people_write_them(project, fake):
    scores = {"q1": 1, "q2": 0, "q3": 0.8, "q4": 0.1, "q5": None}
    fake.answer = lambda call: verdict(
        next(score for name, score in scores.items() if f"user: {name}" in call.text)
    )
    project.write("labels.csv", LABELS)
    result = project.cli("calibrate", *LIVE, "--judge", OPENAI, "--json").json
    assert result["confusion"] == {
        "both_pass": 1,
        "only_label_passes": 1,
        "only_judge_passes": 1,
        "both_fail": 1,
    }
    assert (result["kappa"]["estimate"], result["ungraded"]) == (0, ["line 6"])
    assert [(row["input"], row["reason"]) for row in result["worst"]] == [
        ("q4", "because"),
        ("q3", "because"),
    ]
    assert "It means Oslo." in fake.calls[0].text
    assert result["cost_usd"] > 0


def test_a_judge_that_cannot_be_reached_is_an_error(project, fake):
    fake.script(Refuse("auth"))
    project.write("labels.csv", LABELS)
    assert project.cli("calibrate", *LIVE, "--judge", OPENAI).code == 3


@pytest.mark.parametrize(
    ("old", "new", "said"), [("Yes", "maybe", "labels.csv:2"), ("Label", "Lable", "Did you mean")]
)
def test_a_bad_label_is_named(project, fake, old, new, said):
    project.write("labels.csv", LABELS.replace(old, new))
    result = project.cli("calibrate", *LIVE, "--judge", OPENAI)
    assert (result.code, said in result.err, fake.calls) == (2, True, [])


def test_a_judge_that_leaves_rows_ungraded_does_not_meet_a_minimum(project, fake):
    scores = {"q1": 1, "q2": 0}
    fake.answer = lambda call: verdict(scores.get(call.text.partition("user: ")[2][:2]))
    project.write("labels.csv", LABELS)
    assert project.cli("calibrate", *LIVE, "--judge", OPENAI, "--min-kappa", "0.9").code == 3
