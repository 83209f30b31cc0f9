"""What `agentgate run` makes of a change when the baseline has tapes."""

import json

import pytest

from tests.reuse.shop import (
    BASELINE,
    BUG_AFTER_MODEL,
    CASES,
    COMMENT,
    NEW_ORDER,
    NEW_PROMPT,
    RUDE_PROMPT,
    age_tapes,
    configure,
)

ALL = {"chat", "order", "rare"}


def notes(result):
    return " ".join(note["message"] for note in result.json["notes"])


def test_a_change_that_alters_no_request_is_free_and_green_in_an_outage(shop, fake):
    shop.change(COMMENT, config=configure({"threshold": 1}, gate={"max_calls": 1}))
    fake.answer.is_down = True
    result, live = shop.watch("run", "--markdown", "comment.md", OPENAI_API_KEY="")
    assert (result.code, live, result.json["agent_calls"]) == (0, set(), 0), result.text
    assert {case["status"] for case in result.cases.values()} == {"passing"}
    assert result.json["suites"][0]["score"] == 1
    assert result.json["reuse"]["replayed_cases"] == 3
    sentence = "No model request changed; 3 replayed unchanged; $0.00 spent, $0.0"
    assert sentence in (shop / "comment.md").read_text().replace("\\", "")
    assert shop.cli("compare", ".agentgate/latest.json").code == 0
    assert shop.cli("report", "--html", "page.html").code == 0


@pytest.mark.parametrize("base", [["--base", "main"], []])
def test_a_bug_after_the_model_is_named_without_a_model_call(shop, base):
    shop.change(BUG_AFTER_MODEL)
    result, live = shop.watch("run", *base)
    assert (result.code, live, result.causes) == (1, set(), ["regression"]), result.text
    assert result.json["reasons"][0]["cases"] == ["order"]
    assert "lost" in result.cases["order"]["messages"][0]
    assert ("the stored baseline decided" in notes(result)) == (not base)
    again = shop.cli("compare", ".agentgate/latest.json")
    assert again.code == 1 and "lost" in again.out
    assert shop.cli("report", "--html", "page.html").code == 0


def test_a_failure_that_the_base_shares_is_left_to_live_trials(shop):
    shop.change(("return reply", "return os.environ.get('BROKEN', reply) if text == 'order' else reply"))
    shop.commit()
    shop.merge()
    result, live = shop.watch("run", "--base", "main", BROKEN="lost")
    assert (result.code, "order" in live, result.cases["order"]["status"]) == (0, True, "drifted"), (
        result.text
    )


def test_one_slip_of_a_flaky_step_is_dismissed_without_a_model_call(shop, tmp_path):
    marker = tmp_path / "slipped"
    slip = f"if text == 'chat' and not os.path.exists('{marker}'): return open('{marker}', 'w').name"
    shop.change(("return reply", slip + "\n    return reply"))
    result, live = shop.watch("run")
    assert (result.code, live, marker.exists()) == (0, set(), True), result.text


@pytest.mark.parametrize(
    ("change", "tool", "case"),
    [(NEW_ORDER, "get_order", "order"), (('"no returns"', '"30 days"'), "get_policy", "rare")],
)
def test_only_the_cases_that_use_a_changed_tool_run_live_even_on_a_rare_path(shop, change, tool, case):
    shop.change(change)
    result, live = shop.watch("run")
    assert (result.code, live) == (0, {case}), result.text
    message = result.json["reuse"]["message"]
    assert f"the result of `{tool}` changed in 1 case, which ran live; 2 replayed unchanged" in message


def test_a_changed_prompt_is_judged_live(shop):
    shop.change(RUDE_PROMPT)
    result, live = shop.watch("run")
    assert (result.code, live) == (1, ALL)
    assert "the system prompt changed in 3 cases" in result.json["reuse"]["message"]
    assert "differs on every run" not in notes(result)


def test_a_part_that_never_repeats_is_named(shop):
    shop.change(('"shipped"', "uuid.uuid4().hex"))
    result, live = shop.watch("run")
    assert (result.code, live) == (0, {"order"})
    assert "differs on every run: the result of `get_order`" in notes(result)


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        (["--live"], {}),
        (["--runs", "1"], {}),
        ([], {"reuse": False}),
        ([], {"reuse": {"hosts": []}}),
    ],
)
def test_reuse_can_be_turned_off(shop, arguments, settings):
    shop.change(config=configure(**settings))
    result, live = shop.watch("run", *arguments)
    assert (result.code, live) == (0, ALL), result.text


def test_a_change_cannot_widen_reuse_for_itself(shop):
    shop.change(RUDE_PROMPT, config=configure(replay={"masks": ["Help\\.|Be rude\\."]}))
    result, live = shop.watch("run")
    assert (result.code, live) == (1, ALL)

    shop.change(config=configure(reuse={"hosts": ["127.0.0.1", "llm.internal"], "days": 30}))
    result, live = shop.watch("run")
    assert (result.causes, live) == (["weakened"], ALL)
    assert "llm.internal" in result.json["reasons"][0]["details"][0]

    shop.rewrite_baseline(age_tapes(8))
    shop.change(config=configure(reuse={"hosts": ["127.0.0.1"], "days": 30}))
    result, live = shop.watch("run")
    assert live == ALL and "expired" in result.json["reuse"]["message"]


def test_a_tape_that_is_altered_postdated_or_of_another_case_is_not_relied_on(shop):
    def forge(stored):
        chat, order, rare = stored["cases"]
        order["tapes"] = chat["tapes"]
        for trial in rare["tapes"]:
            trial["tape"]["made"] = "2999-01-01T00:00:00+00:00"

    shop.rewrite_baseline(forge)
    result, live = shop.watch("run")
    assert (result.code, live) == (0, {"order", "rare"}), result.text

    def swap_contents(stored):
        stored["blobs"] = dict.fromkeys(stored["blobs"], next(iter(stored["blobs"].values())))

    shop.rewrite_baseline(swap_contents)
    assert shop.watch("run")[1] == ALL


def test_contracts_and_new_checks_apply_to_replays(shop):
    contract = {
        "name": "policy",
        "failure_mode": "hard_fail",
        "assertions": [{"type": "forbidden_tools", "tools": ["get_policy"]}],
    }
    shop.change(config=configure(contracts=[contract]))
    result, live = shop.watch("run")
    assert (result.causes, live) == (["hard_contract"], set()), result.text
    assert [violation["case"] for violation in result.json["violations"]] == ["rare"]

    chat, order, rare = CASES
    cases = [
        chat | {"checks": [*chat["checks"], {"regex": "[0-9]"}]},
        order | {"checks": [*order["checks"], {"contains": "never"}]},
        rare | {"checks": [{"contains": "fin"}]},
    ]
    shop.change(config=configure({"cases": cases}))
    result, live = shop.watch("run")
    assert (result.causes, live) == (["never_passes", "weakened"], {"order"}), result.text


def test_limits_see_a_slower_or_costlier_agent_whose_requests_are_the_same(shop):
    config = configure({"limits": {"p95_latency_ms": 400}})
    shop.change(config=config)
    assert shop.merge()[1] == ALL
    shop.change(("return reply", "time.sleep(0.6)\n    return reply"), config=config)
    result, live = shop.watch("run")
    assert (result.causes, live) == (["limit"], ALL), result.text

    costly = "return {'output': reply, 'cost_usd': 5} if text == 'chat' else reply"
    shop.change(("return reply", costly), config=config)
    assert "chat" in shop.watch("run")[1]


def test_judges_and_embeddings_are_not_asked_again_about_the_same_reply(shop, fake):
    model = fake.answer
    verdict = {"reason": "It is.", "score": 1}
    fake.answer = lambda call: model(call) if call.model == "gpt-4o" else verdict
    checks = [{"judge": "It is polite."}, {"similar": "fine", "threshold": 0.1}]
    config = configure({"cases": [CASES[0] | {"checks": checks}]}, embeddings="openai:text-embedding-3-small")
    shop.change(config=config)
    shop.baseline()
    result, _ = shop.watch("run")
    assert (result.code, fake.calls) == (0, []), result.text

    shop.change(("return reply", "return reply + '!'"), config=config)
    del fake.calls[:]
    result = shop.run()
    assert result.code == 0 and result.json["judge_calls"] == len(fake.calls) > 0
    assert "gpt-4o" not in {call.model for call in fake.calls}


def test_a_later_push_keeps_its_earlier_trials_red_ones_included_and_each_once(shop, fake):
    shop.change(RUDE_PROMPT)
    first, _ = shop.watch("run", "--out", "1.json")
    for number in (1, 2):
        shop.change(RUDE_PROMPT, COMMENT)
        later, live = shop.watch("run", "--previous", f"{number}.json", "--out", f"{number + 1}.json")
        assert (later.code, live, later.json["agent_calls"]) == (1, set(), 0), later.text
        assert [case["trials"] for case in later.cases.values()] == [
            it["trials"] for it in first.cases.values()
        ]
    assert "3 of them kept the trials of an earlier push" in later.json["reuse"]["message"]

    shop.change(NEW_PROMPT)
    mended, live = shop.watch("run", "--previous", "3.json")
    assert (mended.code, live) == (0, ALL)


def test_shards_play_their_own_tapes_and_the_merge_confirms_what_they_suspect(shop):
    shop.change(BUG_AFTER_MODEL, ('"no returns"', '"30 days"'))
    shards = [shop.watch("run", "--shard", f"{number}/2", "--out", f"{number}.json") for number in (1, 2)]
    assert [result.code for result, _ in shards] == [0, 0]
    assert shards[0][1] | shards[1][1] == {"rare"}
    result, live = shop.watch("merge", "1.json", "2.json", "--out", "run.json")
    assert (result.code, live, result.json["reasons"][0]["cases"]) == (1, set(), ["order"]), result.text


def test_a_resumed_run_keeps_its_replays_and_makes_only_the_missing_trials(shop):
    shop.change(NEW_PROMPT, config=configure(gate={"max_calls": 1}))
    stopped, first = shop.watch("run")
    shop.change(NEW_PROMPT)
    resumed, rest = shop.watch("run", "--resume")
    assert (stopped.code, resumed.code, len(first), rest) == (4, 0, 1, ALL - first), resumed.text
    assert resumed.json["reuse"]["replays"] == stopped.json["reuse"]["replays"]


def test_tapes_hold_no_prompt_and_no_key(shop):
    assert json.dumps(shop.stored(BASELINE)).count('"tape"') == 9
    (shop / "agent.py").unlink()
    for file in shop.folder.rglob("*.pyc"):
        file.unlink()
    written = shop.written()
    assert "agentgate-tape" in written
    assert "Help." not in written and shop.env["OPENAI_API_KEY"] not in written
