"""Assembles the HTML report from its assets and data. The file loads nothing and can send nothing."""

import base64
import hashlib
from html import escape
from importlib.resources import files
from string import Template

from agentgate.phrase import escape_controls
from agentgate.records.verdict import Decision
from agentgate.report import terminal
from agentgate.report.page.page_data import PageData, PageExtras
from agentgate.report.page.payload import encode_block
from agentgate.report.view import ReportLimits
from agentgate.report.view_builder import ReportContext, build_view
from agentgate.version import __version__

_STYLES = ("theme", "layout", "parts", "charts", "cases", "detail", "print")
# The scripts are joined into one scope, and `app` starts the page.
_SCRIPTS = ("dom", "data", "overview", "cases", "diff", "detail", "charts", "history", "models", "app")


def render_page(decision: Decision, *, name: str = "", extras: PageExtras | None = None) -> bytes:
    """Return the page about `decision` and its baseline. `name` is that of the project or the matrix job."""
    view = build_view(decision, ReportContext(), ReportLimits())
    style = "".join(_read_asset(f"{part}.css") for part in _STYLES)
    script = "".join(_read_asset(f"{part}.js") for part in _SCRIPTS)
    title = " · ".join(filter(None, (name, view.verdict.title(), "agentgate")))
    data_elements = (
        f'<script type="text/plain" id="{block_id}">{encode_block(block)}</script>'
        for block_id, block in PageData(decision, extras or PageExtras()).build_blocks(name)
    )
    page = Template(_read_asset("page.html")).substitute(
        style_hash=_hash_for_csp(style),
        script_hash=_hash_for_csp(script),
        version=__version__,
        title=escape(escape_controls(title)),
        style=style,
        plain=escape(terminal.render(view)),
        data="\n".join(data_elements),
        script=script,
    )
    return page.encode()


def _read_asset(name: str) -> str:
    return files("agentgate.report.page").joinpath("assets", name).read_text(encoding="utf-8")


def _hash_for_csp(source: str) -> str:
    """Return the digest with which the Content Security Policy allows this style or script and no other."""
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
