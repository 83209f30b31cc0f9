"""Secrets that are learned one by one are masked exactly as if they had been known from the start."""

import random
from urllib.parse import quote

from agentgate.redact import Redactor


def test_secrets_added_in_any_portions_are_all_masked():
    rng = random.Random(0)
    secrets = [f"{rng.getrandbits(60):x}/{rng.getrandbits(60):x}" for _ in range(300)] + ["12345678"]
    redactor = Redactor()
    position = 0
    while position < len(secrets):
        portion = secrets[position : position + rng.choice([1, 1, 1, 5, 40])]
        position += len(portion)
        before = redactor.learned
        redactor.add_secrets(portion)
        after = redactor.learned
        redactor.add_secrets(secrets[:position])
        assert before < after == redactor.learned
    text = " and ".join(rng.choice([secret, quote(secret, safe="")]) for secret in secrets)
    for masking in (redactor, redactor.with_secrets(["one more secret"]), Redactor(secrets)):
        assert masking(text) == " and ".join(["[masked]"] * len(secrets))
        assert all(masking.may_hold_secret({"key": [secret]}) for secret in [*secrets, 12345678])
        assert not masking.may_hold_secret({"key": "nothing to hide"})
