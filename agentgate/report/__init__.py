"""Views of a verdict: Markdown, terminal, JSON and JUnit."""
