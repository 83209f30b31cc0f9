"""The `bedrock` provider: Amazon Bedrock's Converse API, with an API key or a request signed by botocore."""

import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from agentgate.errors import MissingSecret
from agentgate.llm.credentials import CloudCredentials, SignInError
from agentgate.llm.providers.cloud import DUMMY_CREDENTIAL, CloudProvider, read_first_variable
from agentgate.llm.wires.bedrock_agent import InvokeAgentReader
from agentgate.llm.wires.bedrock_invoke import InvokeModelReader
from agentgate.llm.wires.converse import ConverseFormat

if TYPE_CHECKING:
    from botocore.credentials import Credentials, ReadOnlyCredentials

_REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION")
_REGION_IN_HOST = re.compile(r"\.([a-z]{2,4}(?:-[a-z]+)+-\d+)\.")
# botocore renews credentials 10 to 15 minutes before they expire, but only when it is asked for them.
_CREDENTIALS_GOOD_FOR_SECONDS = 300
_MODEL_PATH = re.compile(r"/model/(.+)/(converse(?:-stream)?|invoke(?:-with-\w+-stream)?|count-tokens)$")
_AGENT_PATH = re.compile(r"(/agents/[^/]+/agentAliases/[^/]+)/sessions/[^/]+/text$")
_INLINE_AGENT_PATH = re.compile(r"/agents/[^/]+$")
_ARN_PREFIX = re.compile(r"^arn:[\w-]+:[\w-]+:[\w-]*:\w*:(?:foundation-model/|inference-profile/)?")


class AwsCredentials(CloudCredentials):
    """Keys from botocore's chain of sources, with which each request is signed (Signature Version 4)."""

    def __init__(self, region: str, environment: Mapping[str, str]) -> None:
        super().__init__()
        self._region = region
        self._environment = environment
        self._source: Credentials | None = None
        self._keys: ReadOnlyCredentials | None = None

    def fetch(self) -> float:
        from botocore import exceptions

        try:
            self._source = self._source or self._find_source()
            keys = self._source.get_frozen_credentials()
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise SignInError(error, is_temporary=True) from None
        except (exceptions.BotoCoreError, exceptions.ClientError, RuntimeError, ValueError, OSError) as error:
            # Credentials that worked earlier in this run are likely to work again.
            raise SignInError(error, is_temporary=self._keys is not None) from None
        self.secrets.update(filter(None, (keys.access_key, keys.secret_key, keys.token)))
        self._keys = keys
        return time.time() + _CREDENTIALS_GOOD_FOR_SECONDS

    def authorize(self, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        assert self._keys is not None
        # A proxy may rewrite the other headers, which would void the signature.
        signed = {name: headers[name] for name in headers if name.startswith(("x-amz", "content-type"))}
        request = AWSRequest("POST", url, signed, body)
        SigV4Auth(self._keys, "bedrock", self._region).add_auth(request)
        return {name.lower(): value for name, value in request.headers.items()}

    def _find_source(self) -> "Credentials":
        from botocore.credentials import Credentials
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        key_id = read_first_variable(self._environment, "AWS_ACCESS_KEY_ID")
        secret = read_first_variable(self._environment, "AWS_SECRET_ACCESS_KEY")
        if key_id and secret:
            token = read_first_variable(self._environment, "AWS_SESSION_TOKEN")
            return Credentials(key_id, secret, token or None)
        session = Session(profile=read_first_variable(self._environment, "AWS_PROFILE") or None)
        source: Credentials | None = session.get_credentials()
        if source is None:
            raise NoCredentialsError
        return source


class BedrockProvider(CloudProvider):
    """Amazon Bedrock. A model's name is its id, an inference profile's id, or an ARN."""

    name = "bedrock"
    wire = ConverseFormat()
    other_wires = (InvokeModelReader(), InvokeAgentReader())
    embedding_batch_size = 1

    url_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
    key_headers: Mapping[str, str] = {"AWS_BEARER_TOKEN_BEDROCK": "authorization"}
    usual_key_variable = "AWS_BEARER_TOKEN_BEDROCK"
    sign_in_hint = "Set AWS_BEARER_TOKEN_BEDROCK, or give AWS credentials that allow bedrock:InvokeModel."

    price_table_name = "aws"

    telemetry_names = ("aws.bedrock", "aws_bedrock", "aws")
    host_pattern = re.compile(
        r"(?:[\w-]+\.)?bedrock-(?:runtime|agent-runtime|mantle)(?:-fips)?\.[\w.-]+"
        r"\.(?:amazonaws\.com(?:\.cn)?|api\.aws)"
    )
    path_pattern = re.compile(f"{_MODEL_PATH.pattern}|{_AGENT_PATH.pattern}|^/runtimes/arn.+/invocations$")
    endpoint_variables = (
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        "AWS_ENDPOINT_URL_BEDROCK_AGENT_RUNTIME",
        "AWS_BEDROCK_RUNTIME_ENDPOINT",
        "AWS_BEDROCK_BASE_URL",
        "ANTHROPIC_BEDROCK_BASE_URL",
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    )
    model_in_path = re.compile(r"^/(?:model|agents)/([^/]+)/")

    def find_base_url(self, environment: Mapping[str, str]) -> str:
        if every_service := read_first_variable(environment, "AWS_ENDPOINT_URL"):
            return every_service
        return f"https://bedrock-runtime.{_find_region('', environment)}.amazonaws.com"

    def open_credentials(self, url: str, environment: Mapping[str, str]) -> CloudCredentials:
        self.require_library("botocore", "botocore")
        return AwsCredentials(_find_region(url, environment), environment)

    def format_missing_model_hint(self, model: str) -> str:
        return (
            "Check the model's id and the region. Most new models need a profile's prefix, such as `global.`."
        )

    def get_price_name(self, model: str) -> str:
        return _ARN_PREFIX.sub("", model)

    def normalize_path(self, path: str) -> str:
        if found := _MODEL_PATH.search(path):
            model = _ARN_PREFIX.sub("", unquote(found[1]))
            return f"/model/{quote(model, safe=':')}/{found[2]}"
        # An agent's session is named by its caller, usually at random.
        if found := _AGENT_PATH.search(path):
            return f"{found[1]}/text"
        if _INLINE_AGENT_PATH.search(path):
            return "/agents/inline/text"
        return path

    def build_replay_variables(self, environment: Mapping[str, str]) -> dict[str, str | None]:
        region = read_first_variable(environment, *_REGION_VARIABLES) or "us-east-1"
        variables: dict[str, str | None] = {
            "AWS_ACCESS_KEY_ID": "AGENTGATEREPLAYDUMMY",
            "AWS_SECRET_ACCESS_KEY": DUMMY_CREDENTIAL,
            "AWS_SESSION_TOKEN": None,
            "AWS_PROFILE": None,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        variables |= {name: region for name in _REGION_VARIABLES if not environment.get(name)}
        if environment.get("AWS_BEARER_TOKEN_BEDROCK"):
            variables["AWS_BEARER_TOKEN_BEDROCK"] = DUMMY_CREDENTIAL
        return variables


def _find_region(url: str, environment: Mapping[str, str]) -> str:
    """Return the region that the address names, or else the variables, or else the AWS profile."""
    if found := _REGION_IN_HOST.search(urlsplit(url).netloc):
        return found[1]
    region = read_first_variable(environment, *_REGION_VARIABLES) or _read_profile_region(environment)
    if not re.fullmatch(r"[a-z0-9-]+", region):
        raise MissingSecret(
            "bedrock needs a region, and AWS_REGION does not name one",
            variable="AWS_REGION",
            hint="Set it, like this:\n  export AWS_REGION=us-east-1",
        )
    return region


def _read_profile_region(environment: Mapping[str, str]) -> str:
    try:
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ImportError:
        return ""
    session = Session(profile=read_first_variable(environment, "AWS_PROFILE") or None)
    try:
        return str(session.get_config_variable("region") or "")
    except BotoCoreError:
        return ""
