"""How a merge keeps the baseline's tapes."""

from tests.reuse.shop import BASELINE, BUG_AFTER_MODEL, COMMENT, NEW_ORDER, age_tapes, configure

ALL = {"chat", "order", "rare"}


def list_cases(shop):
    return {case["id"]: case for case in shop.stored(BASELINE)["cases"]}


def list_tapes(case):
    return {trial["tape"]["content"] for trial in case.get("tapes", ())}


def test_a_merge_that_alters_no_request_is_free_and_adds_nothing_to_the_counts(shop, fake):
    before = list_cases(shop)
    shop.change(COMMENT)
    commit = shop.commit()
    fake.answer.is_down = True
    result, live = shop.merge()
    assert (result.code, live, shop.stored(BASELINE)["source"]["commit"]) == (0, set(), commit), result.text
    for name, case in list_cases(shop).items():
        assert (case["trials"], list_tapes(case)) == (before[name]["trials"], list_tapes(before[name]))
        assert "replays" not in case


def test_a_merge_replaces_only_the_stale_tapes(shop):
    before = list_cases(shop)
    shop.change(NEW_ORDER)
    assert shop.merge()[1] == {"order"}
    after = list_cases(shop)
    assert list_tapes(after["order"]) and list_tapes(after["order"]).isdisjoint(list_tapes(before["order"]))
    assert list_tapes(after["chat"]) == list_tapes(before["chat"])
    assert (len(after["order"]["trials"]), len(after["chat"]["trials"])) == (11, 10)
    assert shop.watch("run")[1] == set()


def test_a_merged_bug_after_the_model_is_measured_live_and_blocks_no_later_change(shop):
    shop.change(BUG_AFTER_MODEL)
    result, live = shop.merge()
    assert (result.causes, live) == (["regression"], {"order"})
    result, live = shop.watch("run")
    assert (result.code, live, result.cases["order"]["status"]) == (0, set(), "broken_on_main")


def test_expired_tapes_are_renewed_with_one_trial_or_two_where_a_path_is_lost(shop, fake):
    shop.rewrite_baseline(age_tapes(6))
    assert shop.merge()[1] == set()
    shop.rewrite_baseline(age_tapes(1.5))
    assert shop.merge()[1] == ALL
    assert fake.answer.trials == {"chat": 1, "order": 1, "rare": 102}
    assert shop.watch("run")[1] == set()


def test_a_live_run_of_the_same_commit_keeps_the_rare_path_and_reuse_false_keeps_no_tape(shop):
    assert shop.merge("--live")[1] == ALL
    assert ["get_policy"] in [trial["tape"].get("tools") for trial in list_cases(shop)["rare"]["tapes"]]
    shop.change(config=configure(reuse=False))
    assert shop.merge()[1] == ALL
    assert "agentgate-tape" not in str(shop.stored(BASELINE)) and not any(
        map(list_tapes, list_cases(shop).values())
    )


def test_undoing_a_fix_that_the_baseline_has_not_seen_is_not_hidden_by_its_failing_tapes(shop):
    shop.change(BUG_AFTER_MODEL)
    shop.commit()
    shop.merge("--accept", "order")
    shop.change()
    shop.commit("Fix it")
    shop.change(BUG_AFTER_MODEL)
    result, live = shop.watch("run", "--base", "main")
    assert (result.code, live) == (1, {"order"}), result.text


def test_a_case_with_a_rare_path_that_cannot_be_taped_keeps_no_tapes(shop, fake):
    stored_prompt = '"tools": TOOLS, **({"prompt": {"id": "p"}} if "no returns" in str(messages) else {})'
    shop.change(('"tools": TOOLS', stored_prompt))
    fake.answer.trials.clear()
    shop.baseline()
    assert shop.merge()[1] == {"rare"}
    result, live = shop.watch("run")
    assert live == {"rare"} and "cannot see (`prompt`)" in result.json["reuse"]["message"]
