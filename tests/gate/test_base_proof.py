"""The base commit clears a change only when it is shown to be the base, and whole."""

import hashlib
import shutil
import socket
import subprocess
import sys

import pytest

from tests.agents.support import wait_until
from tests.gate.test_base_commit import SERVER, Repository, notes
from tests.project import echo_cases

BREAKS_C1 = "def answer(text):\n    return 'wrong' if text == 'c1' else text\n"
ECHOES = "def answer(text):\n    return text\n"
MAIN = "import sys; from shop import answer; print(answer(sys.stdin.read()))"


@pytest.fixture
def repo(project, tmp_path):
    repository = Repository(project, tmp_path / "provider.json")
    project.config(echo_cases(4), concurrency=2)
    return repository


def make_virtualenv(folder):
    """Return the interpreter and the site-packages of a new, empty virtualenv."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin/python", next(folder.glob("lib/*/site-packages"))


@pytest.mark.parametrize("kind", ["python", "console script", "server"])
def test_a_base_that_imports_the_changes_editable_install_clears_nothing(repo, tmp_path, kind):
    project = repo.project
    python, packages = make_virtualenv(tmp_path / "venv")
    (packages / "shop.pth").write_text(str(project / "src"))
    script = tmp_path / "venv/bin/shop"
    script.write_text(f"#!{python}\n{MAIN}\n")
    script.chmod(0o755)
    project.env["PATH"] += f":{script.parent}"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    agents = {
        "python": {"type": "python", "function": "agent:answer", "python": str(python)},
        "console script": {"type": "command", "command": "shop"},
        "server": {"type": "http", "url": f"http://127.0.0.1:{port}/", "start": f"{python} server.py {port}"},
    }
    project.config(echo_cases(4), agent=agents[kind], concurrency=2)
    project.write("server.py", SERVER)
    project.write("agent.py", "def answer(text):\n    import shop\n    return shop.answer(text)\n")
    project.write("src/shop.py", ECHOES)
    repo.merge()
    project.write("src/shop.py", BREAKS_C1)
    result = repo.run()
    assert (result.code, result.cases["c1"]["change"]) == (1, "regressed")
    assert "it loaded `src/shop.py` from the change's checkout" in notes(result)
    assert project.cli("compare", "--json").json == result.json


def test_a_base_that_imports_an_installed_copy_of_the_change_measures_no_baseline(repo, tmp_path):
    project = repo.project
    python, packages = make_virtualenv(tmp_path / "venv")
    project.config(echo_cases(4), agent={"type": "python", "function": "agent:answer", "python": str(python)})
    project.write("agent.py", "from shop import answer\n")
    project.write("src/shop.py", ECHOES)
    repo.base = project.commit()
    shutil.copy(project.write("src/shop.py", BREAKS_C1), packages)
    result = repo.run()
    assert (result.code, result.causes) == (1, ["never_passes"])
    assert "an installed copy of the change's `src/shop.py`" in notes(result)


@pytest.mark.parametrize("linked", [True, False], ids=["linked to the change", "its own"])
def test_a_node_base_is_judged_by_the_modules_that_it_imports(repo, tmp_path, linked):
    project = repo.project
    (tmp_path / "linked").symlink_to(project / "lib")
    source = tmp_path / "linked" if linked else "./lib"
    project.config(echo_cases(4), agent={"type": "node", "module": "agent.mjs"}, concurrency=1)
    project.write("agent.mjs", f"export {{ default }} from '{source}/shop.mjs';\n")
    project.write(
        "lib/shop.mjs",
        """
        import { readFileSync } from "node:fs";
        export default (text) => (readFileSync(process.env.PROVIDER, "utf8").includes(text) ? "no" : text);
        """,
    )
    repo.merge()
    repo.provider(wrong=["c1"])
    result = repo.run()
    assert (result.code, "`lib/shop.mjs`" in notes(result)) == (int(linked), linked), result.text


@pytest.mark.parametrize(
    ("reads", "doubt"),
    [
        ("os.popen('cat HEAD/kb/a.txt').read()", "holds the path of the change's checkout"),
        ("''.join(open(entry).read() for entry in os.scandir('LINK'))", "`kb/a.txt`, which the change"),
        ("open('LINK/a.txt').read()", "`kb/a.txt`, which the change"),
    ],
)
def test_a_base_that_misses_a_file_in_the_changes_checkout_clears_nothing(repo, tmp_path, reads, doubt):
    project = repo.project
    project.write("kb/a.txt", "facts")
    (tmp_path / "link").symlink_to(project / "kb")
    reads = reads.replace("HEAD", str(project.folder)).replace("LINK", str(tmp_path / "link"))
    project.agent(
        f"try:\n    return text if text != 'c1' or {reads} else 'no'\nexcept OSError:\n    return 'no'"
    )
    repo.merge()
    (project / "kb/a.txt").unlink()
    result = repo.run()
    assert (result.code, doubt in notes(result)) == (1, True), notes(result)


USES_A_PACKAGE = """
    try:
        import calculator
    except ImportError:
        return "sorry" if text == "c1" else text
    return "wrong" if text in OWN_BUGS else text
"""


def test_a_base_that_lacks_a_package_of_the_change_clears_nothing(repo, tmp_path):
    project = repo.project
    python, packages = make_virtualenv(tmp_path / "venv")
    (packages / "calculator.py").touch()
    project.env |= {"PATH": f"{python.parent}:{project.env['PATH']}", "VIRTUAL_ENV": str(tmp_path / "venv")}
    project.agent(USES_A_PACKAGE.replace("OWN_BUGS", "()"))
    repo.merge()
    project.agent(USES_A_PACKAGE.replace("OWN_BUGS", "('c1',)"))
    result = repo.run()
    assert (result.code, "it lacks `calculator`" in notes(result)) == (1, True), notes(result)


def test_a_package_that_neither_side_has_does_not_stop_the_base_from_clearing_drift(repo):
    source = repo.project / "agent.py"
    source.write_text(f"try:\n    import calculator\nexcept ImportError:\n    pass\n{source.read_text()}")
    repo.merge()
    repo.provider(wrong=["c1"])
    assert repo.run().cases["c1"]["status"] == "drifted"


def test_a_node_base_without_the_changes_packages_clears_nothing(repo):
    project = repo.project
    project.config(echo_cases(4), agent={"type": "node", "module": "agent.cjs"}, concurrency=1)
    project.write(".gitignore", "node_modules/\n")
    project.write("node_modules/calculator.js", "module.exports = (text) => text;")
    source = (
        "module.exports = (text) => { try { return text == 'c1' ? TOOL : text; } catch { return 'sorry'; } };"
    )
    project.write("agent.cjs", source.replace("TOOL", "require('calculator')(text)"))
    repo.merge()
    project.write("agent.cjs", source.replace("TOOL", "'wrong'"))
    result = repo.run()
    assert (result.code, "it lacks `node_modules`" in notes(result)) == (1, True), notes(result)


def test_a_command_with_its_own_pythonpath_is_still_cleared_by_drift(repo):
    project = repo.project
    command = "PYTHONPATH=. python3 -c 'import sys, agent; print(agent.answer(sys.stdin.read()))'"
    project.config(echo_cases(4), agent={"type": "command", "command": command})
    repo.merge()
    repo.provider(wrong=["c1"])
    assert repo.run().cases["c1"]["status"] == "drifted"


def test_a_program_whose_loads_cannot_be_seen_clears_nothing(repo):
    repo.project.config(
        echo_cases(4), agent={"type": "command", "command": 'grep -vFf "$PROVIDER" || echo no'}
    )
    repo.merge()
    (repo.project.folder.parent / "provider.json").write_text("c1\n")
    result = repo.run()
    assert (result.code, "not seen to load its own code" in notes(result)) == (1, True)


KNOWS = """
    if text in json.load(open(os.environ["PROVIDER"])).get("wrong", ()) or text in OWN_BUGS:
        return "wrong"
    return text if text != "c1" or "facts" in open("kb.txt").read() else "unknown"
"""


def use_filter(project, name, clean):
    """Store kb.txt in git as what the command `clean` makes of it, as Git LFS and git-crypt do."""
    project.git("init", "-q", "-b", "main")
    project.git("config", f"filter.{name}.clean", clean)
    project.write(".gitattributes", f"kb.txt filter={name}\n")
    project.write("kb.txt", "facts\n")
    project.agent(KNOWS.replace("OWN_BUGS", "()"))


LFS_CLEAN = (
    "printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:'; sha256sum | cut -c1-64; echo size 6"
)


def test_a_base_gets_the_content_of_its_lfs_files_or_clears_nothing(repo):
    project = repo.project
    use_filter(project, "lfs", LFS_CLEAN)
    repo.merge()
    project.agent(KNOWS.replace("OWN_BUGS", "('c1',)"))
    broken = repo.run()
    assert (broken.code, "second opinion" in notes(broken)) == (1, False)

    project.agent(KNOWS.replace("OWN_BUGS", "()"))
    project.write("kb.txt", "nothing\n")
    emptied = repo.run()
    assert (emptied.code, "`kb.txt` is in Git LFS" in notes(emptied)) == (1, True)

    digest = hashlib.sha256(b"facts\n").hexdigest()
    project.write(f".git/lfs/objects/{digest[:2]}/{digest[2:4]}/{digest}", "facts\n")
    project.write("kb.txt", "more facts\n")
    repo.provider(wrong=["c2"])
    assert repo.run().code == 0


@pytest.mark.parametrize("lacking", ["filtered", "untracked", "cached", "submodule"])
def test_a_base_that_is_not_whole_clears_nothing(repo, lacking):
    project = repo.project
    project.write("kb.txt", "facts\n")
    if lacking == "filtered":
        use_filter(project, "crypt", "tr a-z b-za")
    repo.merge()
    if lacking == "submodule":
        project.git("update-index", "--add", "--cacheinfo", f"160000,{repo.base},vendor")
        project.git("commit", "-qm", "Add a submodule")
        repo.base = project.git("rev-parse", "HEAD")
    elif lacking != "filtered":
        project.write({"untracked": "index.db", "cached": ".cache/index.db"}[lacking], "built by hand")
    repo.provider(wrong=["c1"])
    project.agent(KNOWS.replace("OWN_BUGS", "()"))
    result = project.run("--base", repo.base)
    named = {"filtered": "`kb.txt`", "submodule": "submodules"}.get(lacking, "index.db")
    assert (result.code, named in notes(result)) == (1, True), notes(result)


def test_an_old_baseline_does_not_hide_a_case_that_was_mended_since(repo):
    repo.bugs("c1", "c2")
    repo.merge()
    repo.bugs("c2")
    repo.base = repo.project.commit()
    assert repo.run().code == 0
    repo.bugs("c1", "c2")
    result = repo.run()
    assert (result.code, result.json["reasons"][0]["cases"]) == (1, ["c1"])
    assert result.cases["c2"]["status"] == "known_failure"
    assert repo.project.cli("compare", "--json").json == result.json


def test_the_change_that_adds_the_gate_only_lists_its_failing_cases(project):
    base = project.commit()
    project.config(echo_cases(3))
    project.agent("return 'wrong' if text == 'c1' else text")
    assert project.run("--base", base).code == 1
    project.commit()
    assert project.run("--base", base).code == 0


def test_a_checkout_left_by_a_killed_run_is_removed_by_the_next_but_a_live_one_is_not(repo, tmp_path):
    project = repo.project
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    project.env["TMPDIR"] = str(temporary)
    project.agent(
        "if 'STALL' in os.environ:\n    open(os.environ['STALL'], 'w')\n    time.sleep(60)\nreturn text"
    )
    repo.base = project.commit()
    stalled = project.start("run", "--base", repo.base, STALL=str(tmp_path / "stalled"))
    try:
        wait_until((tmp_path / "stalled").exists)
        assert repo.run().code == 0
        assert len(list(temporary.glob("*/checkout/agent.py"))) == 1
    finally:
        stalled.kill()
        stalled.communicate()
    assert repo.run().code == 0
    assert not list(temporary.iterdir())
