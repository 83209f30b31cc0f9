"""What the fakes of Azure, Bedrock and Vertex share: dummy credentials, and the variables that hold them."""

import json
from dataclasses import replace
from functools import cache

from tests.fakes.providers.rules import require

AZURE_KEY = f"azure{'0' * 27}"
AWS_KEY_ID = "AKIAFAKEFAKEFAKEFAKE"
AWS_SECRET = f"awssecret{'0' * 31}"
BEDROCK_KEY = f"ABSKbedrock{'0' * 32}"
VERTEX_KEY = f"AQ.vertex{'0' * 32}"
ACCESS_TOKEN = f"static.token{'0' * 32}"
"""A bearer token that Azure and Vertex accept without its having been issued."""
AWS_REGION = "us-east-1"
GOOGLE_PROJECT = "fake-project"
GOOGLE_LOCATION = "us-central1"


def build_environment(url, folder):
    """Return the endpoints and credentials of all three clouds. No SDK then looks for a metadata service."""
    account = folder / "service-account.json"
    account.write_text(json.dumps(_build_service_account(url)))
    return {
        "AZURE_OPENAI_ENDPOINT": f"{url}/azure",
        "AZURE_OPENAI_API_KEY": AZURE_KEY,
        "OPENAI_API_VERSION": "2024-10-21",
        # Without a key, azure-identity asks this address for a token and tries nothing else.
        "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
        "IDENTITY_ENDPOINT": f"{url}/tokens/azure",
        "IDENTITY_HEADER": "fake-identity-header",
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": f"{url}/bedrock",
        "AWS_ENDPOINT_URL_BEDROCK_AGENT_RUNTIME": f"{url}/bedrock",
        "ANTHROPIC_BEDROCK_BASE_URL": f"{url}/bedrock",
        "AWS_ACCESS_KEY_ID": AWS_KEY_ID,
        "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
        "AWS_REGION": AWS_REGION,
        "AWS_DEFAULT_REGION": AWS_REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(folder / "aws-config"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "aws-credentials"),
        "GOOGLE_VERTEX_BASE_URL": f"{url}/vertex",
        "ANTHROPIC_VERTEX_BASE_URL": f"{url}/vertex/v1",
        "GOOGLE_APPLICATION_CREDENTIALS": str(account),
        "GOOGLE_CLOUD_PROJECT": GOOGLE_PROJECT,
        "GOOGLE_CLOUD_LOCATION": GOOGLE_LOCATION,
        "ANTHROPIC_VERTEX_PROJECT_ID": GOOGLE_PROJECT,
        "CLOUD_ML_REGION": GOOGLE_LOCATION,
        "CLOUDSDK_CONFIG": str(folder / "gcloud"),
        "NO_GCE_CHECK": "true",
        "METADATA_SERVER_DETECTION": "none",
    }


def read_as(wire, call, translated):
    """Let the fake of a model's maker read `translated`, and show what it read on the cloud's own `call`."""
    wire.read(translated)
    kept = {name: getattr(call, name) for name in ("path", "headers", "body")}
    vars(call).update(vars(translated) | kept)


def to_anthropic_call(call, model, old_version):
    """Return a cloud's request for a Claude model as Anthropic's own API would have received it."""
    version = {old_version: "2023-06-01", "2026-10-21": "2026-10-21"}.get(call.body.get("anthropic_version"))
    require(version, "anthropic_version: Field required")
    require("model" not in call.body, "model: Extra inputs are not permitted")
    body = {key: value for key, value in call.body.items() if not key.startswith("anthropic_")}
    headers = {**call.headers, "anthropic-version": version}
    return replace(call, path="/v1/messages", headers=headers, body=body | {"model": model})


def _build_service_account(url):
    return {
        "type": "service_account",
        "project_id": GOOGLE_PROJECT,
        "private_key_id": "1",
        "private_key": _generate_private_key(),
        "client_email": f"tests@{GOOGLE_PROJECT}.invalid",
        "token_uri": f"{url}/tokens/google",
    }


@cache
def _generate_private_key():
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return pem.decode()
