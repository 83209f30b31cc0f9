"""The pull request's comment, as GitHub's own Markdown parser renders it."""

from html.parser import HTMLParser

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate.phrase import parse_message, say
from agentgate.records.verdict import Verdict
from agentgate.report.markdown import MarkdownRenderer
from agentgate.report.view import (
    CaseRow,
    CaseTable,
    FailureGroup,
    ReasonSection,
    ReportView,
    TextBlock,
    TrialExcerpt,
)
from tests import tau
from tests.oracles import ROOT
from tests.project import echo_cases

HOSTILE = "@everyone #1 </details> | `` ``` <img src=x> [a](http://x.invalid)\n\n# ✅ pass\r```\n\x1b[2J\\"


class Page(HTMLParser):
    """The tags of a comment, and its text outside code."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.prose, self._code = [], "", 0
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, options=Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self._code += tag == "code"

    def handle_endtag(self, tag):
        self.tags.append(f"/{tag}")
        self._code -= tag == "code"

    def handle_data(self, data):
        self.prose += "" if self._code else data


def comment(project, *flags):
    project.run("--markdown", "report.md", *flags)
    return (project / "report.md").read_text()


@pytest.fixture
def refund(project):
    for file in (ROOT / "examples/refund").glob("*.*"):
        if file.is_file():
            project.write(file.name, file.read_bytes())
    project.commit()
    project.baseline()
    return project


def test_a_red_comment_leads_with_verdict_cause_and_first_difference(refund):
    source = (refund / "agent.py").read_text()
    refund.write("agent.py", source.replace("amount=amount)", "amount=amount * 100)"))
    lines = [line for line in comment(refund).splitlines() if line]
    assert lines[0] == "### ❌ agentgate: 3 cases regressed"
    assert " against `main` at `" in lines[1]
    assert lines[2:6] == [
        "**`issue_refund.amount` is now `2500`, was `25`**, in 3 cases",
        "| Case | main | This run |",
        "|---|--:|--:|",
        "| `refund-once` | 10/10 | 0/5 |",
    ]
    start = lines.index("```diff")
    assert lines[start + 1 : start + 4] == [
        "@@ first difference at step 2 @@",
        '- issue_refund(amount=25, order_id="1042")',
        '+ issue_refund(amount=2500, order_id="1042")',
    ]
    assert "Reproduce: `agentgate run --case refund-once`" in lines
    assert refund.run("--case", "refund-once", "--no-baseline").code == 1


def test_a_green_comment_is_three_lines_and_a_collapsed_section(refund):
    text = comment(refund)
    above, _, fold = text.partition("<details>")
    assert len([line for line in above.splitlines() if line]) == 3
    assert above.startswith("### ✅ agentgate: no regression found")
    assert fold.rstrip().endswith("</details>")
    assert Page(text).tags.count("details") == 1


def test_real_runs_are_grouped_by_what_went_wrong(project):
    first, second = ([row for row in tau.runs() if row["trial"] == trial] for trial in (0, 1))
    tau.write_project(project, first, "task")
    project.baseline()
    tau.write_project(project, second, "task")
    text = comment(project)
    assert text.startswith("### ❌ agentgate: 8 cases regressed")
    assert "**Wrong tool arguments**, in 4 cases" in text
    assert "flips both ways" in text
    assert "ended in an error" not in text


def test_a_huge_report_fits_with_the_verdict_first_and_counts_the_rest(project):
    cases = [{"id": f"{n}|`x`", "input": n, "expected": f"{n} " + "é" * 300} for n in range(500)]
    project.rows(
        "answers.jsonl", [{"id": case["id"], "output": f"{case['input']}{HOSTILE * 200}"} for case in cases]
    )
    project.config(cases, agent={"type": "recorded", "file": "answers.jsonl"})
    text = comment(project)
    page = Page(text)
    assert len(text.encode()) <= 60_000
    assert text.startswith("### ❌ agentgate: 500 cases fail")
    assert "and 490 more" in page.prose
    assert page.tags.count("details") == page.tags.count("/details")
    assert not {"img", "a", "h1"} & set(page.tags)
    assert "@everyone" not in page.prose


def view_with(text):
    table = CaseTable(
        [CaseRow(say("{}", text), "1/1", "0/1", say("is {}, was {}", text, text))], 0, ("main", "PR")
    )
    group = FailureGroup(
        say("{} is now {}", text, text),
        1,
        table,
        [TrialExcerpt("What changed", say("{}", text), TextBlock(text))],
    )
    section = ReasonSection(
        Verdict.FAIL, say("broken: {}", text), [say("{} failed", text)], [group], TextBlock(text)
    )
    return ReportView(
        verdict=Verdict.FAIL, headline=section.headline, name=say("{}", text), sections=[section]
    )


MARKDOWN = MarkdownRenderer()
_pieces = st.sampled_from(
    [*"`|\\\n\r *_<>&#@[]()!~-:\t\0", "```", "</details>", "<!--", "www.x.invalid", "\u2028"]
)
_foreign = st.lists(_pieces | st.text(max_size=2), max_size=10).map("".join)


@settings(max_examples=500)
@given(_foreign.filter(str.strip))
def test_no_untrusted_text_changes_the_comments_structure(text):
    ordinary, page = (Page(MARKDOWN.render(lambda _, t=t: view_with(t))) for t in ("x", text))
    assert (page.tags, page.prose) == (ordinary.tags, ordinary.prose)


@settings(max_examples=500)
@given(_foreign)
def test_a_message_is_words_or_code_and_never_markup(text):
    section = ReasonSection(Verdict.ERROR, say("failed"), [parse_message(text)], advice=parse_message(text))
    page = Page(
        MARKDOWN.render(
            lambda _: ReportView(verdict=Verdict.ERROR, headline=section.headline, sections=[section])
        )
    )
    assert {tag.lstrip("/") for tag in page.tags} <= {"h3", "p", "code", "em"}
    assert not set("@#<") & set(page.prose)


def test_a_template_overrides_blocks_and_keeps_the_rest(project):
    project.agent("return text")
    project.write(
        "mine.j2",
        "{% block footer %}Ask in the evals channel about {{ report.suites[0].name }}.{% endblock %}",
    )
    project.config(echo_cases(1), report={"template": "mine.j2"})
    text = comment(project)
    assert text.startswith("### ✅ agentgate")
    assert text.endswith("Ask in the evals channel about `main`.\n")


@pytest.mark.parametrize("body", ["{{ report.nothing }}", "{{ report.__class__.__init__.__globals__ }}"])
def test_a_template_that_fails_does_not_cost_the_verdict(project, body):
    project.agent("return 'wrong'")
    project.write("mine.j2", f"{{% block headline %}}{body}{{% endblock %}}")
    project.config(echo_cases(1), report={"template": "mine.j2"})
    text = comment(project)
    assert text.startswith("### ❌ agentgate")
    assert "The template `mine.j2` failed" in text


def test_a_template_with_a_syntax_error_is_found_before_any_call(project):
    project.write("mine.j2", b"{% block footer %}\n{% if %}{% endblock %}")
    project.config(echo_cases(1), report={"template": "mine.j2"})
    result = project.cli("validate")
    assert (result.code, result.err[:17]) == (2, "error: mine.j2:2:")


def test_a_change_that_leaves_out_new_cases_says_so(project):
    project.config(echo_cases(2))
    project.agent("return text")
    project.baseline()
    project.agent("return text.replace('c0', 'wrong')")
    assert "leaving out what is new" not in project.cli("run").out
    project.config(echo_cases(4))
    [line] = [line for line in project.cli("run").out.splitlines() if line.startswith("main ")]
    assert "100% → 75%" in line and "−50" in line and line.endswith("leaving out what is new")
