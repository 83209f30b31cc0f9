"""Finds the secrets in environment variables, so that a `Redactor` can be told about them.

A secret is the value of a variable that is named like one, or a part of any variable's value that is labelled
like one: the password of a URL or of a connection string, or a field of a JSON object.
"""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE|WEB_?HOOK|AUTHORIZATION"
    r"|APIKEYS|TOKENS|PASSWORDS|COOKIES|SIGNATURE"
    r"|(?<![A-Z])(?:KEYS|SECRETS|CREDENTIALS|CREDS|PASS|PAT|AUTH|DSN|BEARER|SALT|PSK)|_PWD|_PW|DBPASS)(?![A-Z])"
)
# Variables with these names only describe a secret, or are about a model's tokens.
_SETTING_NAME = re.compile(
    r"(?:^|_)(?:MAX|MIN|NUM|STOP|SPECIAL)_TOKEN|_(?:FILE|PATH|DIR|SOCK|NAME|USER|USERNAME|TYPE|MODE|METHOD"
    r"|PROVIDER|ENABLED|LIMIT|BUDGET|COUNT|LENGTH|SIZE|RATE|THRESHOLD|TTL|TIMEOUT|SECONDS)$"
)
# Inside a secret JSON object, these fields say whose secret it is. Masking them would garble reports.
_DESCRIPTIVE_FIELD = re.compile(
    r"(?i)(?:type|project|project_?id|region|host|port|user|username|name|email|domain|database|ur[il])$"
)
# The password of a URL or of Go's MySQL address, or a token that stands alone before a URL's host.
_URL_PASSWORD = re.compile(r"(?:://[^/\s:@]*:|^\w+:(?=[^/\s@]+@tcp\()|https://(?=[\w-]{16,}@))([^/\s@]+)@")
# A password whose `/` or `@` was not escaped. Digits and then a slash are a port and a path instead.
_UNESCAPED_URL_PASSWORD = re.compile(r"://[^/\s:@\[]*:(?!\d+[/?#,;])((?:(?!://)\S){1,500})@")
# `Name: value`, as in a list of headers, in YAML, or in a dict that Python has printed.
_FIELD = re.compile(r"""(?:^|[\n,;{])[ ']*([\w-]++)'?: +['"]?([^\n,;'"]+)""")
_USER_AND_PASSWORD = re.compile(r"[\w.@-]+:(?!//)(\S{8,})")
# `Name=value`, as in connection strings, query strings and lists of headers. The value may be quoted.
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]++) *= *(?=("[^"]*"|'[^']*'|\{[^}]*\}|[^;\n]{0,1000}))""")
_FLAG = re.compile(r"(?<!\S)--([\w-]++) +([^\s-]\S*)")
_WORD_BOUNDARY = re.compile(r"[.-]|(?<=[a-z])(?=[A-Z])")
_ABBREVIATED_LABELS = ("pwd", "sig")
_BASE64_JSON = re.compile(r"e[wy][\w+/=\s]+")
# The values that local services are given by default, and keys that name a column or an entry.
_DEFAULT_VALUE = re.compile(
    r"(?i)password|secret|postgres(?:ql)?|mysql|mariadb|mongo(?:db)?|rabbitmq|elastic|ollama|docker|example"
    r"|default|change_?me|placeholder|test(?:ing)?|development|localhost|not[-_]?needed|required|optional"
)
_DATA_KEY = re.compile(
    r"(?i)(?:^|_)(?:SORT|PARTITION|PRIMARY|FOREIGN|RANGE|ROUTING|CACHE|INDEX|PROJECT)_KEY$"
)
_PLAIN_WORDS = re.compile(r"[A-Za-z_-]{1,16}")


def find_dotenv_secrets(variables: Mapping[str, str]) -> list[str]:
    """Return the secrets of a `.env` file, without the ordinary words that such files are full of.

    Masking `password` or `customer` would change what a judge is shown and what a recording matches.
    """
    secrets = find_secrets(
        {
            name: value
            for name, value in variables.items()
            if not (_DATA_KEY.search(name) and _PLAIN_WORDS.fullmatch(value))
        }
    )
    return [secret for secret in secrets if not _DEFAULT_VALUE.fullmatch(secret)]


def find_secrets(environment: Mapping[str, str]) -> list[str]:
    """Return every secret in these variables."""
    secrets: list[str] = []
    for name, value in environment.items():
        is_secret = _is_secret(name, value)
        if is_secret:
            secrets.append(value)
        secrets += find_secret_parts(value, is_secret=is_secret)
    return secrets


def find_secret_parts(value: str, *, is_secret: bool) -> Iterator[str]:
    """Yield the secrets inside a value. If the whole `is_secret`, so are its JSON fields of any name."""
    for password in (*_URL_PASSWORD.findall(value), *_UNESCAPED_URL_PASSWORD.findall(value)):
        yield password
        yield unquote(password)
    for label, assigned in _ASSIGNMENT.findall(value):
        if label.lower() in _ABBREVIATED_LABELS or _is_secret(label, assigned):
            yield from _list_readings(assigned)
    for label, field in (*_FIELD.findall(value), *_FLAG.findall(value)):
        if _is_secret(label, field):
            yield field
    if is_secret and (login := _USER_AND_PASSWORD.fullmatch(value)):
        yield login[1]
    if is_secret and _BASE64_JSON.fullmatch(value):
        with suppress(ValueError):
            value = base64.b64decode(value).decode()
    if value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            yield from _find_secret_fields(json.loads(value, strict=False), is_secret=is_secret)


def _is_secret(name: str, value: str) -> bool:
    name = _WORD_BOUNDARY.sub("_", name).upper()
    if name.endswith("TOKENS") and value.isdigit():
        return False
    return bool(_SECRET_NAME.search(name)) and not _SETTING_NAME.search(name)


def _list_readings(assigned: str) -> set[str]:
    """An unquoted value ends at a semicolon in some formats, and at a space, comma or `&` in others."""
    if assigned.startswith(('"', "'", "{")):
        return {assigned[1:-1]}
    readings = {assigned.strip(), re.split(r"\s", assigned)[0], re.split(r"[\s,&]", assigned)[0]}
    return (readings | set(map(unquote, readings))) - {""}


def _find_secret_fields(value: object, *, is_secret: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            inherits = is_secret and not _DESCRIPTIVE_FIELD.search(key)
            yield from _find_secret_fields(item, is_secret=inherits or _is_secret(key, str(item)))
    elif isinstance(value, list):
        for item in value:
            yield from _find_secret_fields(item, is_secret=is_secret)
    elif isinstance(value, str):
        if is_secret:
            yield value
        yield from find_secret_parts(value, is_secret=is_secret)
