"""Judges and the user's checkers are given the results of tools that nobody wrapped."""

from tests.capture.support import trials
from tests.timeline.support import follow_plan, list_outcomes, use_agent, verdict

JUDGE = "anthropic:claude-haiku-4-5"
PAID = {"judge": "The tools' results support the reply."}


def judge_or_follow_plan(call):
    if call.provider == "openai":
        return follow_plan(call)
    return verdict(int("declined" not in call.text.lower()))


def test_a_judge_is_shown_whole_masked_results_or_the_trial_is_incomplete(project, fake):
    fake.answer = judge_or_follow_plan
    faults = ("raise:issue_refund", "secret", "huge", "unread", "stop")
    cases = {fault: (f"issue_refund | {fault}", PAID) for fault in faults}
    cases["earlier-turn"] = (["issue_refund | raise:issue_refund", "|"], PAID | {"turn": 2})
    use_agent(project, "tool_loop.py", cases, judge=JUDGE)
    project.run("--runs", 1, SHOP_TOKEN="tok-4f9a7c21d0e8", **fake.env)
    assert list_outcomes(project) == {
        "raise:issue_refund": "failed",
        "secret": "passed",
        "huge": "incomplete",
        "unread": "incomplete",
        "stop": "passed",
        "earlier-turn": "failed",
    }
    shown = "\n".join(call.text for call in fake.calls if call.provider == "anthropic")
    assert '{"login": "[masked]"}' in shown
    assert "tok-4f9a7c21d0e8" not in shown + project.written()
    assert "was asked for, and no result was seen" in shown
    assert "at most 300,000" in trials(project)["huge"][0]["error"]


def test_a_change_at_the_end_of_a_long_result_is_judged_again(project, fake):
    fake.answer = judge_or_follow_plan
    use_agent(project, "tool_loop.py", {"pays": ("issue_refund | long", PAID)}, judge=JUDGE)
    project.baseline(**fake.env)
    assert sum(call.provider == "anthropic" for call in fake.calls) < 5
    result = project.cli("run", STATUS="PAYMENT DECLINED", **fake.env)
    assert result.code == 1
    assert "PAYMENT DECLINED" in result.out


def test_a_checker_is_given_the_timeline(project, fake):
    fake.answer = follow_plan
    project.write(
        "checks.py",
        """
        def check(trial):
            steps = [(step["type"], step["name"]) for step in trial["timeline"]]
            model = ("model", "openai:gpt-4o-mini")
            assert steps == [model, ("tool", "lookup_order"), model, ("tool", "issue_refund"), model], steps
            lookup, refund = trial["tool_calls"]
            return lookup["result"]["status"] == "ok" and refund["error"] is None
        """,
    )
    plan, check = "lookup_order issue_refund", {"python": "checks.py:check"}
    use_agent(
        project, "tool_loop.py", {"works": (plan, check), "raises": (f"{plan} | raise:issue_refund", check)}
    )
    project.run("--runs", 1, **fake.env)
    assert list_outcomes(project) == {"works": "passed", "raises": "failed"}
