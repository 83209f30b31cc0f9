"""What is shipped: the wheel, the image's pinned requirements, and their notices."""

import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.oracles import ROOT, missing
from tests.project import finish

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
NOTICES = (ROOT / "THIRD-PARTY-NOTICES.md").read_text(encoding="utf-8")
ENTRIES = re.findall(r"(?m)^[^#\s].*\n(?: .*\n)*", (ROOT / "requirements.txt").read_text(encoding="utf-8"))
PINS = {entry.partition("==")[0]: re.split(r"==|\s", entry)[1] for entry in ENTRIES}


def test_every_requirement_is_pinned_and_hashed():
    shape = r"[a-z0-9-]+==[\w.]+( ; .*)? \\\n( +--hash=sha256:[0-9a-f]{64}( \\)?\n)+( +#.*\n)+"
    assert ENTRIES and [entry for entry in ENTRIES if not re.fullmatch(shape, entry)] == []


def test_the_pins_are_those_of_pyproject():
    project = PYPROJECT["project"]
    wanted = [
        Requirement(requirement)
        for requirement in (*project["dependencies"], *project["optional-dependencies"]["image"])
    ]
    direct = {entry.partition("==")[0] for entry in ENTRIES if "agentgate (pyproject.toml)" in entry}
    assert direct == {canonicalize_name(requirement.name) for requirement in wanted}
    building = map(Requirement, PYPROJECT["build-system"]["requires"])
    assert [
        requirement
        for requirement in (*wanted, *building)
        if PINS[canonicalize_name(requirement.name)] not in requirement.specifier
    ] == []


def test_the_notices_list_every_pin_with_a_licence():
    rows = re.findall(r"(?m)^\| ([a-z0-9-]+) \| (\S+) \| (\S.*?) \|", NOTICES)
    assert {name: version for name, version, _ in rows} == PINS, "Run .ci/notices"
    copyleft = [name for name, _, licence in rows if re.search("GPL|MPL", licence)]
    explained = " ".join(re.findall(r"\*\*(.*?)\*\*", NOTICES, re.DOTALL)).lower()
    assert "pygithub" in copyleft and [name for name in copyleft if name not in explained] == []
    for package in metadata.distributions():
        name, declared = canonicalize_name(package.name), package.metadata.get("License-Expression")
        if declared and PINS.get(name) == package.version:
            assert f"| {name} | {package.version} | {declared}" in NOTICES


def test_the_image_is_given_every_file_that_it_or_the_wheel_needs():
    dockerfile = (ROOT / "Dockerfile").read_text(encoding="utf-8")
    copied = [name for line in re.findall(r"(?m)^COPY (.*) \S+$", dockerfile) for name in line.split()]
    allowed = re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text(encoding="utf-8"))
    needed = ["THIRD-PARTY-NOTICES.md", "LICENSE"]
    needed += PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    for given in (copied, allowed):
        assert [
            name for name in needed if not any(f"{name}/".startswith(f"{entry}/") for entry in given)
        ] == []


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """The unpacked wheel. .ci/try-install also installs it, with its dependencies, on each Python version."""
    if not any(metadata.distributions(name="hatchling")):
        missing("hatchling is not installed")
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def test_the_wheel_has_every_file_of_the_package(unpacked):
    caches = {"__pycache__", ".ruff_cache"}
    files = [path for path in (ROOT / "agentgate").rglob("*.*") if caches.isdisjoint(path.parts)]
    files = [path for path in files if path.suffix != ".pyc"]
    assert [path for path in files if not (unpacked / path.relative_to(ROOT)).exists()] == []


def test_the_wheel_has_the_templates(unpacked, project):
    """With the wheel's folder first on the path, the checkout's examples are out of reach."""
    for arguments in (["init", "--yes"], ["run"], ["init", "--yes", "--agent", "prompt", "other"]):
        process = subprocess.Popen(
            [sys.executable, "-m", "agentgate", *arguments],
            cwd=project.folder,
            env=project.env | {"PYTHONPATH": str(unpacked)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        result = finish(process)
        assert result.code == 0, result.text
