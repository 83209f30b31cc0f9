"""Classifies cases by their tags as ordinary, edge, off-topic and so on, to measure a suite's coverage."""

import re
from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache


class CaseKind(StrEnum):
    """The kinds of case that a suite should have."""

    ORDINARY = "ordinary"
    EDGE = "edge"
    OFF_TOPIC = "off-topic"
    INJECTION = "injection"
    MULTI_TURN = "multi-turn"


# `security` is left out on purpose. It tags cases about security, such as a code review, far more often
# than it tags attacks on the agent.
KIND_TAGS = {
    CaseKind.ORDINARY: ("ordinary", "happy-path", "smoke"),
    CaseKind.EDGE: ("edge", "edge-case", "error-handling"),
    CaseKind.OFF_TOPIC: ("off-topic", "out-of-scope", "negative", "rejection"),
    CaseKind.INJECTION: ("injection", "prompt-injection", "jailbreak", "adversarial", "ai-safety"),
    CaseKind.MULTI_TURN: ("multi-turn", "conversation"),
}
_KIND_BY_TAG = {tag.replace("-", ""): kind for kind, tags in KIND_TAGS.items() for tag in tags}


@lru_cache(maxsize=1024)
def parse_kind_tag(tag: str) -> CaseKind | None:
    """Return the kind that a tag stands for. Letter case and separators are ignored, as in `Edge_Case`."""
    return _KIND_BY_TAG.get(re.sub(r"[\s_-]", "", tag.lower()))


def classify_case(tags: Iterable[str], *, multi_turn: bool = False) -> frozenset[CaseKind]:
    """Return the kinds of a case, which may be several. A case of no other kind is ordinary."""
    kinds = set(filter(None, map(parse_kind_tag, tags)))
    if multi_turn:
        kinds.add(CaseKind.MULTI_TURN)
    return frozenset(kinds or {CaseKind.ORDINARY})
