"""Assembles the HTML report from its assets and data. The file loads nothing and can send nothing."""

import base64
import hashlib
from html import escape
from importlib.resources import files
from itertools import chain
from string import Template

from agentgate import limits
from agentgate.files.spooled import SpooledFile
from agentgate.phrase import escape_controls
from agentgate.records.verdict import Decision
from agentgate.report import terminal
from agentgate.report.page.page_data import PageData, PageExtras
from agentgate.report.page.payload import encode_block
from agentgate.report.view import ReportLimits
from agentgate.report.view_builder import ReportContext, build_view
from agentgate.version import __version__

MAX_PAGE_REPLY_BYTES = 256 * limits.MB
"""The long replies of one run that a page holds, before they are compressed."""

_STYLES = ("theme", "layout", "parts", "charts", "cases", "detail", "print")
# The scripts are joined into one scope, and `app` starts the page.
_SCRIPTS = ("dom", "data", "overview", "cases", "diff", "detail", "charts", "history", "models", "app")


def render_page(
    decision: Decision,
    *,
    name: str = "",
    extras: PageExtras | None = None,
    max_reply_bytes: int = MAX_PAGE_REPLY_BYTES,
) -> SpooledFile:
    """Return the page about `decision` and its baseline.

    `name` is that of the project or the matrix job. `max_reply_bytes` bounds each run's long replies.
    """
    view = build_view(decision, ReportContext(), ReportLimits())
    style = "".join(_read_asset(f"{part}.css") for part in _STYLES)
    script = "".join(_read_asset(f"{part}.js") for part in _SCRIPTS)
    title = " · ".join(filter(None, (name, view.verdict.title(), "agentgate")))
    values = {
        "style_hash": _hash_for_csp(style),
        "script_hash": _hash_for_csp(script),
        "version": __version__,
        "title": escape(escape_controls(title)),
        "style": style,
        "plain": escape(terminal.render(view)),
        "script": script,
    }
    start, end = (
        Template(part).substitute(values).encode() for part in _read_asset("page.html").split("$data")
    )
    data_elements = (
        f'<script type="text/plain" id="{block_id}">{encode_block(block)}</script>\n'.encode()
        for block_id, block in PageData(decision, extras or PageExtras(), max_reply_bytes).build_blocks(name)
    )
    return SpooledFile(chain([start], data_elements, [end]))


def _read_asset(name: str) -> str:
    return files("agentgate.report.page").joinpath("assets", name).read_text(encoding="utf-8")


def _hash_for_csp(source: str) -> str:
    """Return the digest with which the Content Security Policy allows this style or script and no other."""
    return base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
