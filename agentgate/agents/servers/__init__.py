"""What an `http` agent says to its server: one module for each `api`, and sessions, cookies and tokens."""
