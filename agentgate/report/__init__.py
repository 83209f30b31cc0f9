"""Presents the gate's decision, and the results of the other commands, to people and to programs.

`view_builder` turns a decision into a `ReportView`, which `markdown` and `terminal` render. `json_report`,
`junit` and `page` are the other formats. Nothing here decides anything, or reads or writes a user's file.
"""
