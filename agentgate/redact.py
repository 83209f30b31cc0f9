"""Masks known secret values, their usual encodings, and the shapes of common keys."""

import base64
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus

MASK = "[masked]"

# Shorter values are ordinary words and numbers; masking them would garble every report.
_SHORTEST = 6

_SECRET_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|AUTHORIZATION"
    r"|(?<![A-Z])(?:KEYS|SECRETS|CREDENTIALS|PASS|PAT|AUTH|DSN|BEARER)|_PWD)(?![A-Z])"
    r"(?!.*_(?:FILE|PATH|DIR|SOCK|NAME|TYPE|LIMIT)$)"
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")

_KEY_PREFIXES = (
    r"sk-[\w-]{16,}",  # OpenAI, Anthropic, OpenRouter
    r"[sr]k_(?:live|test)_\w{16,}",  # Stripe
    r"gsk_\w{20,}",  # Groq
    r"AIza[\w-]{30,}",  # Google
    r"gh[pousr]_\w{16,}",
    r"github_pat_\w{20,}",
    r"glpat-[\w-]{16,}",
    r"hf_[A-Za-z0-9]{30,}",
    r"xox[abeprs]-[\w-]{10,}",  # Slack
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",  # a JSON web token
)
# A key may follow an escaped line break in JSON text, where a letter comes right before it.
_SHAPES = re.compile(
    rf"(?:(?<![A-Za-z0-9_-])|(?<=\\[nrt]))(?:{'|'.join(_KEY_PREFIXES)})"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]{0,20}PRIVATE KEY-----|\Z)"
    r"|(?P<bearer>[Bb]earer )(?=[A-Za-z]{0,64}[0-9._-])[\w.~+/=-]{16,}"
    r"|(?P<query>[?&](?i:key|api[_-]?key|(?:access_)?token|sig|signature|secret|password)=)[^&\s\"'`\[\\]{6,}"
    r"|(?P<user>://[^/\s:@]{0,100}:)[^/\s@\[]{1,200}(?=@)",
    re.ASCII,
)
# Plain literals let the regex engine skip quickly over the text that holds no key: nearly all text.
_MAY_HOLD_A_SHAPE = re.compile(r"sk-|k_|AIza|gh._|pat[_-]|hf_|xox|A[KS]IA|eyJ|-----B|earer |=|://")


class Redactor:
    def __init__(self, secrets: Iterable[str] = ()) -> None:
        forms = {form for secret in secrets for form in _forms(secret.strip()) if len(form) >= _SHORTEST}
        # Longest first, so that a secret which holds another one is masked whole.
        self._known = sorted(forms, key=len, reverse=True)

    def plus(self, secrets: Iterable[str]) -> "Redactor":
        wider = Redactor(secrets)
        wider._known = sorted({*self._known, *wider._known}, key=len, reverse=True)
        return wider

    def __call__(self, text: str) -> str:
        for secret in self._known:
            if secret in text:
                text = text.replace(secret, MASK)
        if _MAY_HOLD_A_SHAPE.search(text):
            return _SHAPES.sub(lambda found: (found[found.lastgroup] if found.lastgroup else "") + MASK, text)
        return text


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The values of variables that are named like secrets, and passwords inside URLs."""
    named = [value for name, value in environment.items() if _SECRET_NAME.search(name.upper())]
    return named + [password for value in environment.values() for password in _URL_PASSWORD.findall(value)]


def _forms(secret: str) -> Iterator[str]:
    if len(secret) < _SHORTEST:
        return
    raw = secret.encode(errors="surrogateescape")
    yield from (secret, quote(raw, safe=""), quote_plus(raw))
    yield from (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    yield from (line.strip() for line in secret.splitlines() if len(line.strip()) >= 20)
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        yield encode(raw).decode()
        # Inside longer base64, as in `user:secret`, the secret starts at one of three offsets.
        for skip in range(3):
            body = raw[skip:]
            yield encode(body[: len(body) // 3 * 3]).decode()
