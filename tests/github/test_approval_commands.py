"""What counts as an approving comment."""

from hypothesis import given, settings
from hypothesis import strategies as st

from agentgate.github.approvals import ApprovalCommand, parse_approval_command

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
commits = st.text("0123456789abcdefABCDEF", min_size=7, max_size=40)
words = st.sampled_from(["approve", "accept"])


@seeded
@given(words, commits, st.sampled_from(["\n", "\r\n", " \n"]), st.text())
def test_a_first_line_counts_whatever_follows(word, commit, ending, rest):
    assert parse_approval_command(f"/agentgate {word} {commit}{ending}{rest}") == ApprovalCommand(
        word == "accept", commit.lower()
    )


@seeded
@given(words, commits, st.text("> `\t\n\r-*<!x\u200b", min_size=1))
def test_nothing_quoted_or_further_down_counts(word, commit, before):
    assert parse_approval_command(f"{before}/agentgate {word} {commit}") is None


@seeded
@given(words, commits, st.sampled_from([" if it works", "?", "g", "`", "\rx", "0" * 34]))
def test_a_line_that_says_more_or_less_does_not_count(word, commit, more):
    assert parse_approval_command(f"/agentgate {word} {commit}{more}") is None
    assert parse_approval_command(f"/agentgate {word} {commit[:6]}") is None
    assert parse_approval_command(f"/agentgate {word}\n{commit}") is None
