"""Reads cases from a YAML file that holds a list of cases, a mapping with such a list, or a single case."""

from agentgate.datasets.formats.base import CaseSource
from agentgate.datasets.objects import find_case_list_key, objects_to_cases
from agentgate.errors import Place, UsageError
from agentgate.files.text import Rows, locate
from agentgate.files.yaml import parse_yaml


def read_cases(source: CaseSource) -> Rows:
    document = parse_yaml(source.read_text(), source.name)
    top = Place(source.name, 1)
    if not isinstance(document, dict):
        items = document
    elif list(document) == ["cases"]:
        items = document["cases"]
    elif (key := find_case_list_key(document, source.columns, top)) is not None:
        items = document[key]
    else:
        items = [document]
    if not isinstance(items, list | None):
        raise UsageError("expected a list of cases", place=top, hint="Start each case with `- input: ...`.")
    objects = ((item, locate(items, index, top)) for index, item in enumerate(items or ()))
    return objects_to_cases(objects, source.columns)
