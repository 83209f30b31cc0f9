"""Recognises, by its name, a column or key that says what the agent should do.

A suite with `columns` keeps the names that it does not map as metadata. That must not happen to
expectations, or a case would pass without them having been checked.
"""

import difflib
import re
from functools import lru_cache

from agentgate.errors import Place, UsageError
from agentgate.phrase import truncate

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ASSERTION_WORDS = re.compile(
    r"\b(?:assert\w*|expect\w*|evaluators?|checks|criteri\w+|rubrics?|graders?|scorers?|validators?"
    r"|verifiers?|must|should|never|forbidden|banned|prohibited|disallowed|i?contains?|regexp?|equals"
    r"|not allowed|avoid|guidelines|validation rules?|max (?:latency|cost)"
    r"|trajectory|(?:required|allowed|reference) (?:tool|call|field|keyword|phrase|fact)s?"
    r"|tool (?:calls?|uses?|sequence))\b"
    r"|^(?:check|evals?|evaluations?|tests|metrics|scoring|grading|threshold|tools? .+|judge \w*prompt)$"
)
_ANSWER_WORDS = re.compile(
    r"\b(?:answers?|ideal|gold|golden|ground ?truths?|correct|desired)\b"
    r"|^(?:reference (?:output|response|text)|reference|target|solution|label|output|keyword)s?$"
)
# A name that ends like this is about the expectations, as in `evaluator_notes`.
_REMARK_WORDS = frozenset({"id", "by", "note", "notes", "comment", "comments"})
_MIN_TYPO_SIMILARITY = 0.85


@lru_cache(maxsize=4096)
def names_assertions(name: str) -> bool:
    """Return whether a name such as `assert` or `expectedToolUse` stands for something to be checked."""
    words = _spell_out(name)
    if _ASSERTION_WORDS.search(words):
        return True
    return bool(difflib.get_close_matches(words, ("expected", "not contains"), 1, _MIN_TYPO_SIMILARITY))


def names_answer(name: str) -> bool:
    """Return whether a name such as `ground_truth` stands for the right answer."""
    return _ANSWER_WORDS.search(_spell_out(name)) is not None


def _spell_out(name: str) -> str:
    """Return a name's words in lower case with spaces between them, or nothing if it names a remark."""
    words = [word.lower() for word in _WORD.findall(name[:200])]
    if not words or words[-1] in _REMARK_WORDS:
        return ""
    return " ".join(words)


def explain_unused(name: str, what: str, target: str, place: Place) -> UsageError:
    """Return the error for expectations that nothing reads. `target` is our likeliest key for them."""
    name = truncate(name, 80)
    return UsageError(
        f"the {what} `{name}` looks like expectations, and nothing would check them",
        place=place,
        hint=f"In the suite's `columns`, map it, as in `{target}: {name}`, or set it aside with"
        f" `metadata: [{name}]`.",
    )
