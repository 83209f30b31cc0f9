"""A secret is masked wherever it is kept, and however the agent spells it."""

import base64
import json
import re
import textwrap
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgate.redact import MASK, Redactor
from agentgate.secret_values import find_secrets
from tests.agents.test_redaction import REPORTS, assert_no_part, everything_written
from tests.project import echo_cases

KEY = "Zq7Xw2+Vp9Lk4/Jh6Gf8Ds1Mn3Bc5+Rt0YuAe9Qw3Er5Ty7Ui2Op4As6Df8Gh="


def test_secrets_from_every_source_reach_no_report_page_or_bundle(project):
    secrets = [f"{letter}8Kq{letter}2Vm{letter}7Xz{letter}" for letter in "abcdefghij"]
    variables = {
        "DATABASE": f"Server=db;User Id=shop;Password={secrets[0]};Encrypt=true",
        "STORAGE": f"AccountName=shop;AccountKey={secrets[1]}==;EndpointSuffix=example.invalid",
        "SERVICE_CREDENTIALS": json.dumps({"type": "service_account", "value": secrets[2]}),
        "API_TOKENS": f"{secrets[3]},{secrets[4]}",
        "SETTINGS": json.dumps({"queue": {"password": secrets[5]}}),
        "POSTGRES": f"host=db password={secrets[6]} user=shop",
    }
    project.write(".env", f"# The shop\nexport SHOP_KEY='{secrets[7]}'\nnot an assignment\n")
    project.write(".env.local", f'TENANT="{secrets[8]}"\n')
    project.write("app/.env", f"MAIL_PASSWORD={secrets[9]} # rotated\n")
    said = " ".join([secrets[0], f"{secrets[1]}==", *secrets[2:], "service_account"])
    project.agent(f"return bytes.fromhex({said.encode().hex()!r}).decode()")
    project.config(echo_cases(1), secrets=["TENANT"])

    result = project.run(*REPORTS, **variables)
    assert project.cli("report", "--html", "report.html").code == 0

    assert result.err == ""
    assert project.stored()["cases"][0]["trials"][0]["reply"]["output"] == f"{MASK} " * 10 + "service_account"
    written = everything_written(project, result)
    assert [secret for secret in secrets if secret in written] == []


def wrap(text, width, line_break="\n"):
    return line_break.join(textwrap.wrap(text, width, break_on_hyphens=False))


def to_base64(text):
    return base64.b64encode(text.encode()).decode()


SPELLINGS = {
    "base64 in lines of 76": wrap(to_base64(KEY), 76),
    "base64 in indented lines": wrap(to_base64(f"a longer text, user:{KEY}"), 64, "\r\n    "),
    "wrapped base64 inside JSON": json.dumps(json.dumps(wrap(to_base64(KEY), 40))),
    "wrapped by a terminal": wrap(KEY, 30),
    "URL-encoded twice": quote(quote(KEY, safe=""), safe=""),
    "URL-encoded in lower case": re.sub("%..", lambda found: found[0].lower(), quote(KEY, safe="")),
    "in lower case": KEY.lower(),
    "plus as a Unicode escape": KEY.replace("+", "\\u002B"),
    "as HTML character references": KEY.replace("+", "&#43;").replace("/", "&#x2F;"),
    "upper-case hex": KEY.encode().hex().upper(),
}


@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_a_known_key_is_masked_in_any_usual_spelling(spelling):
    redacted = Redactor([KEY])(f"Before.\n{spelling}\nAfter.")

    assert redacted.startswith("Before.\n")
    assert redacted.endswith("\nAfter.")
    assert redacted.count(MASK) == 1
    assert len(redacted) < len(f"Before.\n{MASK}\nAfter.") + 36


@given(st.text("abcXYZ019+/= &é", min_size=8, max_size=40).map(str.strip), st.randoms())
def test_each_character_of_a_secret_may_be_escaped_in_its_own_way(body, random):
    secret = f"k3y{body}end"

    def escape(character):
        if character.isascii() and character.isalnum():
            return character
        once = quote(character, safe="")
        return random.choice([character, once, once.lower(), quote(once), f"\\u{ord(character):04X}"])

    assert Redactor([secret])(f"<{''.join(map(escape, secret))}>") == f"<{MASK}>"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("REMOTE", "https://VALUE@git.example.invalid/shop"),
        ("DATABASE", "shop:VALUE@tcp(db:3306)/shop"),
        ("ANTHROPIC_CUSTOM_HEADERS", "x-team: support\nx-api-key: VALUE"),
        ("HEADERS", "Authorization: Bearer VALUE, x-team: support"),
        ("SETTINGS", "{'team': 'support', 'api_key': 'VALUE'}"),
        ("BASIC_AUTH", "support:VALUE"),
        ("DB_PW", "VALUE"),
        ("HASH_SALT", "VALUE"),
    ],
)
def test_a_secret_is_found_in_a_header_a_login_or_an_address(name, value):
    redact = Redactor(find_secrets({name: value.replace("VALUE", "x8Kq2Vm7Xz9LpQ4w")}))
    assert redact("support sent x8Kq2Vm7Xz9LpQ4w") == f"support sent {MASK}"


@pytest.mark.parametrize("password", ["x8Kq2/Vm7Xz+9LpQ4w==", "x8Kq2@Vm7Xz9LpQ4w", "x8K@q2/Vm7Xz9LpQ4w"])
def test_a_password_that_was_not_escaped_in_its_address_is_masked_whole(password):
    address = f"postgres://shop:{password}@db:5432/shop"
    redact = Redactor(find_secrets({"DATABASE": address}))

    assert redact(f"support sent {password}") == f"support sent {MASK}"
    assert "Vm7Xz" not in redact(f"could not connect to {address}")


def test_a_port_and_a_path_are_not_taken_for_a_password():
    assert find_secrets({"PACKAGES": "http://localhost:4873/packages/@shop/agent"}) == []


def test_settings_and_token_counts_are_not_taken_for_secrets():
    settings = {
        "OUTPUT_TOKENS": "1000000",
        "MAX_TOKENS": "unlimited",
        "JAVA_OPTS": "-Dfile.encoding=UTF-8 -Dkey.size=409600",
        "LS_COLORS": "di=01;34:ln=01;36",
        "LIMITS": '{"max_tokens": "unlimited", "region": "eu-west-1"}',
    }

    assert find_secrets(settings) == []


def test_a_key_in_an_id_a_tag_or_a_derived_id_is_masked(project):
    key = "h7qwzq7xw2-vp9lk4jh6"
    project.agent('return "wrong"')
    project.config(
        [
            {"id": f"login-{key}", "input": "a", "expected": "a", "tags": [f"as {key}"]},
            {"input": f"Use {key}", "expected": "b"},
        ]
    )

    result = project.run(*REPORTS, SHOP_KEY=key)

    assert [re.sub("-[0-9a-f]+$", "", name) for name in result.cases] == [f"login-{MASK}", "case"]
    assert_no_part(key, everything_written(project, result))


def test_the_command_line_takes_missing_variables_from_dotenv(project, serve):
    server = serve(lambda request: {"output": request.input})
    project.write(".env", "SHOP_KEY=from-the-file\nTENANT=from-the-file\n")
    headers = {"x-key": "${SHOP_KEY}", "x-tenant": "${TENANT}"}
    project.config(echo_cases(1), agent=server.settings | {"headers": headers})

    assert project.run(TENANT="exported").code == 0
    [request] = server.requests
    assert (request.headers["x-key"], request.headers["x-tenant"]) == ("from-the-file", "exported")


@pytest.mark.parametrize("change", ["edited", "removed", "edited through a link"])
def test_a_change_to_a_tracked_dotenv_is_not_cleared_by_the_base(project, change):
    if change == "edited through a link":
        (project / ".env").symlink_to("development")
    project.agent('return text if os.environ.get("MODE") == "good" or text != "c1" else "wrong"')
    project.config(echo_cases(4))
    project.write(".env", "MODE=good\n")
    project.write(".gitignore", ".agentgate/\n__pycache__/\n")
    base = project.commit()
    project.baseline()
    project.write(".env", "MODE=bad\n")
    if change == "removed":
        (project / ".env").unlink()

    assert project.run("--base", base).json["verdict"] == "fail"


def test_dotenv_does_not_override_the_file_that_the_agent_chooses(project):
    project.write(".env", "DATABASE=production\nTENANT=shop\n")
    project.write(".env.test", "DATABASE=test\n")
    project.agent(
        """
        os.environ.setdefault(*open(".env.test").read().strip().split("="))
        return os.environ["DATABASE"] + " " + os.environ["NAME"]
        """
    )
    agent = {"type": "python", "function": "agent:answer", "env": {"NAME": "${TENANT}"}}
    project.config([{"input": "where?", "expected": "test shop"}], agent=agent)

    assert project.run().code == 0


def test_the_ordinary_words_of_a_dotenv_are_not_masked(project):
    project.write(".env", "DB_PASSWORD=password\nSORT_KEY=customer\nSHOP_PASSWORD=swordfish\n")
    project.write("docker/.env", "DATABASE=postgres://postgres:postgres@db/shop\n")
    project.agent("return 'The customer has the postgres password swordfish'")
    project.config(echo_cases(1))

    assert "The customer has the postgres password [masked]" in project.run("--runs", 1).out


def test_a_dotenv_that_is_not_text_is_a_warning(project):
    project.agent("return text")
    project.config(echo_cases(1))
    project.write(".env", b"\x00GITCRYPT\x00\xff\xfe\x80")

    result = project.run()

    assert result.code == 0
    assert ".env is not read" in result.err


def test_a_secret_is_found_after_a_flag_and_under_a_camel_case_name():
    variables = {
        "CLIENT_ARGS": "--user shop --password s3cret-one --retries 100000",
        "clientSecretValue": "s3cret-two",
    }

    assert find_secrets(variables) == ["s3cret-one", "s3cret-two"]


def test_a_word_that_camel_case_splits_still_names_a_secret():
    assert find_secrets({"SlackWebHook": "s3cret-one", "dbPassWord": "s3cret-two"}) == [
        "s3cret-one",
        "s3cret-two",
    ]
