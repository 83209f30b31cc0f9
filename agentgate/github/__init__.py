"""Everything that talks to GitHub: its REST API, its artifact service, and the Actions runner's files."""
