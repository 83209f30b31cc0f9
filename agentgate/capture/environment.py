"""Builds the environment variables through which an agent's processes are observed and replayed."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from urllib.parse import quote, urlsplit

from agentgate import canonical
from agentgate.agents.process import UNSET
from agentgate.agents.settings import ProcessSettings
from agentgate.capture.addresses import GATEWAY, ProviderRoute, find_exported_routes, list_url_variables
from agentgate.capture.recording import RecordedStep
from agentgate.capture.turns import CaptureMode
from agentgate.llm.providers import recognition
from agentgate.llm.providers.cloud import DUMMY_CREDENTIAL
from agentgate.llm.providers.registry import PROVIDERS
from agentgate.net.http import is_loopback

_SCRIPTS = Path(__file__).absolute().with_name("scripts")
_KEY_SUFFIXES = ("API_KEY", "_BEDROCK", "AD_TOKEN")
# The provider whose SDK, and so whose key, an agent most likely used for such a path at a gateway.
_SDKS_BY_PATH = {"/v1/messages": "anthropic", "/models/": "gemini", "/api/": "ollama"}


def apply_variables(environment: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """Return the environment that a process has once it is given these variables."""
    return {name: value for name, value in {**environment, **variables}.items() if value != UNSET}


def choose_routes(
    mode: CaptureMode, environment: Mapping[str, str], *, proxy: bool
) -> dict[str, ProviderRoute]:
    """Return the base-URL variables to point at the proxy, for the processes that have no listener.

    Where calls are forwarded, only an exported variable is redirected. With one that is unset, the agent may
    have a default of its own, and its key must not go to an address that agentgate guessed.
    """
    exported = find_exported_routes(environment)
    if mode is CaptureMode.REPLAY:
        defaults = {
            variable: ProviderRoute(name, provider.base_url)
            for name, provider in PROVIDERS.items()
            for variable in list_url_variables(provider)
        }
        return defaults | exported
    if _uses_socks_or_catch_all_proxy(environment):
        return {}
    if mode is CaptureMode.RECORD:
        return exported
    # An agent's own code often pastes a bare host into an address.
    routes = {name: route for name, route in exported.items() if "://" in environment[name]}
    if proxy:
        return routes
    # These are safe whatever the agent's code sets, since no network proxy or certificate is involved.
    return {name: route for name, route in routes.items() if _is_plain_loopback(route.upstream)}


def build_listener_variables(
    address: str, environment: Mapping[str, str], *, offline: bool
) -> dict[str, str]:
    """Return the variables that load a listener into Python and Node. `address` is `PORT/CHANNEL`."""
    python_path = [str(_SCRIPTS / "python" / "site"), environment.get("PYTHONPATH")]
    # A plain `--require` would crash a Node that has no permission to read the script.
    script = canonical.to_json(str(_SCRIPTS / "node" / "listen.cjs"))
    loader = f'import{{createRequire}}from"node:module";try{{const p={script};createRequire(p)(p)}}catch{{}}'
    preload = f"--import=data:text/javascript,{quote(loader, safe='')}"
    return {
        "AGENTGATE_LISTENER": address,
        "AGENTGATE_OFFLINE": "1" if offline else UNSET,
        # These would be inherited if agentgate itself ran under a listener.
        "AGENTGATE_SPAWN": UNSET,
        "AGENTGATE_TRIAL_LABEL": UNSET,
        "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
        "NODE_OPTIONS": f"{preload} {environment.get('NODE_OPTIONS', '')}".strip(),
    }


def build_proxy_variables(
    proxy_url: str, routes: Mapping[str, ProviderRoute], environment: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that lead to the proxy, and the original values that a listener puts back."""
    variables = {name: f"{proxy_url}/{name}{route.base_path}" for name, route in routes.items()}
    variables["AGENTGATE_RESTORE"] = canonical.to_json({name: environment.get(name) for name in routes})
    variables["AGENTGATE_PROXY"] = proxy_url
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
        bypassed = environment.get("no_proxy") or environment.get("NO_PROXY", "")
        if bypassed != "*":
            bypassed = ",".join(filter(None, (bypassed, "127.0.0.1")))
        variables |= {"no_proxy": bypassed, "NO_PROXY": bypassed}
    return variables


def build_span_variables(proxy_url: str) -> dict[str, str]:
    """Return the variables that send the agent's OpenTelemetry spans to agentgate."""
    return {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{proxy_url}/spans",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
        "OTEL_TRACES_SAMPLER": "always_on",
        "OTEL_BSP_SCHEDULE_DELAY": "20",
        "AGENTGATE_FLUSH_SPANS": "1",
    }


def build_replay_variables(
    settings: ProcessSettings, environment: Mapping[str, str], recorded_steps: Iterable[RecordedStep]
) -> dict[str, str]:
    """Return a dummy for every key, and whatever else the recorded providers' SDKs need in order to start.

    Nothing is made up for other providers, because agents choose a model by the keys that they have.
    """
    used = {_guess_sdk(step) for step in recorded_steps if step.kind == "model"}
    variables = dict.fromkeys(_list_key_variables(settings, environment, used), DUMMY_CREDENTIAL)
    for name in used:
        provider = PROVIDERS.get(name)
        if provider and provider.base_url and not any(map(environment.get, list_url_variables(provider))):
            variables |= dict.fromkeys(list_url_variables(provider), provider.base_url)
    for name, value in recognition.build_replay_variables(used, environment).items():
        if value is not None or name in environment:
            variables[name] = UNSET if value is None else value
    return variables


def _list_key_variables(
    settings: ProcessSettings, environment: Mapping[str, str], used: Collection[str]
) -> set[str]:
    provider_keys = {
        variable
        for name, provider in PROVIDERS.items()
        for variable in provider.key_headers
        if environment.get(variable) or (name in used and not provider.is_cloud)
    }
    # A key that agentgate itself shows to an `http` agent has to stay what it is.
    own_headers = canonical.to_json(settings.list_sent_values())
    other_keys = {
        name
        for name, value in environment.items()
        if name.endswith(_KEY_SUFFIXES) and value not in own_headers
    }
    return provider_keys | other_keys


def _guess_sdk(step: RecordedStep) -> str:
    if step.name != GATEWAY:
        return step.name
    path = str(step.request.get("path"))
    return next((name for start, name in _SDKS_BY_PATH.items() if path.startswith(start)), "openai")


def _is_plain_loopback(url: str) -> bool:
    return url.startswith("http://") and is_loopback(urlsplit(url).hostname or "")


def _uses_socks_or_catch_all_proxy(environment: Mapping[str, str]) -> bool:
    """agentgate's own proxy cannot forward through either of these."""
    proxies = {name.lower(): value for name, value in environment.items() if value}
    schemes = [proxies.get(name, "") for name in ("http_proxy", "https_proxy")]
    return "all_proxy" in proxies or any(scheme.startswith("socks") for scheme in schemes)
