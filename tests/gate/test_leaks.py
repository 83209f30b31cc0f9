"""State that leaks from one case into another in a worker is a regression, and a flaky case is not."""

import pytest

from tests.project import echo_cases

LEAKS = """
    seen = []

    def answer(text):
        leaked = text == "c4" and seen[-DISTANCE:][:1] == [f"c{4 - DISTANCE}"]
        seen.append(text)
        return "wrong" if leaked else text
"""


@pytest.fixture
def gated(project):
    project.config(echo_cases(6), concurrency=1)
    project.agent("return text")
    project.baseline()
    return project


@pytest.mark.parametrize("distance", [1, 3])
def test_a_case_that_fails_only_after_another_is_a_regression(gated, distance):
    gated.write("agent.py", LEAKS.replace("DISTANCE", str(distance)))
    result = gated.run()
    assert (result.code, result.json["reasons"][0]["cases"]) == (1, ["c4"]), result.text
    assert "`c4` fails after `c3`" in result.out
    assert gated.cli("compare", "--json").json == result.json


def test_a_case_that_failed_once_by_chance_stays_flaky(gated, tmp_path):
    mark = str(tmp_path / "failed")
    gated.agent(
        f"if text == 'c4' and not os.path.exists({mark!r}):\n    return str(open({mark!r}, 'w'))\nreturn text"
    )
    result = gated.run()
    assert (result.code, result.cases["c4"]["status"]) == (0, "flaky")
