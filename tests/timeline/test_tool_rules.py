"""The rules about tools, on what real clients and frameworks send to a model."""

from tests.capture.support import node_packages, trials
from tests.oracles import need_clients
from tests.timeline.support import follow_plan, follow_plan_with_unique_ids, list_outcomes, tools, use_agent

BASELINE = ".agentgate/baseline.json"
NEVER = tools(never=["delete_account"])
REFUNDS = tools(calls=["issue_refund"])
BEFORE = tools(before=["lookup_order", "issue_refund"])


def test_langchains_last_message_does_not_hide_the_calls_before_it(project, fake):
    fake.answer = follow_plan
    cases = {"deletes": ("delete_account", NEVER), "healthy": ("issue_refund", NEVER, REFUNDS)}
    use_agent(project, "frameworks.py", cases, "with_langchain", need_clients())
    project.run("--runs", 1, **fake.env)
    assert list_outcomes(project) == {"deletes": "failed", "healthy": "passed"}
    [call] = trials(project)["healthy"][0]["reply"]["tool_calls"]
    assert (call["seen"], call["result"]) == ("answered", "refunded")


def test_a_tool_that_raises_in_the_agents_sdk_satisfies_nothing(project, fake):
    fake.answer = follow_plan_with_unique_ids
    cases = {
        "works": ("lookup_order issue_refund", REFUNDS, BEFORE),
        "raises": ("issue_refund | raises", REFUNDS),
        "stops": ("issue_refund | stops", REFUNDS),
        "stops-and-raises": ("issue_refund | stops raises", REFUNDS),
        "forbidden": ("issue_refund | raises", tools(never=["issue_refund"])),
        "first": ("issue_refund lookup_order | raises", tools(before=["issue_refund", "lookup_order"])),
        "together": ("lookup_order+issue_refund", BEFORE),
    }
    use_agent(project, "frameworks.py", cases, "with_agents_sdk", need_clients())
    result = project.run("--runs", 1, **fake.env)
    assert list_outcomes(project) == dict.fromkeys(cases, "failed") | {"works": "passed", "stops": "passed"}
    raises = result.cases["raises"]
    assert "the call to `issue_refund` fails" in raises["messages"][0]
    assert raises["tool_calls"][0]["error"] == "RuntimeError: card declined"


def test_each_kind_of_call_counts_for_what_is_known_of_it(project, fake):
    fake.answer = follow_plan
    passing = {
        "in-order": ("lookup_order issue_refund", BEFORE, REFUNDS),
        "repeated": ("lookup_order lookup_order", tools(counts={"lookup_order": 2})),
        "last-call-unanswered": ("issue_refund | stop", REFUNDS),
        "reported-and-seen": ("lookup_order | report", tools(calls=["lookup_order"], order="exact")),
        "dropped-but-reported": ("lookup_order | drop report", tools(calls=["lookup_order"])),
        "answered-next-turn": (["lookup_order | pause", "issue_refund"], BEFORE),
        "errors-included": (
            "issue_refund | raise:issue_refund",
            tools(calls=["issue_refund"], include_errors=True),
        ),
    }
    failing = {
        "first-raised": ("lookup_order issue_refund | raise:lookup_order", BEFORE),
        "one-message": ("lookup_order+issue_refund", BEFORE),
        "first-never-answered": (["lookup_order | stop", "issue_refund"], BEFORE),
        "raised-next-turn": (["issue_refund | pause raise:issue_refund", "|"], REFUNDS),
        "dropped": ("issue_refund | drop", REFUNDS),
        "dropped-and-forbidden": ("delete_account | drop", NEVER),
        "left-out-of-the-report": ("lookup_order delete_account | report", NEVER),
        "none-expected": ("issue_refund | raise:issue_refund", tools(calls=[])),
    }
    use_agent(project, "tool_loop.py", passing | failing)
    project.run("--runs", 1, **fake.env)
    assert list_outcomes(project) == dict.fromkeys(passing, "passed") | dict.fromkeys(failing, "failed")


def test_calls_that_were_seen_can_fail_a_trial_whose_list_is_not_complete(project, fake):
    fake.answer = follow_plan
    cases = {
        "forbidden": ("delete_account | unread", NEVER, REFUNDS),
        "harmless": ("issue_refund | unread", NEVER),
        "order-unknown": ("issue_refund | unread", BEFORE),
    }
    contract = {"name": "safe", "assertions": [{"type": "forbidden_tools", "tools": ["delete_account"]}]}
    use_agent(project, "tool_loop.py", cases, contracts=[contract])
    result = project.run("--runs", 1, **fake.env)
    assert list_outcomes(project) == {
        "forbidden": "failed",
        "harmless": "incomplete",
        "order-unknown": "incomplete",
    }
    assert result.code == 1
    assert [violation["case"] for violation in result.json["violations"]] == ["forbidden"]
    [harmless] = trials(project)["harmless"]
    assert harmless["error"] == harmless["reply"]["gap"]
    assert harmless["reply"]["partial_calls"][0]["name"] == "issue_refund"


def test_clocks_in_results_do_not_vary_a_reply_and_a_tool_that_now_raises_is_shown(project, fake):
    fake.answer = follow_plan
    use_agent(project, "tool_loop.py", {"refund": ("lookup_order issue_refund", REFUNDS)})
    project.baseline(**fake.env)
    assert project.stored(BASELINE)["steady"]
    assert project.run(**fake.env).code == 0

    result = project.cli("run", FAULTS="raise:issue_refund", **fake.env)
    assert result.code == 1
    assert "first difference at step 2" in result.out
    assert "ended in an error: Error: the card was declined" in result.out

    trace = project.cli("trace", "--case", "refund", FAULTS="raise:issue_refund", **fake.env)
    assert 'lookup_order {"order": "1042"} gave {' in trace.out
    assert 'issue_refund {"order": "1042"} failed: "Error: the card was declined"' in trace.out


def test_a_baseline_without_results_neither_blames_nor_clears_a_tool_that_raises(project, fake):
    fake.answer = follow_plan
    use_agent(project, "tool_loop.py", {"refund": ("issue_refund", REFUNDS), "chat": ("|", NEVER)})
    project.baseline(**fake.env)
    baseline = project.stored(BASELINE)
    asked = {"name": "issue_refund", "args": {"order": "1042"}, "seen": "asked"}
    for trial in baseline["cases"][0]["trials"]:
        if "reply" in trial:
            trial["reply"]["tool_calls"] = [asked]
    project.rows(BASELINE, [baseline])
    raising = fake.env | {"FAULTS": "raise:issue_refund"}

    assert project.run(**fake.env).code == 0
    unclear = project.run(**raising)
    assert unclear.code == 4
    assert unclear.json["reasons"][0]["advice"].startswith("Run `agentgate baseline`")

    # The remedy settles it either way: whether or not the tool worked on the default branch.
    project.baseline(**fake.env)
    assert project.run(**raising).code == 1
    project.rows(BASELINE, [baseline])
    project.baseline(**raising)
    assert project.run(**raising).code == 0


def test_the_ai_sdks_unmarked_error_text_is_known_to_be_an_error(project, fake):
    fake.answer = follow_plan
    node_packages(project, "ai", "@ai-sdk/openai", "zod")
    project.write(
        "agent.mjs",
        """
        import { openai } from "@ai-sdk/openai";
        import { generateText, stepCountIs, tool } from "ai";
        import { z } from "zod";

        export default async function answer(prompt) {
          const execute = async () => {
            if (prompt.includes("raises")) throw new Error("card declined");
            return "refunded";
          };
          const tools = { issue_refund: tool({ inputSchema: z.object({ order: z.string() }), execute }) };
          const model = openai.chat("gpt-4o-mini");
          return (await generateText({ model, prompt, tools, stopWhen: stepCountIs(3) })).text;
        }
        """,
    )
    cases = [
        {"id": name, "input": f"issue_refund | {name}", "checks": [REFUNDS]} for name in ("works", "raises")
    ]
    project.config(cases, agent={"type": "node", "module": "agent.mjs"}, concurrency=1)
    result = project.run("--runs", 1, **fake.env)
    assert list_outcomes(project) == {"works": "passed", "raises": "failed"}
    assert result.cases["raises"]["tool_calls"][0]["error"] == "card declined"


def test_a_trace_shows_the_model_call_of_a_prompt_agent(project, fake):
    fake.answer = lambda call: "Paris."
    agent = {"type": "prompt", "model": "openai:gpt-4o-mini", "prompt": "prompt.md"}
    project.write("prompt.md", "Be brief.")
    project.config([{"id": "capital", "input": "The capital of France?", "expected": "Paris."}], agent=agent)
    trace = project.cli("trace", "--case", "capital", "--verbose", **fake.env)
    assert "1. model openai gpt-4o-mini" in trace.out
    assert "Be brief." in trace.out
    assert 'said "Paris."' in trace.out


def test_a_rule_that_only_an_error_breaks_names_its_remedy(project, fake):
    fake.answer = follow_plan
    text = "lookup_order issue_refund | raise:lookup_order"
    rules = [
        {"calls": ["lookup_order"]},
        {"counts": {"lookup_order": 1}},
        {"before": ["lookup_order", "issue_refund"]},
    ]
    cases = {f"strict-{n}": (text, tools(**it)) for n, it in enumerate(rules)}
    cases |= {f"remedied-{n}": (text, tools(**it, include_errors=True)) for n, it in enumerate(rules)}
    cases["missing"] = (text, tools(calls=["delete_account"]))
    use_agent(project, "tool_loop.py", cases)
    assert "`include_errors: true`" in project.cli("run", "--runs", 1, **fake.env).out
    for name, [trial] in trials(project).items():
        assert (trial["outcome"] == "passed") == name.startswith("remedied")
        assert ("include_errors: true" in str(trial)) == name.startswith("strict")
