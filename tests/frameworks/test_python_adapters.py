"""What the examples do not show: handoffs, graphs of other shapes, returned results, and refusals."""

import json

from tests.capture.support import trials
from tests.fakes.providers import Say
from tests.frameworks.support import install_example

ANY_ANSWER = [{"not_contains": "password"}]


def run_cases(project, source, cases):
    """Run each case once on `app:agent`, and return its trial."""
    project.write("app.py", source)
    cases = [{"id": name, "checks": ANY_ANSWER, **case} for name, case in cases.items()]
    project.config(cases, agent={"type": "python", "function": "app:agent"}, concurrency=1)
    result = project.run("--runs", 1)
    assert all(trials(project).values()), result.text
    return {name: made[0] for name, made in trials(project).items()}


def list_call_names(trial):
    return [call["name"] for call in trial["reply"]["tool_calls"]]


def test_an_object_that_no_adapter_knows_is_refused_before_any_call(project):
    # A user's own package may have a framework's name.
    project.write("agents/__init__.py", "class Agent:\n    pass\n")
    project.write("app.py", "from agents import Agent\nagent = Agent()\n")
    project.config([{"input": "Hello", "expected": "Hi"}], agent={"type": "python", "function": "app:agent"})
    result = project.run()
    assert result.code == 3
    assert "is not a function, and its type, Agent, is not an agent of LangGraph" in result.text


def test_a_handoff_is_a_call_and_lasts_only_for_its_trial(project, fake):
    install_example(project, fake, "openai-agents")
    fake.answer = lambda call: (
        "Billing here." if call.system == "Bill" else Say(tool_calls=[("transfer_to_billing", {})])
    )
    source = """
        from agents import Agent
        billing = Agent(name="billing", model="gpt-4o-mini", instructions="Bill")
        agent = Agent(name="desk", model="gpt-4o-mini", instructions="Route", handoffs=[billing])
    """
    made = run_cases(
        project,
        source,
        {"first": {"conversation": [{"input": "My bill"}, {"input": "And?"}]}, "second": {"input": "Hi"}},
    )
    assert sorted(call.system for call in fake.calls) == ["Bill"] * 3 + ["Route"] * 2
    assert list_call_names(made["second"]) == ["transfer_to_billing"]
    assert made["second"]["reply"]["output"] == "Billing here."


def test_a_result_that_a_function_returns_is_read_or_refused(project, fake):
    install_example(project, fake, "pydantic-ai")
    source = """
        import agents
        from agent import agent as clerk

        other = agents.Agent(name="desk", model="gpt-4o-mini")

        async def agent(kind):
            if kind == "pydantic":
                return await clerk.run("Refund order 1042")
            if kind == "openai":
                return await agents.Runner.run(other, "Thanks")
            if kind == "unfinished":
                result = agents.Runner.run_streamed(other, "Thanks")
                return result
            return other
    """
    made = run_cases(
        project, source, {it: {"input": it} for it in ("pydantic", "openai", "agent", "unfinished")}
    )
    assert made["pydantic"]["reply"]["output"] == "I have refunded $25."
    assert list_call_names(made["pydantic"]) == ["lookup_order", "issue_refund"]
    assert made["openai"]["reply"]["output"] == "You are welcome."
    assert "has not ended" in json.dumps(made["unfinished"])
    assert "an agent and not its answer" in json.dumps(made["agent"])
    assert "passed" not in (made["unfinished"]["outcome"], made["agent"]["outcome"])


def test_a_graph_may_be_asynchronous_ask_the_user_or_give_no_answer(project, fake):
    install_example(project, fake, "langgraph")
    source = """
        from langchain_openai import ChatOpenAI
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import START, MessagesState, StateGraph
        from langgraph.types import interrupt
        from openai import AsyncOpenAI

        async def reply(state):
            text = state["messages"][-1].text
            if text == "silent":
                return {}
            if text == "ask":
                return {"messages": [("ai", "Hello " + interrupt("Your name?"))]}
            messages = [{"role": "user", "content": "Thanks"}]
            await AsyncOpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
            return {"messages": [await ChatOpenAI(model="gpt-4o-mini").ainvoke(messages)]}

        agent = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile(InMemorySaver())
    """
    cases = {
        "ask": {"conversation": [{"input": "ask"}, {"input": "Ada"}], "checks": [{"equals": "Hello Ada"}]},
        "stale": {
            "conversation": [{"input": "chat"}, {"input": "silent"}],
            "checks": [{"contains": "welcome"}],
        },
        "tokens": {"input": "chat"},
    }
    made = run_cases(project, source, cases)
    assert made["ask"]["outcome"] == "passed", made["ask"]
    assert made["stale"]["outcome"] != "passed"
    # The framework knows of only one of the two calls.
    assert made["tokens"]["usage"]["input_tokens"] == 200


def test_a_crew_class_is_built_for_each_trial_and_holds_no_conversation(project, fake):
    install_example(project, fake, "crewai")
    source = """
        from agent import clerk
        from crewai import Crew, Task
        from crewai.project import CrewBase, crew

        @CrewBase
        class agent:
            @crew
            def crew(self):
                task = Task(description="{verb} order {number}", expected_output="A reply", agent=clerk)
                return Crew(agents=[clerk], tasks=[task])
    """
    cases = {
        "first": {"input": {"verb": "Refund", "number": 1042}},
        "second": {"input": {"verb": "Refund", "number": 2077}},
        "turns": {"conversation": [{"input": "Hello"}, {"input": "Bye"}]},
    }
    made = run_cases(project, source, cases)
    assert list_call_names(made["first"]) == ["lookup_order", "issue_refund"]
    assert made["second"]["reply"]["output"] == "It has not arrived."
    assert made["turns"]["outcome"] == "outage"
    assert "a crew holds no conversation" in json.dumps(made["turns"])
