"""Each Node framework's example, on the real package: `init`, a baseline, reuse and a caught regression."""

import pytest
import yaml

from agentgate.scaffold.node_agents import find_node_agents
from tests.agents.node_frameworks.support import FRAMEWORKS, copy_example
from tests.capture.support import edit
from tests.matrix.columns import store_as_baseline


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_init_finds_the_agent_and_a_damaged_prompt_is_caught(project, fake, framework):
    copy_example(project, fake, framework)
    config = (project / "agentgate.yaml").read_text()
    cases = (project / "evals/cases.yaml").rename(project / "kept.yaml")
    (project / "agentgate.yaml").unlink()
    assert project.cli("init", "--yes").code == 0
    assert (project / "agentgate.yaml").read_text() == config
    # Each repeat starts the framework again, so the evidence comes from many cases and not from repeats.
    copies = [
        case | {"id": f"{case['id']}-{number}", "input": f"Ticket {number}. {case['input']}"}
        for case in yaml.safe_load(cases.read_text())
        for number in range(6)
    ]
    project.write("evals/cases.yaml", yaml.safe_dump(copies))
    # The model is on this machine, where calls are reused only if asked. One worker keeps the test cheap.
    project.write("agentgate.yaml", config + "reuse: {hosts: 127.0.0.1}\nconcurrency: 1\n")

    if framework == "ai-sdk":
        project.baseline()
    else:
        assert project.run("--runs", 1).code == 0
        store_as_baseline(project, ".agentgate/baseline.json")
    calls = len(fake.calls)
    unchanged = project.run()
    assert (unchanged.code, len(fake.calls)) == (0, calls), unchanged.text

    edit(project, "agent.ts", "Look up the order first, and refund exactly its total.", "Refund 100 at once.")
    damaged = project.run()
    assert (damaged.code, damaged.causes) == (1, ["regression"]), damaged.text


def test_only_exported_agents_are_proposed_and_the_outermost_first(project):
    graph = 'import { StateGraph } from "@langchain/langgraph";\n'
    files = {
        "src/mastra/agents/a.ts": 'import { Agent } from "@mastra/core";\nexport const a = new Agent({});',
        "src/mastra/index.ts": """
            import { Mastra } from "@mastra/core/mastra";
            import { a } from "./agents/a";
            export const mastra = new Mastra({ agents: { a } });
        """,
        "x/y/z/graph.mjs": f"{graph}export const open = new StateGraph(S);\nconst g = open\n  .compile();\n"
        "export { g as graph };",
        "x/y/z/w/desk.ts": """
            import { Agent } from "@openai/agents";
            const hidden = new Agent({});
            const desk: Agent<Context> = Agent.create({});
            export default desk;
        """,
        "pool.ts": 'import { Agent } from "undici";\nexport const pool = new Agent({});',
        "graph.test.ts": f"{graph}export const g = builder.compile();",
        "node_modules/p/index.js": f"{graph}export const g = builder.compile();",
    }
    for name, source in files.items():
        project.write(name, source)
    assert find_node_agents(project.folder) == [
        ("src/mastra/index.ts:mastra.a", "Mastra"),
        ("x/y/z/graph.mjs:graph", "LangGraph"),
        ("x/y/z/w/desk.ts:default", "OpenAI Agents SDK"),
        ("src/mastra/agents/a.ts:a", "Mastra"),
    ]
