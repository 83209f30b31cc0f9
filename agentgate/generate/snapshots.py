"""Builds cases from examples without a model: the agent must do again what it did, but may reword it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from agentgate.canonical import Json, as_text
from agentgate.checks.context import try_parse_json
from agentgate.generate.agent_profile import AgentExample
from agentgate.generate.case_set import CandidateCase, NewCaseSet, build_input_fields
from agentgate.generate.from_trace import build_tools_check
from agentgate.record import record
from agentgate.records.case import Case
from agentgate.redact import Redactor

_TAG = "recorded"

# A text of up to this many words is a label or a value. More is prose, which a model never repeats exactly.
_MAX_LABEL_WORDS = 4
_MAX_LABEL_CHARACTERS = 60
# Some scripts have no spaces, so a tighter limit on length stands in for the limit on words.
_MAX_NON_ASCII_LABEL_CHARACTERS = 24
_MAX_FACTS = 3
_MAX_FACT_CHARACTERS = 60
_MAX_FIELDS = 8
_WORD_OVERLAP_THRESHOLD = 0.5
# A fact is an amount, a code or an email address. This pattern finds the candidates.
_FACT_CANDIDATE = re.compile(r"[\w.+-]{1,64}@[\w-]{1,64}(?:\.\w+)+|(?<![\w.])\w+(?:[.,:/-]\w+)*", re.ASCII)
# Dates, times, UUIDs and Unix timestamps differ from one run to the next.
_VOLATILE_VALUE = re.compile(
    r"\d{4}-\d\d-\d\d|\d:\d\d|[0-9a-f]{8}-[0-9a-f]{4}-|(?<!\d)1\d{9}(?:\d{3})?(?!\d)"
)
# Unless it is money, a single digit is usually a list's numbering, and a fraction is usually a confidence.
_INCIDENTAL_NUMBER = re.compile(r"\d|0\.\d+")
_CURRENCY_SIGNS = tuple("$€£¥₹")
_PLAIN_KEY = re.compile(r"[^\W\d][\w-]*")


@record
class SnapshotCases:
    cases: list[dict[str, Json]]
    duplicates: int
    skipped: Counter[str]
    """How many other examples gave no case, by reason."""


def build_snapshot_cases(
    examples: Sequence[AgentExample],
    existing: Sequence[Case],
    redactor: Redactor,
    *,
    exact: bool = False,
    reuse_inputs: bool = False,
    limit: int | None = None,
) -> SnapshotCases:
    """Make a case from each example, up to `limit`.

    With `exact`, a case requires the whole reply again. With `reuse_inputs`, an example is used even if an
    existing case has the same input.
    """
    case_set = NewCaseSet(existing, redactor, drafted=False, reuse_inputs=reuse_inputs)
    duplicates = 0
    skipped = Counter[str]()
    for example in examples:
        if len(case_set.rows) == limit:
            break
        row = _build_row(example, exact)
        if row is None:
            skipped["there is nothing in the reply to check"] += 1
            continue
        (rejection,) = case_set.offer([CandidateCase(row)])
        if rejection and rejection.is_duplicate:
            duplicates += 1
        elif rejection:
            skipped[rejection.message] += 1
    return SnapshotCases(case_set.rows, duplicates, skipped)


def _build_row(example: AgentExample, exact: bool) -> dict[str, Json] | None:
    """Return the case as it would be written, or None if the reply offers nothing to check."""
    output = example.reply.output
    tools = build_tools_check(example.reply)
    checks: list[Json] = []
    if not exact:
        question = as_text(list(example.turns))
        checks += _build_output_checks(output, question, called_tools=bool(tools and tools["calls"]))
    elif output not in (None, ""):
        checks.append({"equals": output})
    if tools:
        checks.append({"tools": tools})
    if not checks:
        return None
    row: dict[str, Json] = {}
    if example.history:
        row["history"] = list(example.history)
    row |= build_input_fields(example.turns)
    return row | {"checks": checks, "tags": [*example.tags, _TAG], "metadata": {"source": example.source}}


def _build_output_checks(output: Json, question: str, *, called_tools: bool) -> list[Json]:
    """Check the most stable thing that the output has: JSON fields, a label, facts, or else its words."""
    document = try_parse_json(output) if isinstance(output, str) else output
    if isinstance(document, dict) and (field_checks := list(_build_field_checks(document, "output"))):
        return field_checks[:_MAX_FIELDS]
    if isinstance(document, list):
        return [{"equals": document}]
    if output is None:
        return []
    text = as_text(output)
    if not text.strip():
        return []
    if _is_label(text):
        if isinstance(output, str):
            return [{"equals": output, "trim": True}]
        return [{"equals": output}]
    if facts := _find_facts(text, question):
        return [{"regex": _build_fact_pattern(fact)} for fact in facts]
    if called_tools:
        return []
    return [{"fuzzy": text, "method": "words", "threshold": _WORD_OVERLAP_THRESHOLD}]


def _build_field_checks(document: dict[str, Json], path: str) -> Iterator[Json]:
    """Yield a check for each label, flag and amount in a JSON object."""
    for key, value in document.items():
        if not _PLAIN_KEY.fullmatch(key):
            continue
        if isinstance(value, dict):
            yield from _build_field_checks(value, f"{path}.{key}")
        elif isinstance(value, float) and 0 <= value <= 1:
            # A fraction is usually a confidence, which varies.
            continue
        elif isinstance(value, int | float | str) and _is_label(as_text(value)):
            yield {"equals": value, "field": f"{path}.{key}"}


def _is_label(text: str) -> bool:
    max_characters = _MAX_LABEL_CHARACTERS if text.isascii() else _MAX_NON_ASCII_LABEL_CHARACTERS
    is_short = len(text.split()) <= _MAX_LABEL_WORDS and len(text) <= max_characters
    return is_short and not _VOLATILE_VALUE.search(text)


def _find_facts(reply: str, question: str) -> list[str]:
    """Return the first few facts that are in the reply and not in the question."""
    words = dict.fromkeys(
        match[0]
        for match in _FACT_CANDIDATE.finditer(reply)
        if reply.endswith(_CURRENCY_SIGNS, 0, match.start()) or not _INCIDENTAL_NUMBER.fullmatch(match[0])
    )
    facts = []
    for word in words:
        if len(word) > _MAX_FACT_CHARACTERS or not re.search(r"[\d@]", word) or _VOLATILE_VALUE.search(word):
            continue
        if word in question and re.search(_build_fact_pattern(word), question):
            continue
        facts.append(word)
        if len(facts) == _MAX_FACTS:
            break
    return facts


def _build_fact_pattern(fact: str) -> str:
    """Return a regex for the fact on its own. `contains` would find 25 in 250 and 25,000, and A1 in A1B."""
    if re.search("[A-Za-z]", fact):
        return rf"(?<![A-Za-z\d]){re.escape(fact)}(?![A-Za-z]|[.,]?\d)"
    return rf"(?<![\d.])(?<!\d,){re.escape(fact)}(?![.,]?\d)"
