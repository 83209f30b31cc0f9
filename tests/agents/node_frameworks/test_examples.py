"""`init` finds the agents of the Node frameworks."""

from agentgate.scaffold.node_agents import find_node_agents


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
