"""A reply that is long enough to be stored as a blob still reaches the optimiser and golden files."""

from tests.optimize.router import make_routing_cases, propose_lines, route, write_project

PADDING = " and so on" * 150


def test_the_optimiser_is_shown_long_replies_and_a_golden_file_gets_one_whole(project, fake, models):
    models.agent = lambda prompt, text: route(prompt, text) + PADDING
    models.writer = lambda call: propose_lines("Send parcel to shipping.")
    cases = [
        {"id": case["id"], "input": case["input"], "checks": [{"contains": case["expected"]}]}
        for case in make_routing_cases(10, ("invoice", "parcel"))
    ]
    write_project(project, cases)
    result = project.cli("pipeline", "improve", "--runs", "1", "--json")
    assert result.json["held_out"]["after"] == 1, result.text
    assert any("Reply: unsure and so on" in call.text for call in fake.calls if call.model == "writer")

    write_project(project, [{"input": "invoice", "checks": [{"golden": "reply.txt"}]}])
    assert project.cli("update-golden").code == 0
    assert (project / "reply.txt").read_text().strip() == "billing" + PADDING
