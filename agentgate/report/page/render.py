"""From a decision to one HTML file that loads nothing and can send nothing."""

import base64
import hashlib
from html import escape
from importlib.resources import files
from string import Template

from agentgate.phrase import escape_controls
from agentgate.records.verdict import Decision
from agentgate.report import terminal
from agentgate.report.page.page_data import PageExtras, Workspace
from agentgate.report.page.payload import packed
from agentgate.report.view import ReportLimits
from agentgate.report.view_builder import ReportContext, build_view
from agentgate.version import __version__

_STYLES = ("theme", "layout", "parts", "charts", "cases", "detail", "print")
# They share one scope, and `app` starts the page.
_SCRIPTS = ("dom", "data", "overview", "cases", "diff", "detail", "charts", "history", "models", "app")


def render_page(decision: Decision, *, name: str = "", extras: PageExtras | None = None) -> bytes:
    """The page about `decision` and its baseline. `name` says whose it is: a project or a matrix leg."""
    view = build_view(decision, ReportContext(), ReportLimits())
    style = "".join(_asset(f"{part}.css") for part in _STYLES)
    script = "".join(_asset(f"{part}.js") for part in _SCRIPTS)
    blocks = Workspace(decision, extras or PageExtras()).blocks(name)
    page = Template(_asset("page.html")).substitute(
        style_hash=_hash(style),
        script_hash=_hash(script),
        version=__version__,
        title=escape(escape_controls(" · ".join(filter(None, (name, view.verdict.title(), "agentgate"))))),
        style=style,
        plain=escape(terminal.render(view)),
        data="\n".join(f'<script type="text/plain" id="{id}">{packed(data)}</script>' for id, data in blocks),
        script=script,
    )
    return page.encode()


def _asset(name: str) -> str:
    return files("agentgate.report.page").joinpath("assets", name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
