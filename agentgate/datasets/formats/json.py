"""Reads cases from a JSON or JSON Lines file, going by its content and not by its suffix.

The file may hold a list of cases, an object with such a list, or one object after another.
"""

from agentgate.datasets.formats.base import CaseSource
from agentgate.datasets.objects import find_case_list_key, objects_to_cases
from agentgate.files.json_rows import parse_json_rows
from agentgate.files.text import Rows


def read_cases(source: CaseSource) -> Rows:
    objects = parse_json_rows(
        source.read_text(),
        source.name,
        lambda document, place: find_case_list_key(document, source.columns, place),
    )
    return objects_to_cases(objects, source.columns)
