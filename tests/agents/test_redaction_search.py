"""Searching for clues first masks exactly what trying every pattern at every position would."""

import base64
import html
import json
import random
import re
from itertools import islice
from urllib.parse import quote

import pytest

from agentgate import limits, redact, secret_shapes
from agentgate.phrase import truncate
from agentgate.records.reply import Reply, ToolCall
from agentgate.redact import MASK, Redactor
from agentgate.runner.sanitizer import Sanitizer

WORD = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
ALPHABETS = [
    WORD,
    WORD + "+/-_",
    WORD + " \"\\/%&<'\n,é",
    "0123456789",
    "ab",
    "пароль密码😀",
    "!@#$",
    "ABCD0123",
]
KEY_STARTS = [
    "sk-", "sk_live_", "sk_test_", "rk_live_", "rk_test_", "gsk_", "AIza", "ghp_", "gho_", "ghu_", "ghs_",
    "ghr_", "github_pat_", "glpat-", "hf_", "xoxb-", "xoxp-", "AKIA", "ASIA", "?key=", "&Api_Key=",
    "?access_token=", "&SIG=", "?signature=", "&secret=", "?password=", ";pwd=", ";AccountKey=",
]  # fmt: skip
GLUE = [
    *("", "", " ", "\n", "\r\n", "\\n", "\\\\r\\\\n", "%20", "%3A", "\x1b[1m", "[31m", "-", "é", "😀", '"'),
    *("=", "&", "?", ";", "://", "@", "xo", "ASI", "g", "--", "eyJ", "task-", "task", "Bearer "),
]
ALL_SHAPES = re.compile(
    secret_shapes._write_shapes(
        f"(?:{secret_shapes._KEY_START})({'|'.join(secret_shapes._KEY_PREFIXES)})", 1
    ),
    re.ASCII,
)


class SlowRedactor:
    """Tries every form of every secret, and every shape, on the whole text."""

    def __init__(self, secrets):
        parts = redact._split_secrets(secrets)
        self.forms = {form for part in parts for form in redact._list_encodings(part)}
        self.escaped = [redact._compile_escapes(part) for part in parts if not redact._WORD.fullmatch(part)]

    def __call__(self, text):
        spans = [found.span(found.lastindex) for found in ALL_SHAPES.finditer(text)]
        spans += [span for it in self.forms if it in text for span in redact._find_occurrences(it, text)]
        spans += redact._find_wrapped(self.forms, text)
        if set(text) & set("%\\&"):
            spans += [found.span() for pattern in self.escaped for found in pattern.finditer(text)]
        masked, done = "", 0
        for start, end in sorted(spans):
            if start >= done:
                masked += text[done:start] + MASK
            done = max(done, end)
        return masked + text[done:]


def clean_slowly(value, mask):
    if isinstance(value, str):
        return truncate(mask(value), limits.MAX_STORED_TEXT)
    if isinstance(value, dict):
        items = islice(value.items(), limits.MAX_STORED_ITEMS)
        return {clean_slowly(key, mask): clean_slowly(item, mask) for key, item in items}
    if isinstance(value, list):
        return [clean_slowly(item, mask) for item in value[: limits.MAX_STORED_ITEMS]]
    if isinstance(value, int) and mask(str(value)) != str(value):
        return mask(str(value))
    return value


def draw_word(rng, lengths, alphabet=None):
    return "".join(rng.choices(alphabet or rng.choice(ALPHABETS), k=rng.choice(lengths)))


def draw_secrets(rng):
    return [draw_word(rng, [6, 7, 11, 15, 16, 17, 24, 40, 90]) for _ in range(rng.choice([0, 1, 2, 6]))]


def draw_shape(rng):
    body = draw_word(rng, [5, 6, 15, 16, 20, 30, 45], rng.choice([WORD, "ABCD0123", None]))
    user = draw_word(rng, [0, 5, 100, 101], rng.choice([WORD, "é😀"]))
    password = draw_word(rng, [1, 9, 200, 201], rng.choice([WORD, "é😀"]))
    others = [f"eyJ{body}.{body}.", f"earer {body}", f"Bearer {body}", f"bearer {body}", f"; Password={body}"]
    others += [f"db://{user}:{password}@host", "-----BEGIN RSA " + f"PRIVATE KEY-----{body}"]
    return rng.choice(KEY_STARTS) + body if rng.random() < 0.6 else rng.choice(others)


def draw_disguise(rng, secret):
    """Return the secret in some encoding, perhaps cut short or wrapped over lines."""
    text = rng.choice(
        [
            secret,
            secret[1:],
            secret.upper(),
            quote(quote(secret)),
            json.dumps(json.dumps(secret)),
            html.escape(secret),
            secret.encode().hex(),
            base64.b64encode(b"user:" + secret.encode()).decode(),
            "".join(
                it if it in WORD else rng.choice([f"&#{ord(it)};", f"\\u{ord(it):04X}"]) for it in secret
            ),
        ]
    )
    if rng.random() < 0.5:
        return text
    text = draw_word(rng, range(24), WORD) + text
    width = rng.choice([15, 16, 17, 20, 31])
    first = rng.choice([16, width])
    lines = [text[:first], *(text[start : start + width] for start in range(first, len(text), width))]
    return rng.choice(["\n", "\r\n", "\\n", "\n  ", "\\r\\n"]).join(lines)


def draw_text(rng, secrets):
    pieces = []
    for _ in range(rng.choice([1, 1, 2, 5])):
        pieces.append(rng.choice(GLUE))
        if secrets and rng.random() < 0.5:
            pieces.append(draw_disguise(rng, rng.choice(secrets)))
        else:
            pieces.append(draw_shape(rng) if rng.random() < 0.7 else draw_word(rng, range(30)))
    return "".join(pieces) + rng.choice(GLUE)


def draw_value(rng, secrets, depth=0):
    """Return a JSON value in which a secret, a long text and a long list are each rare."""
    roll = rng.random()
    if roll < 0.04:
        return draw_text(rng, secrets)
    if roll < 0.05:
        return rng.choice("a é😀") * rng.choice([255, 3999, 4000, 4001, 70_000])
    if roll < 0.06:
        numbers = range(rng.choice([16, 200, 201]))
        return rng.choice([[0] * len(numbers), {str(number): 0 for number in numbers}])
    if roll < 0.1:
        return rng.choice([10**30, *(int(secret) for secret in secrets if secret.isdigit())])
    if roll < 0.55 or depth == 3:
        return rng.choice([None, True, 220, -1.5, "", "plain", "https://example.com/a?b=c&d=e"])
    items = [draw_value(rng, secrets, depth + 1) for _ in range(rng.randrange(4))]
    if roll < 0.8:
        return items
    if roll < 0.97:
        return {f"key{number}": item for number, item in enumerate(items)}
    return {rng.choice([draw_text(rng, secrets), "k" * 4001]): items}


@pytest.mark.parametrize("seed", range(4))
def test_a_text_is_masked_as_the_slow_way_masks_it(seed):
    rng = random.Random(seed)
    masked = 0
    for _ in range(25):
        secrets = draw_secrets(rng)
        fast, slow = Redactor(secrets), SlowRedactor(secrets)
        for _ in range(80):
            text = draw_text(rng, secrets)
            expected = slow(text)
            assert fast(text) == expected, (secrets, text)
            if expected != text:
                masked += 1
                assert fast.may_hold_secret([rng.randrange(256), text]), (secrets, text)
                assert fast.may_hold_secret({text: 0}), (secrets, text)
    assert 800 < masked < 1800


@pytest.mark.parametrize("seed", range(2))
def test_a_reply_is_cleaned_as_if_one_text_at_a_time(seed):
    rng = random.Random(seed)
    for _ in range(20):
        secrets = draw_secrets(rng)
        sanitizer, slow = Sanitizer(Redactor(secrets)), SlowRedactor(secrets)
        for _ in range(15):
            output, args, result = (draw_value(rng, secrets) for _ in range(3))
            name, error = (draw_text(rng, secrets) if rng.random() < 0.1 else "a" for _ in range(2))
            call = [name, args, result, error]

            cleaned = sanitizer.clean_reply(Reply(output, (ToolCall(*call, id="call-1"),)))

            assert cleaned == Reply(clean_slowly(output, slow), (ToolCall(*clean_slowly(call, slow)),))
            assert not cleaned.tool_calls[0].id


def test_every_key_prefix_begins_with_a_clue():
    for pattern in secret_shapes._KEY_PREFIXES:
        examples = [
            start for start in (*KEY_STARTS, "eyJ12345678.12345678.") if re.match(pattern, start + "A1" * 20)
        ]
        assert examples, f"add an example of {pattern} to KEY_STARTS"
        assert all(example.encode().startswith(secret_shapes._SHAPE_CLUES) for example in examples)


def test_ordinary_results_are_cleared_in_one_pass():
    result = {
        "url": "https://example.com:8080/a?q=1&page=2",
        "note": "A task-list;\nthe bearer of it",
        "n": 7,
    }
    assert not Redactor(["hunter2-" + WORD[:12], "123456789"]).may_hold_secret([result, json.dumps(result)])


def test_a_secret_with_a_byte_that_is_not_utf8_is_masked():
    secret = "caf\udce9-" + WORD[:8]
    redactor = Redactor([secret])
    assert redactor(f"\ud800 {secret} ?key={WORD}") == f"\ud800 {MASK} ?key={MASK}"
    assert Sanitizer(redactor).clean_value({"a": [secret]}) == {"a": [MASK]}
