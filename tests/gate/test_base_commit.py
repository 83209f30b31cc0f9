"""The base commit is checked out and run beside the head, to tell a regression from drift."""

import re
import socket
import textwrap

import pytest

from tests.fakes.agent import Raw
from tests.gate.flaky_agent import FlakyAgent, realistic_rates, serve_flaky_agent
from tests.project import echo_cases

AGENT = """
    outside = json.load(open(os.environ["PROVIDER"]))
    if text in outside.get("crash", ()):
        raise RuntimeError("the search index is gone")
    return "wrong" if text in outside.get("wrong", ()) or text in OWN_BUGS else text
"""
SERVER = """
    import json, sys
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from agent import answer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"output": answer(text)}).encode())

    ThreadingHTTPServer.request_queue_size = 64
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


class Repository:
    """A committed agent with a baseline, and a provider outside the repository that can get worse."""

    def __init__(self, project, provider):
        self.project, self._provider = project, provider
        project.env["PROVIDER"] = str(provider)
        project.config(echo_cases(12))
        self.provider()
        self.bugs()

    def provider(self, **state):
        self._provider.write_text(str(state).replace("'", '"'))

    def bugs(self, *cases):
        self.project.agent(AGENT.replace("OWN_BUGS", repr(cases)))

    def merge(self):
        self.base = self.project.commit()
        self.project.baseline()

    def run(self, *flags):
        self.project.commit()
        return self.project.run("--base", self.base, *flags)


@pytest.fixture
def repo(project, tmp_path):
    return Repository(project, tmp_path / "provider.json")


def notes(result):
    return " ".join(note["message"] for note in result.json["notes"])


def test_a_provider_that_got_worse_overnight_is_drift_and_compare_agrees(repo):
    repo.merge()
    repo.provider(wrong=["c1", "c2"])
    assert repo.project.run().code == 1
    result = repo.run()
    assert (result.code, result.cases["c1"]["status"]) == (0, "drifted")
    assert "Drift: `c1`, `c2`" in notes(result)
    assert repo.project.cli("compare", "--json").json == result.json
    assert repo.project.git("status", "--porcelain") == ""


def test_a_bug_of_the_change_is_confirmed_in_a_few_base_trials(repo):
    repo.merge()
    repo.bugs("c3")
    result = repo.run()
    assert (result.code, result.json["reasons"][0]["cases"]) == (1, ["c3"])
    roles = [trial.get("role") for case in repo.project.stored()["cases"] for trial in case["trials"]]
    assert 0 < roles.count("base") == roles.count("beside") <= 12


def test_a_bug_does_not_hide_behind_drift(repo):
    repo.merge()
    repo.provider(wrong=["c1"])
    repo.bugs("c3")
    result = repo.run()
    assert result.code == 1
    assert result.cases["c3"]["change"] == "regressed"


def test_crashes_on_the_base_too_are_an_error(repo):
    repo.merge()
    repo.provider(crash=["c1"])
    result = repo.run()
    assert (result.code, result.causes) == (3, ["base_fails_too"])


def test_nothing_passing_on_either_side_is_an_error(repo):
    repo.merge()
    repo.provider(wrong=[f"c{index}" for index in range(12)])
    assert repo.run().code == 3


def test_a_started_server_gets_its_own_port(repo):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    repo.project.write("server.py", SERVER)
    agent = {"type": "http", "url": f"http://127.0.0.1:{port}/", "start": f"python3 server.py {port}"}
    repo.project.config(echo_cases(12), agent=agent)
    repo.merge()
    repo.provider(wrong=["c1"])
    assert repo.run().code == 0
    repo.provider()
    repo.bugs("c1")
    result = repo.run("--verbose")
    assert result.code == 1
    # From 32768 on, Linux may give a port to any connection before the base's server has bound it.
    [base_port] = set(map(int, re.findall(r"listening on port (\d+)", result.err))) - {port}
    assert base_port < 32768


def test_a_breaking_dependency_bump_is_never_called_drift(repo, tmp_path):
    project = repo.project
    site = tmp_path / "site"
    site.mkdir()
    project.env["PYTHONPATH"] = str(site)
    project.agent("import library\nreturn 'wrong' if text == 'c1' and library.VERSION > 1 else text")

    def install(version):
        project.write("requirements.txt", f"VERSION = {version}\n")
        (site / "library.py").write_text(f"VERSION = {version}\n")

    install(1)
    repo.merge()
    install(2)
    shared = repo.run()
    assert shared.code == 1
    assert "`requirements.txt`" in notes(shared)


def test_the_base_gets_its_own_setup(repo):
    project = repo.project
    project.write(".gitignore", ".venv\n")
    project.env["PYTHONPATH"] = str(project / ".venv")
    project.agent("import library\n" + textwrap.dedent(AGENT).replace("OWN_BUGS", "library.WRONG"))
    for name in ("requirements.txt", ".venv/library.py"):
        project.write(name, "WRONG = []\n")
    repo.merge()
    setup = [
        "--setup",
        'cp requirements.txt "$(python3 -c "import site; print(site.getsitepackages()[0])")/library.py"',
    ]
    for name in ("requirements.txt", ".venv/library.py"):
        project.write(name, "WRONG = ['c1']\n")
    repo.provider(wrong=["c2"])
    result = repo.run(*setup)
    assert result.cases["c1"]["change"] == "regressed"
    assert "second opinion" not in notes(result)


def test_a_changed_workflow_means_that_the_base_cannot_be_isolated(repo):
    repo.merge()
    repo.project.write(".github/workflows/gate.yml", "env: {MODEL: cheaper}\n")
    repo.provider(wrong=["c1"])
    result = repo.run()
    assert result.code == 1
    assert ".github/workflows/gate.yml" in notes(result)


@pytest.mark.parametrize("lacking", ["return 'wrong'", "raise OSError('no index')"])
def test_a_base_that_lacks_an_ignored_file_clears_nothing(repo, lacking):
    project = repo.project
    project.write(".gitignore", "node_modules\n")
    project.write("node_modules/index.db", "built by hand")
    project.agent(f"if not os.path.exists('node_modules/index.db'): {lacking}\nreturn text")
    repo.merge()
    repo.bugs("c1")
    result = repo.run()
    assert (result.code, result.cases["c1"]["change"]) == (1, "regressed")
    assert "does not work in a fresh checkout" in notes(result)


def test_a_missing_baseline_is_measured_on_demand(repo):
    repo.bugs("c0")
    repo.base = repo.project.commit()
    repo.bugs("c0", "c1")
    result = repo.run()
    assert (result.code, result.json["baseline"]["commit"]) == (1, repo.base)
    assert (result.cases["c0"]["status"], result.cases["c1"]["change"]) == ("known_failure", "regressed")
    assert "measured on the base commit" in notes(result)


def test_an_under_sampled_baseline_gets_more_trials_from_the_base(repo):
    repo.project.config(echo_cases(4))
    repo.bugs("c3")
    repo.base = repo.project.commit()
    repo.project.run("--runs", "1", "--out", "../thin.json")
    repo.bugs("c3", "c1")
    result = repo.run("--baseline", "../thin.json")
    assert (result.code, result.cases["c1"]["change"]) == (1, "regressed")


@pytest.mark.parametrize(("base_factor", "code"), [(0.6, 0), (1.0, 1)], ids=["drift", "this change"])
def test_a_broad_drop_is_compared_with_a_running_copy_of_the_base(project, serve, base_factor, code):
    flaky, _ = serve_flaky_agent(project, serve, realistic_rates(80))
    project.baseline()
    base = FlakyAgent(realistic_rates(80), seed=1)
    base.scale(base_factor)
    flaky.scale(0.6)
    result = project.run("--base-url", serve(base).url)
    assert result.code == code
    assert ("Drift" in notes(result)) == (code == 0)


def test_an_ignored_file_that_one_case_needs_does_not_make_its_regression_drift(repo):
    repo.project.write(".gitignore", "index.db\n")
    repo.project.write("index.db", "built by hand")
    repo.project.agent("return 'lost' if text == 'c1' and not os.path.exists('index.db') else text")
    repo.merge()
    repo.bugs("c1")
    result = repo.run()
    assert (result.code, "`index.db`" in notes(result)) == (1, True)


def test_drift_does_not_block_through_a_threshold_and_a_cap_leaves_it_undecided(repo):
    repo.project.config(echo_cases(12), suite={"threshold": 0.9})
    repo.merge()
    repo.provider(wrong=["c1", "c2", "c3"])
    drifted = repo.run()
    assert (drifted.code, "this change is not the cause" in notes(drifted)) == (0, True)
    repo.provider(wrong=["c1"])
    needed = repo.project.run().json["agent_calls"]
    repo.project.config(echo_cases(12), gate={"max_calls": needed + 1}, suite={"threshold": 0.9})
    assert repo.run().json["verdict"] == "incomplete"


def test_drift_in_one_suite_does_not_excuse_the_threshold_of_another(repo):
    cases = echo_cases(16)
    graded = {"name": "graded", "cases": cases[8:9], "threshold": 0.9}
    repo.project.config(suites=[{"name": "main", "cases": cases[:8]}, graded])
    repo.merge()
    repo.provider(wrong=["c1"])
    repo.bugs("c9", "c10")
    repo.project.config(suites=[{"name": "main", "cases": cases[:8]}, graded | {"cases": cases[8:11]}])
    result = repo.run()
    assert (result.cases["c1"]["status"], "threshold" in result.causes) == ("drifted", True)


def test_one_crashing_case_does_not_discard_a_baseline_measured_on_demand(repo):
    cases = echo_cases(12)
    cases[0]["known_failure"] = "its index is gone"
    repo.project.config(cases, suite={"threshold": 0.6})
    repo.provider(crash=["c0"])
    repo.base = repo.project.commit()
    repo.bugs("c1")
    assert repo.run().cases["c1"]["change"] == "regressed"
    assert "10 more calls" in notes(repo.run("--case", "c1"))


def test_a_base_that_is_down_when_it_should_be_measured_is_an_error(project, serve):
    flaky, _ = serve_flaky_agent(project, serve, [1.0] * 10, suite={"threshold": 0.8})
    flaky.rates["c1"] = 0
    assert project.run("--base-url", serve(lambda request: Raw(401)).url).code == 3
