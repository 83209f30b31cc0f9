"""Tapes in the action: pushes, schedules and forks."""

import pytest

from tests.action.scenario import HARMLESS, Scenario
from tests.reuse.shop import (
    BASELINE,
    BUG_AFTER_MODEL,
    NEW_ORDER,
    RUDE_PROMPT,
    configure,
    edit,
    list_live_cases,
)

ALL = {"chat", "order", "rare"}


@pytest.fixture
def gated(tmp_path, fake, measured):
    with Scenario(tmp_path) as scenario:
        scenario.main = scenario.commit({"agent.py": edit(), "agentgate.yaml": configure()})
        scenario.store(scenario.main, (measured / BASELINE).read_bytes())

        def watch(target, event="", key=fake.env["OPENAI_API_KEY"], **options):
            del fake.calls[:]
            env = {"OPENAI_BASE_URL": fake.env["OPENAI_BASE_URL"], "OPENAI_API_KEY": key}
            return scenario.run(target, event, env=env, **options), list_live_cases(fake)

        scenario.watch = watch
        scenario.base_url = fake.env["OPENAI_BASE_URL"]
        yield scenario


def test_a_harmless_change_and_its_merge_are_free_unless_live_or_scheduled(gated):
    pull = gated.pull(HARMLESS)
    step, live = gated.watch(pull)
    assert (step.result, live) == ((0, "pass"), set()), step.log
    assert "No model request changed; 3 replayed unchanged" in gated.comment()
    assert gated.watch(pull, inputs={"live": "true"})[1] == ALL

    merged = gated.squash_merge(pull)
    step, live = gated.watch(merged)
    assert (step.result, live, "agentgate-baseline" in step.artifacts) == ((0, "pass"), set(), True), step.log
    assert gated.watch(merged, "schedule")[1] == ALL


def test_a_second_push_is_no_second_chance_and_costs_nothing(gated, fake):
    first, live = gated.watch(gated.pull({"agent.py": edit(RUDE_PROMPT)}))
    assert (first.result, live) == ((1, "fail"), ALL), first.log
    fake.answer = lambda call: "fine"
    second, live = gated.watch(gated.pull(HARMLESS))
    assert (second.result, live) == ((1, "fail"), set()), second.log
    assert "agentgate-baseline" not in second.artifacts


def test_a_fork_without_keys_gets_a_verdict_where_tapes_cover_it_but_cannot_turn_itself_green(gated):
    pull = gated.pull(HARMLESS, fork=True)
    step, live = gated.watch(pull, key="")
    assert (step.result, live, "agentgate-baseline" in step.artifacts) == ((0, "pass"), set(), False), (
        step.log
    )
    gated.follow_up(step.job.run, "workflow_run")
    assert gated.status(pull) != "success" and "results need approval" in gated.comment()
    assert "3 replayed unchanged" in gated.comment()
    gated.comment_command(pull, "approve")
    assert gated.status(pull) == "success"

    step, live = gated.watch(gated.pull({"agent.py": edit(BUG_AFTER_MODEL)}, 2, fork=True), key="")
    assert (step.result, live) == ((1, "fail"), set()), step.log

    step, live = gated.watch(gated.pull({"agent.py": edit(NEW_ORDER)}, 3, fork=True), key="")
    assert (step.result, live) == ((4, "incomplete"), set()), step.log
    assert "not evaluated" in step.summary and "`get_order` changed" in step.summary


def test_dependabot_is_green_on_tapes_and_is_not_blamed_for_a_tools_missing_secret(gated):
    pull = gated.pull(HARMLESS)
    pull.by = "dependabot[bot]"
    step, _ = gated.watch(pull, key="")
    gated.follow_up(step.job.run, "workflow_run")
    assert gated.status(pull) == "success", step.log

    pull = gated.pull({"agent.py": edit(("return reply", "return os.environ['SHOP_TOKEN'] and reply"))}, 2)
    pull.by = "dependabot[bot]"
    env = {"OPENAI_BASE_URL": gated.base_url, "OPENAI_API_KEY": "", "SHOP_TOKEN": ""}
    step = gated.run(pull, env=env, inputs={"run-base": "false"})
    assert step.result == (4, "incomplete"), step.log


def test_a_fork_of_a_prompt_agent_with_a_judge_needs_neither_key(gated, fake):
    fake.answer = lambda call: "fine" if call.model == "gpt-4o" else {"reason": "It is.", "score": 1}
    agent = {"type": "prompt", "model": "openai:gpt-4o", "prompt": "prompt.txt"}
    suite = {"checks": [{"judge": "It is polite."}]}
    files = {
        "prompt.txt": "Help.",
        "agentgate.yaml": configure(suite, agent=agent, judge="anthropic:claude-haiku-4-5"),
    }
    stored = gated.run(gated.commit(files), env=fake.env)
    assert stored.result == (0, "pass"), stored.log
    del fake.calls[:]
    step = gated.run(
        gated.pull(HARMLESS, fork=True), env=fake.env | {"OPENAI_API_KEY": "", "ANTHROPIC_API_KEY": ""}
    )
    assert (step.result, fake.calls) == ((0, "pass"), []), step.log


def test_a_fork_needs_no_key_that_the_config_names_and_tries_no_dummy_on_the_provider(gated, fake):
    check = """
assert os.environ["LLM_KEY"].startswith("sk-")
AUTH = {"Authorization": "Bearer " + os.environ["LLM_KEY"]}
urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/models", headers=AUTH))
PROMPT ="""
    agent = {"type": "python", "function": "agent:answer", "env": {"LLM_KEY": "${OPENAI_API_KEY}"}}
    files = {"agent.py": edit(("PROMPT =", check)), "agentgate.yaml": configure(agent=agent)}
    step, _ = gated.watch(gated.pull(files, fork=True), key="")
    assert (step.result, fake.calls) == ((0, "pass"), []), step.log
