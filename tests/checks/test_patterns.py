"""Patterns are searched by two engines, `regress` and `regex`, which must always agree."""

import random
import warnings

from agentgate.checks.matching import search_pattern
from agentgate.records.patterns import compile_pattern, is_quick_search

PIECES = [
    *"ab A1_-. ,:&~#", *"*+?|^$", "*?", "+?", "??", "{2}", "{1,3}", "{0,2}?",
    "(", "(", ")", ")", "(?:", "(?=", "(?!",
    "[ab]", "[^a]", "[a-z]", "[A-Z0-9]", "[a&&b]", "[+-]", r"[\s\d]", r"[^\W_]", r"[\]]",
    *(f"\\{letter}" for letter in "dDsSwWbBAZnt.-"),
]  # fmt: skip


def test_the_quick_engine_finds_what_regex_finds():
    chance, compared = random.Random(7), 0
    while compared < 20_000:
        flags = chance.choice(["", "", "(?i)", "(?m)", "(?s)", "(?ims)", "(?ii)"])
        pattern = flags + "".join(chance.choices(PIECES, k=chance.randint(1, 7)))
        for _ in range(5):
            text = "".join(chance.choices("aabbABkS1_ -.&]\n\r\t\x0b\x1cé", k=chance.randint(0, 8)))
            if is_quick_search(pattern, text):
                compared, any_case = compared + 1, chance.random() < 0.3
                found = compile_pattern(pattern, any_case).search(text)
                with warnings.catch_warnings(action="error"):
                    assert search_pattern(pattern, [text], any_case) == (found and found[0]), (pattern, text)


def test_what_could_run_long_is_left_to_the_engine_with_a_time_limit():
    assert is_quick_search(r"refund \w+ of \$25\b", "word " * 50)
    assert not is_quick_search(r"\w+x", "a" * 100_000)
    assert not is_quick_search(r"(a+)+$", "a" * 30)
    assert not is_quick_search("a*" * 12 + "b", "a" * 30)
    assert not is_quick_search("a?" * 30 + "a" * 30, "a" * 30)
