"""What both front ends need to turn a project's decision into text."""

from typing import TYPE_CHECKING

from agentgate.errors import Place
from agentgate.load.files import Folder
from agentgate.records.case import Project

if TYPE_CHECKING:
    from agentgate.report.markdown import MarkdownRenderer


def markdown_for(project: Project) -> "MarkdownRenderer":
    """The project's comment template, read and checked. Raises `UsageError`."""
    from agentgate.report.markdown import MarkdownRenderer

    name, folder = project.config.report.template, Folder(project.file.parent)
    return (
        MarkdownRenderer(folder.text(name, Place(str(project.file))), folder.name(name))
        if name
        else MarkdownRenderer()
    )
