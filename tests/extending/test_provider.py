"""The walk-through in docs/extending/provider.md, applied to a copy of the package and run by its CLI."""

import hmac
import json
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.fakes.providers import FakeProviders, Refuse
from tests.oracles import ROOT

PAGE = (ROOT / "docs/extending/provider.md").read_text(encoding="utf-8")
[REGISTRATION] = re.findall(r"```diff\n\+(.*)\n```", PAGE)
MODULE, HOOKS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
[CONFIG] = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
MODULE_PATH, REGISTRY_PATH = re.findall(r"`(agentgate/\S+\.py)`:\n", PAGE)
KEY = "a-key-that-only-acme-knows"


@pytest.fixture
def checkout(tmp_path):
    """A copy of the package with the page's one file and one line added."""
    root = tmp_path / "checkout"
    shutil.copytree(ROOT / "agentgate", root / "agentgate")
    (root / MODULE_PATH).write_text(MODULE, encoding="utf-8")
    registry = root / REGISTRY_PATH
    source = registry.read_text(encoding="utf-8")
    end_of_list = source.index("\n)\n", source.index("_PROVIDER_CLASSES = ("))
    registry.write_text(f"{source[:end_of_list]}\n{REGISTRATION}{source[end_of_list:]}", encoding="utf-8")
    return root


@pytest.fixture
def acme():
    with FakeProviders(lambda call: "Hello there") as fake:
        fake.keys["custom"] = KEY
        yield fake


@pytest.fixture
def run(checkout, project, acme):
    """Runs the copy's CLI on the page's config, against the fake."""
    project.write("agentgate.yaml", CONFIG)
    variables = {"PYTHONPATH": str(checkout), "ACME_BASE_URL": acme.custom_url, "ACME_API_KEY": KEY}

    def run_cli(**overrides):
        return subprocess.run(
            [sys.executable, "-m", "agentgate", "run"],
            cwd=project.folder,
            env=project.env | variables | overrides,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run_cli


def test_the_new_provider_answers_a_prompt_agent(run, acme):
    done = run()
    assert done.returncode == 0, done.stdout + done.stderr
    assert {(call.model, call.text, call.status) for call in acme.calls} == {("acme-large", "Say hello", 200)}


def test_its_missing_key_is_reported_before_any_call(run, acme):
    done = run(ACME_API_KEY="")
    assert (done.returncode, acme.calls) == (2, [])
    assert "acme needs a key, and ACME_API_KEY is empty" in done.stderr


def test_its_calls_are_retried_and_its_key_is_redacted(run, acme, project):
    acme.script(Refuse("rate_limited", retry_after=0), f"Hello, the key is {KEY}")
    done = run()
    assert done.returncode == 0, done.stdout + done.stderr
    assert [call.status for call in acme.calls[:2]] == [429, 200]
    assert "Hello, the key is" in project.written()
    assert KEY not in project.written() + done.stdout + done.stderr


def test_it_can_choose_its_own_url_and_sign_its_requests(run, acme, checkout):
    (checkout / MODULE_PATH).write_text(f"{MODULE}\n{textwrap.indent(HOOKS, '    ')}", encoding="utf-8")
    run()
    call = acme.calls[0]
    signature = hmac.new(KEY.encode(), json.dumps(call.body).encode(), "sha256").hexdigest()
    assert call.path == "/v1/chat/completions?api-version=2"
    assert call.headers["x-acme-signature"] == signature
