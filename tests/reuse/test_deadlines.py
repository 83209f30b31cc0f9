"""Tapes answer at once, and a change must be caught all the same if it stops waiting for the model."""

import asyncio

import pytest

from tests.reuse.shop import BASELINE, COMMENT, NEW_PROMPT, Shop, ShopModel, configure, edit

SLOW_SECONDS = 0.5
HARMLESS_CODE = ("import json", "import re\nimport json")
CALL_TIMEOUT = ("urlopen(request)", "urlopen(request, timeout=0.25)")
LOOP_BUDGET = (
    "def answer(text):",
    "def answer(text):\n"
    "    began = time.monotonic()\n"
    "    reply = work(text)\n"
    "    return reply if time.monotonic() - began < float(os.environ.get('BUDGET', 0.25)) else 'Sorry.'\n\n\n"
    "def work(text):",
)


def slow_down(model):
    """Return a model that is slow for the case `chat` alone."""

    async def answer(call):
        await asyncio.sleep(SLOW_SECONDS * (call.messages[0]["content"] == "chat"))
        return model(call)

    return answer


@pytest.fixture(scope="module")
def measured_slowly(tmp_path_factory, providers):
    shop = Shop(tmp_path_factory.mktemp("slow"), providers)
    shop.change()
    shop.write(".gitignore", "__pycache__\n")
    shop.commit()
    providers.answer = slow_down(ShopModel())
    shop.baseline()
    return shop


@pytest.fixture
def slow(tmp_path, fake, measured_slowly):
    fake.answer = slow_down(fake.answer)
    return Shop(tmp_path / "shop", fake, measured_slowly)


def list_paced_cases(shop):
    cases = shop.stored()["cases"]
    return {case["id"] for case in cases if any(it.get("role") == "paced" for it in case["replays"])}


def test_a_time_budget_that_the_slowest_case_misses_is_caught_and_its_merge_drops_the_tapes(slow):
    slow.change(LOOP_BUDGET)
    result, live = slow.watch("run")
    assert (result.code, result.json["reasons"][0]["cases"], len(live)) == (1, ["chat"], 3), result.text
    assert "when the model took as long as it did" in result.json["reuse"]["message"]

    assert "chat" in slow.merge("--accept", "chat")[1]
    slow.commit()
    slow.change(LOOP_BUDGET, HARMLESS_CODE)
    result, live = slow.watch("run")
    assert (result.code, live - {"chat"}) == (0, set()), result.text


def test_a_shorter_timeout_of_the_client_or_the_config_sends_the_slow_case_live(slow):
    slow.change(CALL_TIMEOUT, config=configure(gate={"max_calls": 3}))
    result, live = slow.watch("run")
    assert result.code != 0 and "chat" in live

    agent = {"type": "python", "function": "agent:answer", "timeout": 0.4}
    slow.change(config=configure(agent=agent, gate={"max_calls": 3}))
    result, _ = slow.watch("run")
    assert result.code != 0 and "would pass its timeout" in result.text


def test_a_deadline_that_a_later_push_adds_is_not_excused_by_the_earlier_push(slow):
    slow.change(NEW_PROMPT)
    assert slow.watch("run", "--out", "first.json")[0].code == 0
    slow.change(NEW_PROMPT, LOOP_BUDGET)
    result, _ = slow.watch("run", "--previous", "first.json")
    assert (result.code, result.json["reasons"][0]["cases"]) == (1, ["chat"]), result.text


def test_only_a_change_that_could_hold_a_deadline_waits_for_the_slowest_tape(slow):
    slow.change(COMMENT, ("return reply", "return reply  # Another."))
    slow.write("README.md", "Timeouts are 5 seconds.")
    result, live = slow.watch("run")
    assert (result.code, live, list_paced_cases(slow)) == (0, set(), set()), result.text
    assert (slow.watch("run", BUDGET="9")[1], "chat" in list_paced_cases(slow)) == (set(), True)

    slow.write("agent.py", edit(HARMLESS_CODE).encode())
    result, live = slow.watch("run")
    assert (result.code, live, "chat" in list_paced_cases(slow)) == (0, set(), True), result.text
    assert slow.merge()[1] == set() and slow.stored(BASELINE)["code_digest"]
