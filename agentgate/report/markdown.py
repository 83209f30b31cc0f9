"""The comment. Foreign text appears only as code, where it can neither mention, link nor close a tag."""

import re
from collections.abc import Callable

from jinja2 import ChoiceLoader, DictLoader, PackageLoader, StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from agentgate.errors import Place, UsageError
from agentgate.phrase import Phrase, escape_controls, pluralize, truncate
from agentgate.report.view import ReportLimits, ReportView, TextBlock

MAX_COMMENT_BYTES = 60_000
"""Under GitHub's limits for a comment and for a check run's text, with room for a marker."""

_DEFAULT = "comment.md.j2"
_CUSTOM = "custom"
_LONGEST_SPAN = 160
_ROOMS = (ReportLimits(), ReportLimits(6, 4, 5, 12), ReportLimits(4, 2, 3, 6), ReportLimits(2, 1, 1, 0))


class MarkdownRenderer:
    def __init__(self, template: str = "", name: str = "") -> None:
        """`template` is the text of a user's file called `name`, which overrides blocks of ours."""
        if (
            template
            and not re.search(r"\{%[-+]?\s*extends\b", template)
            and re.search(r"\{%[-+]?\s*block\b", template)
        ):
            template = f'{{% extends "{_DEFAULT}" %}}{template}'
        self._name = name
        self._jinja = ImmutableSandboxedEnvironment(
            loader=ChoiceLoader([DictLoader({_CUSTOM: template}), PackageLoader("agentgate.report")]),
            finalize=_drawn,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._jinja.filters |= {"cell": _cell, "sentence": Phrase.capitalised, "count": pluralize}
        try:
            self._custom = self._jinja.get_template(_CUSTOM) if template else None
        except TemplateSyntaxError as error:
            raise UsageError(
                f"not a valid template: {error.message}", place=Place(name, error.lineno)
            ) from None

    def render(self, view_in: Callable[[ReportLimits], ReportView]) -> str:
        """The fullest report that fits. Whole parts are left out, so no fence or fold is left open."""
        warning = ""
        try:
            if self._custom and (text := _first_that_fits(self._custom.render, view_in)):
                return text
        except Exception as error:  # A template can raise anything, and the verdict must still be told.
            warning = f"\nThe template {_span(self._name)} failed: {_span(str(error))}\n"
        default = self._jinja.get_template(_DEFAULT)
        view = view_in(_ROOMS[-1])
        bare = ReportView(verdict=view.verdict, headline=view.headline, name=view.name, link=view.link)
        return (_first_that_fits(default.render, view_in) or _tidy(default.render(report=bare))) + warning


def _first_that_fits(render: Callable[..., str], view_in: Callable[[ReportLimits], ReportView]) -> str:
    texts = (_tidy(render(report=view_in(room))) for room in _ROOMS)
    return next((text for text in texts if len(text.encode()) <= MAX_COMMENT_BYTES), "")


def _tidy(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


def _drawn(value: object) -> object:
    if isinstance(value, Phrase):
        return value.render(_span)
    if isinstance(value, TextBlock):
        fence = "`" * max(3, _longest_backticks(value.text) + 1)
        return f"{fence}{value.language}\n{escape_controls(value.text)}\n{fence}"
    return value


def _span(text: str) -> str:
    line = truncate(escape_controls(text).replace("\n", "⏎"), _LONGEST_SPAN)
    if not line.strip():
        return "_empty_"
    ticks = "`" * (_longest_backticks(line) + 1)
    pad = " " if line[0] in "` " or line[-1] in "` " else ""
    return f"{ticks}{pad}{line}{pad}{ticks}"


def _cell(value: object) -> str:
    """In a table a pipe ends the cell, even inside code."""
    return str(_drawn(value)).replace("|", "\\|")


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
