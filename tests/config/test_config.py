"""Loading `agentgate.yaml`: its errors, its JSON Schema, variables, anchors and limits."""

import json

import jsonschema
import pytest
import yaml

from agentgate.config.schema import build_config_schema
from agentgate.datasets.project import load_project
from agentgate.errors import UsageError
from tests.oracles import ROOT

VALID_CONFIG = """\
version: 1
agent:
  type: http
  url: http://127.0.0.1:9/chat
concurrency: 8
suites:
  - name: refunds
    threshold: 0.8
    cases:
      - id: a
        input: hello
        checks:
          - contains: hi
          - tools:
              calls: [{name: pay, args: {amount: 25}}]
              order: exact
contracts:
  - name: boundary
    applies_to: [refunds]
    failure_mode: hard_fail
    assertions:
      - {type: min_confidence, field: output.confidence, threshold: 0.75}
"""


def load(project, text, **environment):
    return load_project(project.write("agentgate.yaml", text.encode()), environment)


def load_error(project, text, **environment):
    with pytest.raises(UsageError) as raised:
        load(project, text, **environment)
    return raised.value


MISTAKES = [
    ("concurrency:", "concurency:", 5, "Did you mean `concurrency`?"),
    ("  url:", "  uri:", 4, "Did you mean `url`?"),
    ("type: http", "type: htp", 3, "Did you mean `http`?"),
    ("threshold: 0.8", "Threshold: 0.8", 8, "Did you mean `threshold`?"),
    ("threshold: 0.8", "threshold: 80", 8, "less than or equal to 1"),
    ("threshold: 0.8", "threshold: true", 8, "expected a number"),
    ("input: hello", "inptu: hello", 11, "Did you mean `input`?"),
    ("- contains: hi", "- contians: hi", 13, "Did you mean `contains`?"),
    ("- contains: hi", "- {field: a, contians: hi}", 13, "Did you mean `contains`?"),
    ("- contains: hi", "- contains: ''", 13, "must not be empty"),
    ("- contains: hi", "- contains", 13, "write it like `equals: ...`"),
    ("- contains: hi", "- {contains: a, regex: b}", 13, "its own `- `"),
    ("order: exact", "ordre: exact", 16, "Did you mean `order`?"),
    ("order: exact", "order: strict", 16, "'exact', 'subsequence' or 'any'"),
    ("name: pay, args", "name: pay, arg", 15, "Did you mean `args`?"),
    ("hard_fail", "hard-fail", 20, "hard_fail"),
    ("min_confidence,", "min_confidense,", 22, "Did you mean `min_confidence`?"),
    ("contracts:", "contract:", 17, "Did you mean `contracts`?"),
    ("version: 1", "version: 2", 1, "expected 1"),
    ("version: 1", "# nothing", 1, "the key `version` is missing"),
]
MISTAKES_THE_SCHEMA_CANNOT_SEE = [
    ("- contains: hi", "- regex: '(open'", 13, "not a valid regular expression"),
    ("- contains: hi", "- contains: {{expected}}", 13, "quotes"),
    ("- contains: hi", "- contains: '{{expected}}'", 10, "has no `expected`"),
    ("order: exact", "only: [other]", 14, "could never fail"),
    ("applies_to: [refunds]", "applies_to: [refund]", 19, "Did you mean `refunds`?"),
    ("concurrency: 8", "version: 1", 5, "already on line 1"),
    ("input: hello", "input: a: b", 11, "not valid YAML"),
    ("  url:", "\turl:", 4, "not valid YAML"),
    ("input: hello", "input:", 10, "`input` is empty"),
    ("http://127.0.0.1:9/chat", "localhost:9", 4, "expected an address"),
    ("127.0.0.1:9", "${HOST}", 4, "export HOST="),
    ("input: hello", "input: !!python/name:os.system", 11, "not supported"),
]


@pytest.mark.parametrize(("old", "new", "line", "message"), MISTAKES + MISTAKES_THE_SCHEMA_CANNOT_SEE)
def test_a_mistake_gives_its_file_line_and_hint(project, old, new, line, message):
    error = load_error(project, VALID_CONFIG.replace(old, new, 1))
    assert (error.place.file, error.place.line) == (str(project / "agentgate.yaml"), line)
    assert message in str(error)


@pytest.mark.parametrize(("old", "new"), [mistake[:2] for mistake in MISTAKES if "''" not in mistake[1]])
def test_an_editor_with_the_schema_sees_the_mistake_too(old, new):
    assert not jsonschema.Draft202012Validator(build_config_schema()).is_valid(
        yaml.safe_load(VALID_CONFIG.replace(old, new, 1))
    )


def test_the_committed_schema_is_current_and_accepts_the_examples(project):
    schema = json.loads((ROOT / "docs/agentgate.schema.json").read_text())
    assert schema == project.cli("schema").json
    jsonschema.Draft202012Validator.check_schema(schema)
    for text in (VALID_CONFIG, *(path.read_text() for path in ROOT.glob("examples/*/agentgate.yaml"))):
        jsonschema.validate(yaml.safe_load(text), schema)


def test_variables_are_expanded_only_in_the_agent_section(project):
    text = VALID_CONFIG.replace("127.0.0.1:9/chat", "${HOST}:${PORT:-81}/$${x}\n  timeout: ${WAIT}").replace(
        "hello", "${HOST}"
    )
    loaded = load(project, text, HOST="localhost", WAIT="2.5")
    assert (loaded.config.agent.url, loaded.config.agent.timeout) == ("http://localhost:81/${x}", 2.5)
    assert loaded.cases[0].input == "${HOST}"
    assert "HOST is empty" in str(load_error(project, text, HOST="", WAIT="1"))


def test_anchors_and_merges_work(project):
    text = VALID_CONFIG.replace("concurrency: 8", "x-usual: &usual {tags: [smoke], input: unused}")
    [case] = load(project, text.replace("- id: a", "- id: a\n        <<: *usual")).cases
    assert (case.tags, case.input) == (("smoke",), "hello")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 200_000, "nest"),
        ("a: " + "[" * 70 + "]" * 70, "nested more than 64"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "aliases add",
        ),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(900)), "nested more than"),
        ("a: &a [*a]", "no anchor"),
        ("a: 1\n---\nb: 2", "a second YAML document"),
        ("", "expected the keys"),
    ],
    ids=["endless nesting", "nesting", "aliases", "nesting by alias", "cycle", "two documents", "empty"],
)
def test_a_file_past_the_limits_is_refused(project, text, message):
    assert message in str(load_error(project, text))


def test_a_bad_config_exits_2_before_any_call(project, serve):
    server = serve(lambda request: {"output": "hi"})
    project.write(
        "agentgate.yaml",
        VALID_CONFIG.replace("http://127.0.0.1:9/chat", server.url).replace("order", "ordre"),
    )
    for command in ("run", "baseline", "validate"):
        result = project.cli(command, "--json")
        assert (result.code, result.json["error"]["line"], server.requests) == (2, 16, [])
        assert result.err.startswith("error: agentgate.yaml:16: unknown key `ordre`")


def test_a_config_means_the_same_under_any_name_and_from_any_folder(project):
    project.agent("return text")
    project.rows("evals/cases.jsonl", [{"input": "a", "expected": "a"}])
    project.config("evals/cases.jsonl", suite={"threshold": 0.5}, gate={"false_block_rate": 0.02})
    project.write("other.yml", (project / "agentgate.yaml").read_bytes())
    stored = []
    for config, folder in (
        (".", project.folder),
        ("../other.yml", project / "evals"),
        (project / "other.yml", "/"),
    ):
        assert project.run(config, "--runs", "3", cwd=folder).json["agent_calls"] == 3
        run = project.stored()
        stored.append((run["policy"], run["cases"][0]["id"], run["cases"][0]["checks"]))
    assert stored[0] == stored[1] == stored[2]
