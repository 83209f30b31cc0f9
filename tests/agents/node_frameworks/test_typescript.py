"""TypeScript as people write it, and exports that cannot be an agent."""

from tests.agents.node_frameworks.support import NODE_FRAMEWORKS
from tests.capture.support import edit
from tests.oracles import need_file, need_tool
from tests.project import echo_cases

TSCONFIG = '{"compilerOptions": {"paths": {"@/*": ["./src/*"]}}} // with a comment'
AGENT = """
    import { Mood, repeat } from "@/lib/words";
    import type { Unused } from "./nowhere";
    export default async (text: string): Promise<string> => repeat(text, Mood.Plain);
"""
WORDS = """
    export enum Mood { Plain, Loud }
    export const repeat = (text: string, mood: Mood) => (mood === Mood.Plain ? text : "NO");
"""


def write_package(project, folder, module_type):
    project.write(f"{folder}/package.json", f'{{"type": "{module_type}"}}')
    project.write(f"{folder}/tsconfig.json", TSCONFIG)
    project.write(f"{folder}/src/agent.ts", AGENT)
    project.write(f"{folder}/src/lib/words.ts", WORDS)
    return {"type": "node", "module": f"{folder}/src/agent.ts"}


def install_tsx(project):
    need_tool("node")
    (project / "node_modules").mkdir()
    (project / "node_modules/tsx").symlink_to(need_file(NODE_FRAMEWORKS / "tsx"))
    # tsx starts its compiler only for a file that is not in its cache.
    project.env["TMPDIR"] = str(project.folder.parent)


def test_aliases_and_enums_load_in_either_kind_of_package_and_hide_no_call(project):
    install_tsx(project)
    suites = [
        {"name": kind, "agent": write_package(project, kind, kind), "cases": echo_cases(1)}
        for kind in ("module", "commonjs")
    ]
    project.config(suites=suites, concurrency=1)
    result = project.run("--runs", 1)
    assert [case["passes"] for case in result.json["cases"]] == [1, 1], result.text
    assert "esbuild" not in project.written()


def test_the_base_commit_runs_its_own_typescript(project):
    install_tsx(project)
    project.write(".gitignore", "node_modules\n.agentgate\n")
    project.config(echo_cases(3), agent=write_package(project, "app", "module"), concurrency=1)
    base = project.commit()
    edit(project, "app/src/lib/words.ts", "mood === Mood.Plain", "mood === Mood.Loud")
    project.commit()
    result = project.run("--base", base, "--setup", f"ln -s {NODE_FRAMEWORKS} node_modules")
    assert (result.code, result.causes) == (1, ["regression"]), result.text


def test_what_cannot_be_loaded_says_what_to_do(project):
    need_tool("node")
    project.write("objects.mjs", "export const bot = new (class Bot { chat() {} })(), f = () => 1;")
    messages = {
        write_package(project, "app", "module")["module"]: "npm install --save-dev tsx",
        "objects.mjs:bot": "(Bot) is neither a function nor an agent of Mastra",
        "objects.mjs:f.x": "only a Mastra instance",
    }
    for module, message in messages.items():
        project.config(echo_cases(1), agent={"type": "node", "module": module})
        result = project.run()
        assert (result.code, result.json["agent_calls"]) == (3, 0)
        assert message in result.out
