"""The kinds of case that a suite should have, and the tags that say which one a case is."""

import re
from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache


class CaseKind(StrEnum):
    ORDINARY = "ordinary"
    EDGE = "edge"
    OFF_TOPIC = "off-topic"
    INJECTION = "injection"
    MULTI_TURN = "multi-turn"


# `security` is missing on purpose: it tags cases that are about security, such as a code review, far more
# often than attacks on the agent.
KIND_TAGS = {
    CaseKind.ORDINARY: ("ordinary", "happy-path", "smoke"),
    CaseKind.EDGE: ("edge", "edge-case", "error-handling"),
    CaseKind.OFF_TOPIC: ("off-topic", "out-of-scope", "negative", "rejection"),
    CaseKind.INJECTION: ("injection", "prompt-injection", "jailbreak", "adversarial", "ai-safety"),
    CaseKind.MULTI_TURN: ("multi-turn", "conversation"),
}
_KIND_OF = {tag.replace("-", ""): kind for kind, tags in KIND_TAGS.items() for tag in tags}


@lru_cache(maxsize=1024)
def parse_kind_tag(tag: str) -> CaseKind | None:
    """Capitals and separators do not count, so `Edge_Case` is `edge-case`."""
    return _KIND_OF.get(re.sub(r"[\s_-]", "", tag.lower()))


def classify_case(tags: Iterable[str], *, multi_turn: bool = False) -> frozenset[CaseKind]:
    """A case may be of several kinds. One that nothing marks is ordinary."""
    kinds = {kind for tag in tags if (kind := parse_kind_tag(tag))}
    return frozenset((kinds | {CaseKind.MULTI_TURN} if multi_turn else kinds) or {CaseKind.ORDINARY})
