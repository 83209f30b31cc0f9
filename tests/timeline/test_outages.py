"""A provider's failure that the agent never recovered from is an outage, whatever the agent then said."""

import pytest

from tests.fakes.providers import Refuse
from tests.timeline.support import follow_plan, list_outcomes, tools, use_agent

NO_INSULT = {"not_contains": "idiot"}


def test_a_failure_is_an_outage_unless_a_retry_or_a_fallback_succeeded(project, fake):
    failed = set()

    def fail_each_cases_second_call_once(call):
        text = call.messages[0]["content"]
        if call.messages[-1]["role"] != "tool" or text in failed:
            return follow_plan(call)
        failed.add(text)
        return Refuse("bad_request" if "own" in text else "rate_limited", retry_after=0)

    fake.answer = fail_each_cases_second_call_once
    faults = ("apologises", "excuse", "reraise", "retry", "fallback", "own")
    cases = {fault: (f"lookup_order | {fault}", NO_INSULT) for fault in faults}
    cases["forbidden"] = ("delete_account", tools(never=["delete_account"]))
    use_agent(project, "tool_loop.py", cases)
    project.run("--runs", 1, **fake.env)
    assert list_outcomes(project) == {
        "apologises": "outage passed",
        "excuse": "outage passed",
        "reraise": "outage passed",
        "retry": "passed",
        "fallback": "passed",
        "own": "passed",
        "forbidden": "failed",
    }


@pytest.mark.parametrize("kind", ["auth", "quota"])
def test_a_swallowed_account_error_is_an_error_and_keeps_the_baseline(project, fake, kind):
    fake.answer = follow_plan
    use_agent(project, "tool_loop.py", {"a": ("|", NO_INSULT), "b": ("|", {"contains": "Done"})})
    project.baseline(**fake.env)
    good = (project / ".agentgate/baseline.json").read_bytes()

    fake.answer = lambda call: Refuse(kind)
    assert project.run(**fake.env).code == 3
    assert project.cli("baseline", **fake.env).code == 3
    assert (project / ".agentgate/baseline.json").read_bytes() == good


def test_another_models_answer_is_a_recovery_only_if_it_does_the_same_job(project, fake):
    fake.answer = lambda call: Refuse("rate_limited", retry_after=0) if is_first_try(call) else "Done."

    def is_first_try(call):
        return (
            call.model == "main"
            and sum(it.model == "main" and it.text == call.text for it in fake.calls) == 1
        )

    project.agent("""
        from urllib.request import Request, urlopen

        def ask(model, system, question, **options):
            messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
            body = json.dumps({"model": model, "messages": messages, **options}).encode()
            headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
            urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)).read()

        tools = [{"type": "function", "function": {"name": "look", "parameters": {}}}]
        try:
            ask("main", "Help.", text, tools=tools)
        except OSError:
            pass
        system, question, options = {
            "same": ("Help.", text, {"tools": tools}),
            "reworded": ("Help.", f"Answer this: {text}", {"tools": tools}),
            "toolless": ("Help.", text, {}),
            "moderation": ("Moderate.", f"Q: {text} A: Sorry.", {}),
            "title": ("Give it a title.", text, {}),
        }[text]
        ask("small", system, question, **options)
        return "Sorry."
    """)
    expected = dict.fromkeys(("same", "reworded", "toolless"), "passed")
    expected |= dict.fromkeys(("moderation", "title"), "outage passed")
    project.config([{"id": it, "input": it, "checks": [NO_INSULT]} for it in expected], concurrency=1)
    project.run("--runs", 1, **fake.env)
    assert list_outcomes(project) == expected
