"""Changes whose replays look better or worse than their live trials would."""

import pytest

from tests.reuse.shop import NEW_PROMPT, configure

ALL = {"chat", "order", "rare"}


def test_a_later_push_that_fails_by_chance_keeps_none_of_the_trials_that_it_spared(shop, tmp_path):
    shop.change(NEW_PROMPT)
    assert shop.watch("run", "--out", "first.json")[0].code == 0
    marker = tmp_path / "slipped"
    slip = f"if text == 'chat' and not os.path.exists('{marker}'): return open('{marker}', 'w').name"
    shop.change(NEW_PROMPT, ("return reply", slip + "\n    return reply"))
    assert shop.watch("run", "--previous", "first.json")[1] == ALL


def test_code_that_compares_a_reply_with_a_masked_value_is_not_blamed_for_the_tapes_old_one(shop, fake):
    fake.answer = lambda call: f"fine {call.system}"
    config = configure(replay={"masks": ["[0-9a-f]{32}"]})
    with_id = ('"Help."', "uuid.uuid4().hex")
    shop.change(with_id, config=config)
    shop.commit()
    shop.baseline()
    shop.change(with_id, ("return reply", "return reply if PROMPT in reply else 'wrong id'"), config=config)
    result, live = shop.watch("run", "--base", "main")
    assert (result.code, live) == (0, ALL), result.text


def test_a_key_from_another_variable_is_shown_to_the_provider(shop):
    shop.change(('os.environ["OPENAI_API_KEY"]', 'os.environ["SEARCH_API_KEY"]'))
    result, _ = shop.watch("run", SEARCH_API_KEY="the-key-of-another-service")
    assert result.code != 0 and "the key no longer comes from `OPENAI_API_KEY`" in result.text


@pytest.mark.parametrize("key", ["", None])
def test_a_key_that_the_config_names_and_the_agent_checks_at_its_start_need_not_be_set(shop, fake, key):
    checks = """
assert os.environ["LLM_KEY"].startswith("sk-") and len(os.environ["LLM_KEY"]) > 40
AUTH = {"Authorization": "Bearer " + os.environ["LLM_KEY"]}
urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/models", headers=AUTH))
PROMPT ="""
    agent = {"type": "python", "function": "agent:answer", "env": {"LLM_KEY": "${OPENAI_API_KEY}"}}
    shop.change(("PROMPT =", checks), config=configure(agent=agent))
    del shop.env["OPENAI_API_KEY"]
    shop.env |= {} if key is None else {"OPENAI_API_KEY": key}
    result, _ = shop.watch("run")
    assert (result.code, fake.calls) == (0, []), result.text
    assert shop.cli("run", "--live").code == 2
