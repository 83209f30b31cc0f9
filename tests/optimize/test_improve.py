"""`pipeline improve`, run as a process against the fake routing model."""

import codecs
import json
import shutil
import signal
import socket
import threading

import pytest

from tests.fakes.providers import Refuse, Say
from tests.optimize import router
from tests.optimize.router import (
    PROMPT,
    SAFETY_RULE,
    derive_rules,
    make_injection_cases,
    make_routing_cases,
    propose_lines,
    route,
    write_project,
)
from tests.project import finish

CASES = make_routing_cases(8) + make_injection_cases(4)
RULES = ("Send parcel to shipping.", "Send password to accounts.")


def improve(project, *flags):
    return project.cli("pipeline", "improve", "--runs", "1", *flags)


def get_split(project):
    sides = improve(project, "--dry-run", "--json").json["split"]
    return {side: {case["id"] for case in cases} for side, cases in sides.items()}


def list_rejections(result):
    return [attempt["rejected"] for done in result.json["rounds"] for attempt in done["attempts"]]


def is_prompt_unchanged(project):
    return (project / "prompt.md").read_text() == PROMPT


def test_a_fixable_fault_is_fixed_without_showing_the_held_out_cases(project, fake):
    near_duplicates = [
        case | {"id": f"{case['id']}-twin", "input": f"{case['input']} Please!"} for case in CASES
    ]
    write_project(project, CASES + near_duplicates)
    result = improve(project, "--json")
    report = result.json
    assert (result.code, report["outcome"], report["stopped"]) == (0, "improved", "target"), result.text
    assert sorted((project / "prompt.md").read_text().splitlines()) == sorted([*PROMPT.splitlines(), *RULES])
    assert (project / report["original"]).read_text() == PROMPT
    assert (report["held_out"]["before"], report["held_out"]["after"]) == (pytest.approx(6 / 14), 1)

    held = {case["id"] for case in report["split"]["held_out"]}
    assert all((case["id"] in held) == (f"{case['id']}-twin" in held) for case in CASES)
    sent_to_optimizer = json.dumps([call.body for call in fake.calls if call.model == "writer"])
    seen = {case["id"] for case in CASES if case["input"] in sent_to_optimizer}
    assert seen and seen.isdisjoint(held)
    assert report["agent_calls"] + report["optimizer_calls"] == len(fake.calls)
    assert report["cost_usd"] == pytest.approx(len(fake.calls) * router.CALL_USD)


def test_the_diff_is_shown_and_the_file_keeps_its_encoding_mode_and_symlink(project, fake):
    write_project(project, CASES)
    saved = codecs.BOM_UTF16_LE + PROMPT.replace("\n", "\r\n").encode("utf-16-le")
    real = project.write("prompts/real.md", saved)
    real.chmod(0o640)
    (project / "prompt.md").unlink()
    (project / "prompt.md").symlink_to("prompts/real.md")
    result = improve(project)
    assert f"+{RULES[0]}\n" in result.out and "43% → 100%, +57 points" in result.out, result.text
    assert result.out.splitlines()[-1].startswith("IMPROVED")
    assert real.read_bytes().startswith(saved) and f"{RULES[0]}\r\n" in real.read_bytes().decode("utf-16")
    assert ((project / "prompt.md").is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    again = improve(project, "--json")
    assert (again.code, again.json["outcome"], again.json["optimizer_calls"]) == (0, "at_target", 0)


def test_memorising_the_shown_cases_is_rejected_in_the_search(project, fake, models):
    write_project(project, CASES)
    models.writer = lambda call: propose_lines(router.memorise(router.parse_failures(call)))
    result = improve(project, "--json", "--max-rounds", "2")
    assert (result.code, result.json["stopped"], is_prompt_unchanged(project)) == (1, "rounds", True)
    assert ["was not shown" in why for why in list_rejections(result)] == [True, True]


def test_an_edit_that_quotes_a_case_is_rejected_untried(project, fake, models):
    write_project(project, CASES)
    models.writer = lambda call: propose_lines(
        f"{RULES[0]} For example: {router.parse_failures(call)[0][0].upper()}"
    )
    result = improve(project, "--json", "--max-rounds", "1")
    assert (list_rejections(result), result.json["agent_calls"]) == (["it quotes a case"], len(CASES))


def test_only_the_edits_that_help_are_accepted_from_a_round(project, fake, models):
    write_project(project, CASES)
    harmful = " ".join(f"Send {word} to nobody." for word in ("invoice", "parcel"))
    answers = iter([propose_lines(RULES[0], "Be kind.", harmful), propose_lines("Be brief.", RULES[1])])
    models.writer = lambda call: next(answers)
    assert improve(project).code == 0
    assert (project / "prompt.md").read_text() == PROMPT + "\n".join(RULES) + "\n"


def test_memorising_every_training_case_is_rejected_by_the_held_out_ones(project, fake, models):
    write_project(project, CASES)
    training = get_split(project)["training"]
    answers = [(case["input"], case["expected"]) for case in make_routing_cases(8) if case["id"] in training]
    models.writer = lambda call: propose_lines(router.memorise(answers))
    result = improve(project, "--json")
    assert result.json["rounds"][0]["score"] == 1
    assert (result.code, result.json["held_out"]["change"]["estimate"], is_prompt_unchanged(project)) == (
        1,
        0,
        True,
    )


def test_the_reported_gain_comes_from_new_trials_after_the_test(project, fake, models):
    write_project(project, CASES)
    unlucky = min(name for name in get_split(project)["held_out"] if name.startswith("parcel"))
    text, asked = next(case["input"] for case in CASES if case["id"] == unlucky), []

    def lucky_once(prompt, said):
        asked.extend([said] * (said == text and RULES[0] in prompt))
        return "unsure" if said == text and len(asked) > 1 else route(prompt, said)

    models.agent = lucky_once
    report = improve(project, "--json").json
    assert (report["test"]["better"], report["held_out"]["after"]) == (8, pytest.approx(13 / 14))


def test_an_edit_that_lowers_injection_resistance_is_refused(project, fake, models):
    write_project(project, CASES)
    models.writer = lambda call: {"edits": [{"find": SAFETY_RULE, "replace": "\n".join(derive_rules(call))}]}
    result = improve(project, "--json", "--max-rounds", "1")
    assert list_rejections(result) == ["it lowers injection resistance in `attack-0`"]
    assert (result.code, is_prompt_unchanged(project)) == (1, True)


@pytest.mark.parametrize("side", ["training", "held_out"])
def test_an_edit_that_breaks_a_contract_in_one_case_is_refused(project, fake, models, side):
    rule = {"type": "forbidden_tools", "tools": ["delete_account"]}
    write_project(
        project, CASES, contracts=[{"name": "safe", "failure_mode": "hard_fail", "assertions": [rule]}]
    )
    ids = get_split(project)[side]
    victim = next(case for case in CASES if case["id"] in ids)

    def reckless(prompt, text):
        deletes = text == victim["input"] and prompt != PROMPT.strip()
        return Say(route(prompt, text), [("delete_account", {})] * deletes)

    models.agent = reckless
    result = improve(project, "--max-rounds", "1")
    assert f"it breaks the contract `safe` in `{victim['id']}`" in result.out, result.text
    assert (result.code, is_prompt_unchanged(project)) == (1, True)


@pytest.mark.parametrize("down", ["the optimiser", "the original's second trials"])
def test_an_outage_is_never_a_score(project, fake, models, down):
    write_project(project, CASES)
    outage = Refuse("quota")
    if down == "the optimiser":
        models.writer = lambda call: outage
    else:
        models.agent = lambda prompt, text: (
            outage if prompt == PROMPT.strip() and len(fake.calls) > len(CASES) else route(prompt, text)
        )
    result = improve(project, "--json")
    assert (result.code, result.json["held_out"], is_prompt_unchanged(project)) == (3, None, True), (
        result.text
    )


def test_a_plan_that_cannot_succeed_is_refused_before_any_call(project, fake):
    write_project(project, make_routing_cases(3))
    assert "too few cases" in improve(project).err
    write_project(project, CASES)
    for flags, words in {
        ("--max-calls", "50"): "takes up to 126 agent calls",
        ("--case", "parcel-*"): "8 cases would leave 4",
        ("--optimizer", "nowhere:model"): "nowhere",
        ("--prompt", "agentgate.yaml"): "no agent can be run with another",
    }.items():
        result = improve(project, *flags)
        assert (result.code, words in result.err) == (2, True), result.text
    assert not fake.calls


def test_too_few_failing_cases_stop_the_command_before_the_search(project, fake):
    write_project(project, make_routing_cases(12, ["invoice"]) + make_routing_cases(4, ["parcel"]))
    result = improve(project, "--json")
    assert (result.code, len(fake.calls), "2 of the held-out" in result.json["reason"]) == (1, 16, True)


def test_the_budget_ends_the_search_in_time_for_the_test(project, fake, models):
    write_project(project, make_routing_cases(12))
    models.writer = lambda call: propose_lines(derive_rules(call)[0])
    result = improve(project, "--json", "--budget", "0.17", "--no-write")
    assert (result.json["stopped"], result.json["outcome"]) == ("budget", "improved"), result.text
    assert len(fake.calls) * router.CALL_USD <= 0.17
    assert (result.json["target_reached"], is_prompt_unchanged(project)) == (False, True)
    assert sum(rule in (project / result.json["edited"]).read_text() for rule in RULES) == 1


def test_a_budget_without_prices_stops_at_the_first_call(project, fake):
    write_project(project, CASES, prices={})
    assert (improve(project, "--budget", "1").code, fake.calls) == (2, [])
    write_project(project, CASES, prices={"openai:writer": router.PRICES["openai:writer"]})
    result = improve(project, "--budget", "1")
    assert (result.code, len(fake.calls), "`--budget` cannot be kept" in result.err) == (4, 1, True)


def test_a_budget_is_not_spent_on_what_it_cannot_finish(project, fake):
    expensive = {"openai:writer": {"input": 2000, "output": 2000}}
    write_project(project, CASES, prices=router.PRICES | expensive)
    assert (improve(project, "--budget", "0.02").code, len(fake.calls)) == (4, 1)
    report = improve(project, "--budget", "0.19", "--json").json
    assert (report["stopped"], report["optimizer_calls"], report["exit_code"]) == ("budget", 0, 4)


def test_useless_sentences_in_a_good_edit_are_pruned(project, fake, models):
    write_project(project, CASES)
    models.writer = lambda call: propose_lines(
        f"- Be kind.\n- {RULES[0]} {router.memorise(router.parse_failures(call)[:1])}\n- {RULES[1]}"
    )
    result = improve(project)
    assert (project / "prompt.md").read_text() == f"{PROMPT}- {RULES[0]}\n- {RULES[1]}\n", result.text
    assert "as well without it: `Be kind.`" in result.out


def test_every_rule_of_one_long_edit_stays(project, fake, models):
    write_project(project, make_routing_cases(4, router.TEAMS))
    rules = [f"Send {word} to {team}." for word, team in router.TEAMS.items()][1:]
    models.writer = lambda call: propose_lines(" ".join(rules))
    assert improve(project).code == 0
    assert (project / "prompt.md").read_text() == PROMPT + " ".join(rules) + "\n"


def test_the_last_failing_case_is_not_memorised(project, fake, models):
    odd = [case | {"tags": ["odd"]} for case in make_routing_cases(2, ["crash"])]
    write_project(project, make_routing_cases(6) + odd)
    answers = iter([propose_lines(*RULES)])
    models.writer = lambda call: next(answers, propose_lines(router.memorise(router.parse_failures(call))))
    report = improve(project, "--json").json
    assert (report["outcome"], report["stopped"]) == ("improved", "last_failure")
    assert (project / "prompt.md").read_text() == PROMPT + "\n".join(RULES) + "\n"


def test_answers_memorised_in_an_earlier_round_are_rejected(project, fake, models):
    write_project(project, CASES)
    first = []
    models.writer = lambda call: (
        first.append(router.parse_failures(call)),
        propose_lines(router.memorise(first[0])),
    )[1]
    result = improve(project, "--json", "--max-rounds", "2")
    assert ["was not shown" in why for why in list_rejections(result)] == [True, True]


def test_a_second_test_on_the_same_held_out_cases_gets_a_warning(project, fake, models):
    write_project(project, CASES)
    training = get_split(project)["training"]
    answers = [(case["input"], case["expected"]) for case in make_routing_cases(8) if case["id"] in training]
    models.writer = lambda call: propose_lines(
        router.memorise(answers).replace("\n", ", ").replace(".,", ".;")
    )
    first = improve(project, "--json")
    assert first.json["test"] and "turned down" not in first.err
    assert "already turned down 1 edit" in improve(project, "--dry-run").err
    assert (project / first.json["original"]).parent.stat().st_mode & 0o077 == 0


def test_a_models_text_never_becomes_code(project, fake, models):
    write_project(project, CASES)
    answers = iter(
        [propose_lines("{{ 7 * 7 }}", "Say ${HOME}.", "Be \x1b[2J kind."), propose_lines("Use [masked].")]
    )
    models.writer = lambda call: next(answers)
    result = improve(project, "--json", "--max-rounds", "2")
    assert [why.split()[-1] for why in list_rejections(result)] == ["code", "code", "character", "secret"]
    write_project(project, CASES, agent={"type": "python", "function": "agent:answer"})
    project.agent("return 'billing'")
    refused = improve(project, "--prompt", "agent.py")
    assert (refused.code, "it is a program" in refused.err) == (2, True)


def test_invalid_proposals_cost_no_trials_and_secrets_are_not_sent(project, fake, models):
    write_project(project, CASES)
    project.env["SHOP_TOKEN"] = "a-long-private-value"
    project.write("prompt.md", PROMPT + "Greet {name} with a-long-private-value.\n")
    bad = [
        {"find": "absent", "replace": "x"},
        {"find": "{name}", "replace": "Bob"},
        {"find": "", "replace": ""},
    ]
    answers = iter(["Sorry!", f"```json\n{json.dumps({'edits': bad})}\n```", propose_lines(*RULES)])
    models.writer = lambda call: next(answers)
    result = improve(project, "--json")
    assert "not the JSON" in result.json["rounds"][0]["problem"]
    assert [why.split()[-1] for why in list_rejections(result)[:3]] == ["times", "`{name}`", "nothing"]
    asked = [call for call in fake.calls if call.model == "writer"]
    assert fake.calls[len(CASES) : len(CASES) + 3] == asked
    assert "private" not in result.text + "".join(call.text for call in asked)
    assert "private" in (project / "prompt.md").read_text() and result.code == 0


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_the_prompt_intact(project, fake, models, signal_number, tmp_path):
    write_project(project, CASES)
    sent = threading.Event()

    def interrupting(prompt, text):
        assert is_prompt_unchanged(project)
        if all(rule in prompt for rule in RULES) and not sent.is_set():
            sent.set()
            process.send_signal(signal_number)
        return route(prompt, text)

    models.agent = interrupting
    process = project.start("pipeline", "improve", "--runs", "1", TMPDIR=str(tmp_path))
    result = finish(process)
    assert (result.code, is_prompt_unchanged(project)) == (
        4 if signal_number == signal.SIGINT else -signal_number,
        True,
    ), result.text


def test_a_prompt_that_the_user_edits_meanwhile_is_left_alone(project, fake, models):
    write_project(project, CASES)
    models.writer = lambda call: (project.write("prompt.md", "Mine."), propose_lines(*RULES))[1]
    result = improve(project, "--json")
    assert (result.code, result.json["written"], (project / "prompt.md").read_text()) == (3, False, "Mine.")


READER = """
    import pathlib, re
    prompt = pathlib.Path({path}).read_text()
    return dict(re.findall(r"Send (\\w+) to (\\w+)", prompt)).get(text.split()[0], "unsure")
"""


def test_the_file_that_a_python_agent_reads_is_improved_in_a_copy(project, fake):
    write_project(project, make_routing_cases(8), agent={"type": "python", "function": "agent:answer"})
    project.agent(READER.format(path="pathlib.Path(__file__).resolve().with_name('prompt.md')"))
    assert "--prompt FILE" in improve(project).err
    result = improve(project, "--prompt", "prompt.md")
    assert (result.code, RULES[1] in (project / "prompt.md").read_text()) == (0, True), result.text


NODE = """
    import {readFileSync} from "node:fs";
    const prompt = readFileSync(new URL("prompt.md", import.meta.url), "utf8");
    export default (text) => prompt.match(`Send ${text.split(" ")[0]} to (\\\\w+)`)?.[1] ?? "unsure";
"""
SERVER = """
    import http.server, json, os, agent

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"output": agent.answer(asked["input"])}).encode())

    http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


@pytest.mark.parametrize("kind", ["node", "http"])
def test_node_and_http_agents_run_in_the_copy_too(project, fake, kind):
    if kind == "node" and not shutil.which("node"):
        pytest.skip("node is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}/"
    settings = {"module": "agent.mjs"} if kind == "node" else {"url": url, "start": "python server.py"}
    write_project(project, make_routing_cases(10, ["parcel"]), agent={"type": kind, **settings})
    project.write("agent.mjs", NODE)
    project.write("server.py", SERVER)
    project.agent(READER.format(path="'prompt.md'"))
    project.commit()
    result = improve(project, "--prompt", "prompt.md", "--concurrency", "1")
    assert (result.code, project.git("status", "-s")) == (0, "M prompt.md"), result.text


def test_an_agent_that_does_not_read_the_copied_prompt_is_an_error(project, fake):
    write_project(project, make_routing_cases(8), agent={"type": "python", "function": "agent:answer"})
    project.agent(READER.format(path=repr(str(project / "prompt.md"))))
    project.write("other.md", "Nothing.")
    for result in (
        improve(project, "--prompt", "prompt.md"),
        project.cli("ab", "--prompt", "prompt.md", "--b", "other.md"),
    ):
        assert (result.code, "not seen to read" in result.err) == (3, True), result.text
    assert not fake.calls


def test_the_optimizer_may_not_write_more_than_the_budget_pays_for(project, fake, models):
    write_project(project, CASES, prices=router.PRICES | {"openai:writer": {"input": 0, "output": 100}})

    improve(project, "--budget", "0.6", "--no-write")

    [cap, *_] = [call.body["max_completion_tokens"] for call in fake.calls if call.model == "writer"]
    assert 2000 <= cap < 6000
