"""Every file or variable that could set a deadline changes the digest, and documents and comments do not."""

import pytest

from agentgate.api.code_digest import digest_code
from agentgate.api.context import RunContext
from agentgate.api.local_run import build_request

PADDING = "x" * 2_000_000


def digest(project, **variables):
    context = RunContext(environment=project.env | variables)
    return digest_code(build_request(context, context.load_project(project.folder), None))


@pytest.fixture(autouse=True)
def _agent(project):
    project.config([{"input": "hello", "expected": "hello"}])
    project.write("agent.py", b"POLICY = 'docs/policy.md'  # See docs/guide.md.\n")


@pytest.mark.parametrize(
    ("name", "template", "counts"),
    [
        ("prompts/triage.md", "---\ntimeout: {}\n---\nHelp.", True),
        ("SKILL.md", "Give up after {} seconds.", True),
        ("docs/agents/triage.md", "---\ntimeout: {}\n---\nHelp.", True),
        ("docs/policy.md", "Give up after {} seconds.", True),
        ("docs/settings.json", "[{}]", True),
        pytest.param("dist/bundle.js", "timeout={};" + PADDING, True, id="large"),
        ("settings.yaml", "timeout: {}", True),
        ("settings.yaml", "timeout: 5  # It was {}.", False),
        ("docs/guide.md", "---\ntitle: Guide\n---\nIt waits {} seconds.\n---\n", False),
        ("README.md", "It waits {} seconds.", False),
    ],
)
def test_a_file_counts_unless_it_is_a_document(project, name, template, counts):
    digests = set()
    for seconds in (30, 10):
        project.write(name, template.format(seconds).encode())
        digests.add(digest(project))
    assert all(digests) and len(digests) == 1 + counts


def test_a_variable_counts_if_it_could_be_a_duration(project):
    for name, template in [("WAIT", "1m{}s"), ("WAIT", "PT{}S"), ("FLAGS", "--timeout {}")]:
        assert digest(project, **{name: template.format(30)}) != digest(
            project, **{name: template.format(10)}
        )
    assert digest(project, JOB="build-30") == digest(project, JOB="build-10")
