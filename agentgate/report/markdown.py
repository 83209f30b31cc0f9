"""Renders a report as Markdown for the pull request's comment, with the built-in or the user's template.

Untrusted text only ever appears as code, where it cannot mention anyone, make a link or close a tag.
"""

import re
from collections.abc import Callable

from jinja2 import ChoiceLoader, DictLoader, PackageLoader, StrictUndefined, Template, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from agentgate.errors import Place, UsageError
from agentgate.phrase import Phrase, escape_controls, pluralize, truncate
from agentgate.report.view import ReportLimits, ReportView, TextBlock

MAX_COMMENT_BYTES = 60_000
"""This is under GitHub's limits for a comment and for a check run's text, with room for a marker."""

ViewFactory = Callable[[ReportLimits], ReportView]

_DEFAULT_TEMPLATE = "comment.md.j2"
_CUSTOM_TEMPLATE = "custom"
_MAX_INLINE_CODE_CHARACTERS = 160
# Each is tried in turn, until the comment fits.
_SHRINKING_LIMITS = (
    ReportLimits(),
    ReportLimits(sections=6, groups=4, rows=5, lines=12),
    ReportLimits(sections=4, groups=2, rows=3, lines=6),
    ReportLimits(sections=2, groups=1, rows=1, lines=0),
)


class MarkdownRenderer:
    """Renders reports in Jinja2's sandbox.

    `template` is the text of the user's file called `name`, which may override blocks of the built-in
    template. A syntax error in it raises `UsageError`.
    """

    def __init__(self, template: str = "", name: str = "") -> None:
        if re.search(r"\{%[-+]?\s*block\b", template) and not re.search(r"\{%[-+]?\s*extends\b", template):
            template = f'{{% extends "{_DEFAULT_TEMPLATE}" %}}{template}'
        self._name = name
        self._jinja = ImmutableSandboxedEnvironment(
            loader=ChoiceLoader(
                [DictLoader({_CUSTOM_TEMPLATE: template}), PackageLoader("agentgate.report")]
            ),
            finalize=_quote_untrusted,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._jinja.filters |= {
            "cell": _format_table_cell,
            "sentence": Phrase.capitalised,
            "count": pluralize,
        }
        self._custom_template = None
        if template:
            try:
                self._custom_template = self._jinja.get_template(_CUSTOM_TEMPLATE)
            except TemplateSyntaxError as error:
                place = Place(name, error.lineno)
                raise UsageError(f"not a valid template: {error.message}", place=place) from None

    def render(self, make_view: ViewFactory) -> str:
        """Return the fullest report that fits. Whole parts are left out, so no code fence is left open."""
        warning = ""
        try:
            if self._custom_template and (text := _render_to_fit(self._custom_template, make_view)):
                return text
        # A user's template can raise anything, and the verdict must still be reported.
        except Exception as error:
            warning = f"\nThe template {_format_code(self._name)} failed: {_format_code(str(error))}\n"
        template = self._jinja.get_template(_DEFAULT_TEMPLATE)
        text = _render_to_fit(template, make_view)
        if not text:
            view = make_view(_SHRINKING_LIMITS[-1])
            minimal = ReportView(verdict=view.verdict, headline=view.headline, name=view.name, link=view.link)
            text = _render_view(template, minimal)
        return text + warning


def _render_to_fit(template: Template, make_view: ViewFactory) -> str:
    """Return the text for the most generous limits with which it fits, or "" if it never does."""
    for limits in _SHRINKING_LIMITS:
        text = _render_view(template, make_view(limits))
        if len(text.encode()) <= MAX_COMMENT_BYTES:
            return text
    return ""


def _render_view(template: Template, view: ReportView) -> str:
    return re.sub(r"\n{3,}", "\n\n", template.render(report=view)).strip() + "\n"


def _quote_untrusted(value: object) -> object:
    """Turn untrusted text into code. Jinja2 calls this on every value that a template prints."""
    if isinstance(value, Phrase):
        return value.render(_format_code)
    if isinstance(value, TextBlock):
        fence = "`" * max(3, _count_longest_backtick_run(value.text) + 1)
        return f"{fence}{value.language}\n{escape_controls(value.text)}\n{fence}"
    return value


def _format_code(text: str) -> str:
    """Return the text as one line of inline code."""
    line = truncate(escape_controls(text).replace("\n", "⏎"), _MAX_INLINE_CODE_CHARACTERS)
    if not line.strip():
        return "_empty_"
    backticks = "`" * (_count_longest_backtick_run(line) + 1)
    if line[0] in "` " or line[-1] in "` ":
        # Markdown strips one space from each end, and a backtick there would join the delimiter.
        line = f" {line} "
    return f"{backticks}{line}{backticks}"


def _format_table_cell(value: object) -> str:
    """Escape pipes, which end a table's cell even inside code."""
    return str(_quote_untrusted(value)).replace("|", "\\|")


def _count_longest_backtick_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
