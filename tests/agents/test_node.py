"""A JavaScript export as the agent."""

import shutil

import pytest

from tests.agents.support import assert_all_ended, first_trials, lenient_cases

pytestmark = pytest.mark.skipif(not shutil.which("node"), reason="node is not installed")

MODULES = {
    "esm.mjs": "export default async (text) => text;",
    "named.mjs:reply": "export default () => 'no'; export const reply = (text) => text;",
    "common.cjs": "module.exports = (text) => text;",
    "method.cjs": "module.exports = { same: (text) => text, run(text) { return this.same(text); } };",
    "compiled.cjs": "exports.__esModule = true; exports.default = (text) => text;",
    "a b#c/agent.mjs": "export function agent(text) { console.log('{}'); return text; }",
}
MOODS = """
    import { appendFileSync } from "node:fs";
    appendFileSync("pids", `${process.pid}\\n`);
    let calls = 0;
    const moods = {
      first: () => ++calls,
      second: () => ++calls,
      map: () => new Map([["n", NaN]]),
      throws: () => { throw new RangeError("too far"); },
      rejects: () => Promise.reject("plain text"),
      nothing: () => {},
      stream: async function* () { yield "As an AI"; },
      response: () => ({ output: new Response("As an AI") }),
      buffer: () => Buffer.from("As an AI"),
      exits: () => process.exit(0),
      spins: () => { for (;;); },
      waits: () => new Promise(() => {}),
      limited: () => (calls++ ? "ok" : Promise.reject(Object.assign(new Error("slow"), { status: 429 }))),
    };
    export default (mood) => moods[mood]();
"""


def node(module):
    return {"type": "node", "module": module}


def test_every_kind_of_module_gets_its_input_whole(project):
    for module, text in MODULES.items():
        project.write(module.partition(":")[0], text)
    inputs = {"json": {"a": [1, None]}, "large": "é🎉\n\u2028." * 50_000}
    project.rows("cases.jsonl", [{"id": name, "input": one, "expected": one} for name, one in inputs.items()])
    suites = [{"name": module, "agent": node(module), "cases": "cases.jsonl"} for module in MODULES]
    project.config(suites=suites, concurrency=1)
    result = project.run("--runs", 1)
    assert [case["passes"] for case in result.json["cases"]] == [1] * 12, result.text


def test_a_worker_lives_on_until_it_dies_or_hangs(project):
    project.write("agent.mjs", MOODS)
    errors = {
        "throws": "RangeError: too far",
        "rejects": "plain text",
        "nothing": "the agent answered with nothing (null)",
        "stream": "TypeError: the answer is not text or JSON: AsyncGenerator",
        "response": "TypeError: the answer is not text or JSON: Response",
        "buffer": "TypeError: the answer is not text or JSON: Uint8Array",
        "second": "",
        "exits": "the agent's process exited with code 0",
    }
    hanging = [case | {"timeout": 0.2} for case in lenient_cases(["spins", "waits"])]
    cases = [*lenient_cases(["first", "map", *errors]), *hanging, *lenient_cases(["limited"])]
    project.config(cases, agent=node("agent.mjs"), concurrency=1)
    result = project.run("--runs", 1)
    trials = first_trials(project)
    assert {name: trials[name].get("error", "") for name in errors} == errors
    assert [trials[name]["reply"]["output"] for name in ("first", "second", "map")] == [1, 2, {"n": "NaN"}]
    assert trials["spins"]["error"] == trials["waits"]["error"] == "no answer within 0.2 s"
    assert (trials["limited"]["outcome"], result.cases["limited"]["passes"]) == ("outage", 1)
    assert_all_ended(project / "pids")


@pytest.mark.parametrize(
    ("text", "message"), [("export const other = 1;", "exports no function"), ("export {", "SyntaxError")]
)
def test_a_module_that_cannot_be_used_is_an_error(project, text, message):
    project.write("agent.mjs", text)
    project.config(lenient_cases("a"), agent=node("agent.mjs"))
    result = project.run()
    assert result.code == 3
    assert message in result.out
