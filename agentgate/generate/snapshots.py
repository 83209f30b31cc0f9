"""Cases from examples, with no model: the agent is to do again what it did, though in other words."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from agentgate.canonical import Json, as_text
from agentgate.checks.base import try_parse_json
from agentgate.generate.agent_profile import AgentExample
from agentgate.generate.case_set import DUPLICATE, CandidateCase, NewCaseSet, build_input_fields
from agentgate.generate.from_trace import build_tools_check
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.redact import Redactor

TAG = "recorded"

# Up to this many words are a label or a value. More are prose, which a model never words alike twice.
_LABEL_WORDS = 4
_MOST_FACTS = 3
_MOST_FIELDS = 8
_SHARED_WORDS = 0.5
# An amount, a code or an address.
_FACT = re.compile(r"[\w.+-]{1,64}@[\w-]{1,64}(?:\.\w+)+|(?<![\w.])\w+(?:[.,:/-]\w+)*", re.ASCII)
_OF_THE_MOMENT = re.compile(r"\d{4}-\d\d-\d\d|\d:\d\d|[0-9a-f]{8}-[0-9a-f]{4}-|(?<!\d)1\d{9}(?:\d{3})?(?!\d)")
# Unless it is money, a digit alone is mostly a list's numbering, and a share a confidence.
_NO_FACT = re.compile(r"\d|0\.\d+")
_CURRENCIES = tuple("$€£¥₹")
_PLAIN_KEY = re.compile(r"[^\W\d][\w-]*")


@record
class SnapshotCases:
    cases: list[dict[str, Json]]
    duplicates: int
    skipped: Counter[str]


def build_snapshot_cases(
    examples: Sequence[AgentExample],
    existing: Sequence[Case],
    mask: Redactor,
    *,
    exact: bool = False,
    again: bool = False,
    most: int | None = None,
) -> SnapshotCases:
    """With `exact`, the whole reply must come again. With `again`, existing cases' inputs are used too."""
    collection, problems = NewCaseSet(existing, mask, drafted=False, pin=again), Counter[str]()
    for example in examples:
        if len(collection.rows) == most:
            break
        if row := _row(example, exact):
            problems.update(filter(None, collection.offer([CandidateCase(row)])))
        else:
            problems["there is nothing in the reply to check"] += 1
    return SnapshotCases(collection.rows, problems.pop(DUPLICATE, 0), problems)


def _row(example: AgentExample, exact: bool) -> dict[str, Json] | None:
    turns, output = example.turns, example.reply.output
    tools = build_tools_check(example.reply)
    if exact:
        checks = [{"equals": output}] if output not in (None, "") else []
    else:
        checks = list(_on_output(output, as_text(list(turns)), called=bool(tools and tools["calls"])))
    checks += [{"tools": tools}] if tools else []
    history = {"history": list(example.history)} if example.history else {}
    marks = {"tags": [*example.tags, TAG], "metadata": {"source": example.source}}
    return history | build_input_fields(turns) | {"checks": checks} | marks if checks else None


def _on_output(output: Json, asked: str, *, called: bool) -> Iterator[Json]:
    document = try_parse_json(output) if isinstance(output, str) else output
    fields = list(_fields(document, "output"))[:_MOST_FIELDS] if isinstance(document, dict) else []
    text = "" if output is None else as_text(output)
    if fields:
        yield from fields
    elif isinstance(document, list):
        yield {"equals": document}
    elif text.strip() and _is_label(text):
        yield {"equals": output} | ({"trim": True} if isinstance(output, str) else {})
    elif facts := _facts(text, asked):
        yield from ({"regex": fact} for fact in facts)
    elif text.strip() and not called:
        yield {"fuzzy": text, "method": "words", "threshold": _SHARED_WORDS}


def _fields(document: dict[str, Json], path: str) -> Iterator[Json]:
    """Its labels, flags and amounts. A share is mostly a confidence, which varies."""
    for key, value in document.items():
        if not _PLAIN_KEY.fullmatch(key):
            continue
        if isinstance(value, dict):
            yield from _fields(value, f"{path}.{key}")
        elif isinstance(value, float) and 0 <= value <= 1:
            continue
        elif isinstance(value, int | float | str) and _is_label(as_text(value)):
            yield {"equals": value, "field": f"{path}.{key}"}


def _is_label(text: str) -> bool:
    # The length stands in for words in scripts that have no spaces.
    short = len(text.split()) <= _LABEL_WORDS and len(text) <= (60 if text.isascii() else 24)
    return short and not _OF_THE_MOMENT.search(text)


def _facts(text: str, asked: str) -> list[str]:
    """Patterns for what the reply knows and the question does not."""
    words = dict.fromkeys(
        found[0]
        for found in _FACT.finditer(text)
        if text.endswith(_CURRENCIES, 0, found.start()) or not _NO_FACT.fullmatch(found[0])
    )
    facts = (
        word
        for word in words
        if len(word) <= 60 and re.search(r"[\d@]", word) and not _OF_THE_MOMENT.search(word)
        if word not in asked or not re.search(_on_its_own(word), asked)
    )
    return [_on_its_own(fact) for fact in islice(facts, _MOST_FACTS)]


def _on_its_own(fact: str) -> str:
    """Not `contains`, which would find 25 in 250 and in 25,000, and A1 in A1B."""
    if re.search("[A-Za-z]", fact):
        return rf"(?<![A-Za-z\d]){re.escape(fact)}(?![A-Za-z]|[.,]?\d)"
    return rf"(?<![\d.])(?<!\d,){re.escape(fact)}(?![.,]?\d)"
