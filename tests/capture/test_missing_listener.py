"""When model calls cannot be observed, the wrapped tools must not be taken for all of the tools."""

import pytest

from tests.capture.support import install
from tests.oracles import need_tool

AGENTS = {
    "python": (
        "a.py",
        "PYTHONPATH=src",
        "from agentgate_tools import wrap_tool\nprint(wrap_tool('look', lambda: 'ok')())",
    ),
    "node": (
        "a.mjs",
        "NODE_OPTIONS=",
        "import { wrapTool } from './agentgate_tools.mjs';\n"
        "console.log(await wrapTool('look', async () => 'ok')());",
    ),
}
CONTRACT = {"name": "safe", "assertions": [{"type": "forbidden_tools", "tools": ["delete"]}]}


@pytest.mark.parametrize("language", AGENTS)
def test_a_process_without_the_listener_leaves_tool_calls_unknown(project, language):
    file, replaced, source = AGENTS[language]
    need_tool(language)
    install(project)
    project.write(file, source)

    def run(prefix, **top):
        agent = {"type": "command", "command": f"{prefix} {language} {file}"}
        project.config([{"input": "hi", "expected": "ok"}], agent=agent, contracts=[CONTRACT], **top)
        return project.cli("run")

    assert run("").code == 0
    unheard = run(replaced)
    assert (unheard.code, "observe: {proxy: true}" in unheard.out) == (4, True), unheard.text
    assert run(replaced, observe={"proxy": True}).code == 0
