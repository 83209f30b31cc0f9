"""Checks see secrets, and nothing else does. Key-shaped test values are assembled, never written out."""

import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate.redact import MASK, Redactor
from agentgate.secret_values import find_secrets
from tests.agents.support import first_trials, lenient_cases
from tests.fakes.agent import Raw
from tests.project import Project

BODY = "Zq7Xw2Vp9Lk4Jh6Gf8Ds1Mn3Bc5Rt0YuAe"
PREFIXES = ["sk" + "-", "sk" + "-ant-api03-", "gsk" + "_", "AI" + "za", "ghp" + "_", "xox" + "b-"]
REPORTS = ("--runs", 1, "--out", "run.json", "--markdown", "report.md", "--junit", "report.xml")


def everything_written(project, result):
    reports = "".join(file.read_text() for file in project.folder.glob("r*.*"))
    return result.text + reports + Project(project / ".agentgate").written()


def assert_no_part(secret, text):
    assert not [part for start in range(len(secret) - 5) if (part := secret[start : start + 6]) in text]


def test_a_secret_is_in_no_file_or_log(project, serve):
    secrets = {"TENANT": "h7Qw" + BODY[:9], "MY_API_KEY": 'p"9/' + BODY[9:18], "LISTED": "z+4 " + BODY[18:27]}
    header, named, listed = secrets.values()
    in_query, shaped = "Kk81Pq0zzT", PREFIXES[0] + BODY[::-1]
    encoded = base64.b64encode(f"user:{named}".encode()).decode()
    said = f"{header} {named} {listed} {shaped} {quote(listed)} {json.dumps(named)} {encoded}"
    whole = json.dumps({"output": said}).encode()

    def answer(request):
        return {
            "output": {"output": f"{said} {request.path} {request.headers['x-tenant']}"},
            "nested": {"output": {said: json.dumps([said])}},
            "tool": {"output": "a", "tool_calls": [{"name": said, "args": {said: said}, "result": said}]},
            "error": Raw(500, said.encode()),
            "refused": Raw(401, said.encode()),
            "chunks": Raw(200, iter([whole[:18], whole[18:]])),
        }[request.input]

    server = serve(answer)
    names = ["output", "nested", "tool", "error", "refused", "chunks"]
    cases = [{"id": name, "input": name, "expected": "other"} for name in names]
    agent = {"type": "http", "url": f"{server.url}?key={in_query}", "headers": {"X-Tenant": "${TENANT}"}}
    project.config(cases, agent=agent, secrets=["LISTED"])
    written = everything_written(project, project.cli("run", *REPORTS, **secrets))
    assert MASK in written and server.requests[0].headers["x-tenant"] == header
    for secret in (header, named, listed, shaped, in_query, encoded[8:-4]):
        assert_no_part(secret, written)


def test_checks_see_the_real_text(project):
    project.agent("return os.environ['MY_TOKEN']")
    checks = {"leaks": {"not_contains": BODY[:4]}, "unmasked": {"not_contains": MASK}}
    project.config([{"id": name, "input": name, "checks": [check]} for name, check in checks.items()])
    cases = project.run("--runs", 1, MY_TOKEN=BODY).cases
    assert (cases["leaks"]["passes"], cases["unmasked"]["passes"]) == (0, 1)


def test_truncation_leaves_no_part_of_a_secret(project):
    project.agent("""
        secret, (where, number) = os.environ["MY_TOKEN"], text.split()
        if where == "output":
            return "." * int(number) + secret + " As an AI"
        filler = secret * 400 if where == "repeated" else " " * int(number)
        os.write(2, (secret + filler + "." * (int(number) % 100)).encode())
        os._exit(1)
    """)
    names = ["output 585", "output 3985", "log 32699", "log 32650", "repeated 10", "repeated 77"]
    project.config(lenient_cases(names), concurrency=2)
    secret = "".join(BODY[shift:] + BODY[:shift] for shift in range(0, 25, 5))
    assert_no_part(secret, everything_written(project, project.cli("run", *REPORTS, MY_TOKEN=secret)))


def test_ordinary_text_is_not_garbled(project):
    settings = {
        "MAX_TOKENS": "100000",
        "TOKEN_BUDGET": "200000",
        "AUTH_MODE": "password",
        "GIT_AUTHOR_NAME": "nightly",
        "API_KEY_FILE": "/run/keys",
        "SHORT_KEY": "the",
    }
    text = (
        "the task-management-system-overview, risk_test_of_every_single_thing, bearer responsibilities. "
        f'http://host:80?to=a@b.invalid {{"at":"http://host:80","to":"a@b"}} {" ".join(settings.values())}'
    )
    project.agent("return text")
    project.config([{"id": "a", "input": text, "expected": text}])
    assert project.run(**settings).code == 0
    assert first_trials(project)["a"]["reply"]["output"] == text


@pytest.mark.parametrize("before", ["", "key=", '"', "\\n", "%20", "\x1b[31m", "密钥"])
def test_key_shapes_are_redacted_wherever_they_start(before):
    for prefix in PREFIXES:
        assert Redactor()(f"{before}{prefix}{BODY} end") == f"{before}{MASK} end"


def test_the_parts_of_a_variable_are_secrets_too():
    variables = {
        "AUTH_HEADER": "Bearer letmein",
        "API_KEYS": f"{BODY},{BODY[::-1]}",
        "DATABASE_URL": "postgres://app:open%40sesame@db.invalid/app",
    }
    assert Redactor(find_secrets(variables))(f"letmein {BODY} open@sesame") == f"{MASK} {MASK} {MASK}"


def test_secrets_that_overlap_are_redacted_as_one():
    assert Redactor([BODY[:20], BODY[12:]])(BODY) == MASK
    assert Redactor([BODY[4:12]])(PREFIXES[0] + BODY) == MASK


@pytest.mark.parametrize(
    "unit",
    ["ey" + "J", "-ey" + "J", "0mey" + "J", "://", "://a:", "Bearer ", "?key=", "-----BEGIN ", "aaaaab"],
)
def test_hostile_text_is_read_in_linear_time(unit):
    """A quadratic search of this much text would run for many minutes."""
    assert Redactor(["aaaaaa", "baaaaa"])(unit * (500_000 // len(unit)))


SECRETS = st.text("ABCXYZ0123456789/+=\"\\&'é", min_size=8, max_size=40)
ENCODINGS = [
    str,
    quote,
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    lambda text: repr(text)[1:-1],
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: text.encode().hex(),
]


@given(SECRETS, st.sampled_from(ENCODINGS), st.text(), st.text())
def test_a_known_secret_never_survives(secret, encode, before, after):
    mask = Redactor([secret])
    assert encode(secret) not in mask(before + encode(secret) + after)
    assert mask(f"<{encode(secret)}>") == f"<{MASK}>"


@given(SECRETS, st.text("abcdefghijklmnopqrstuvwxyz ,.\n"))
def test_plain_words_are_left_alone(secret, text):
    assert Redactor([secret])(text) == text
