import pytest

from tests.project import Project


@pytest.fixture
def project(tmp_path):
    """A project with a temporary folder of its own, and a file to which its scripts may append."""
    project = Project(tmp_path / "project")
    (tmp_path / "temporary").mkdir()
    (tmp_path / "log").touch()
    project.env |= {"TMPDIR": str(tmp_path / "temporary"), "LOG": str(tmp_path / "log")}
    return project
