"""`ab`, which compares two prompts with the gate."""

from tests.fakes.providers import Refuse
from tests.optimize.router import PROMPT, make_routing_cases, route, write_project

BETTER = PROMPT + "Send parcel to shipping.\n"
CASES = make_routing_cases(3, ["invoice", "parcel"])


def list_changes_by_topic(result):
    return {name.partition("-")[0]: case["change"] for name, case in result.cases.items()}


def test_a_worse_prompt_gets_the_same_verdict_as_from_run(project, fake):
    write_project(project, CASES)
    project.write("b.md", "You route requests.\n")
    result = project.cli("ab", "--b", "b.md", "--json", "--markdown", "ab.md")
    assert (result.code, list_changes_by_topic(result)["invoice"]) == (1, "regressed"), result.text
    assert "agentgate ab --b b.md --case invoice-0" in (project / "ab.md").read_text()
    assert (project / "prompt.md").read_text() == PROMPT and not (project / ".agentgate").exists()

    project.baseline()
    (project / "b.md").replace(project / "prompt.md")
    assert project.run().json["cases"] == result.json["cases"]
    assert "desk" in project.stored()["cases"][0]["trials"][0]["usage"]["models"][0]


def test_a_better_prompt_passes_even_against_one_that_passes_nothing(project, fake):
    write_project(project, CASES)
    project.write("a.md", "Be brief.")
    project.write("b.md", BETTER)
    result = project.cli("ab", "--a", "a.md", "--b", "b.md", "--case", "parcel-*", "--json")
    assert (result.code, len(result.cases)) == (0, 3), result.text
    assert [(suite["before"], suite["score"]) for suite in result.json["suites"]] == [(0, 1)]


def test_a_part_of_a_suite_is_not_held_to_its_threshold(project, fake):
    write_project(project, make_routing_cases(4, ["invoice", "parcel"]), suite={"threshold": 0.5})
    project.write("b.md", "Be brief.")
    result = project.cli("ab", "--b", "b.md", "--case", "parcel-*", "--json")
    assert (result.code, [note["cause"] for note in result.json["notes"]]) == (0, ["baseline"]), result.text


def test_an_outage_while_measuring_a_is_not_a_win_for_b(project, fake, models):
    write_project(project, CASES)
    project.write("b.md", BETTER)
    models.agent = lambda prompt, text: route(prompt, text) if "parcel" in prompt else Refuse("quota")
    result = project.cli("ab", "--b", "b.md")
    assert (result.code, "could not be measured" in result.out) == (3, True), result.text


def test_a_missing_prompt_or_a_report_that_would_overwrite_one_is_refused_before_any_call(project, fake):
    write_project(project, CASES)
    assert project.cli("ab", "--b", "absent.md").code == 2
    assert project.cli("ab", "--b", "prompt.md", "--markdown", "prompt.md").code == 2
    assert not fake.calls


def test_a_command_agent_in_a_subfolder_reads_each_prompt_through_a_symlink(project):
    project.write("prompts/main.txt", "yes")
    project.write("prompts/b.txt", "no")
    project.write(".env", "X=1")
    project.write("app/keep", "")
    (project / "app/link").symlink_to(project / "prompts")
    agent = {"type": "command", "command": "test -L ../.env && cat link/main.txt"}
    project.config([{"input": "Well?", "expected": "yes"}], agent=agent)
    (project / "agentgate.yaml").rename(project / "app/agentgate.yaml")
    project.commit()
    flags = ("ab", "app", "--prompt", "prompts/main.txt", "--b")
    assert [project.cli(*flags, f"prompts/{name}.txt").code for name in ("main", "b")] == [0, 1]
    assert project.git("status", "--porcelain") == ""
