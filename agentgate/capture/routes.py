"""Chooses the environment variables that point an agent at the proxy, and remembers the real addresses."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from agentgate import canonical
from agentgate.agents.settings import ProcessSettings
from agentgate.capture.address_overrides import fallbacks_below
from agentgate.errors import Place, UsageError
from agentgate.llm.providers.base import Provider
from agentgate.llm.providers.registry import COMPLETION_PATHS, PROVIDERS
from agentgate.net.http import is_loopback
from agentgate.record import record
from agentgate.records.spec import dump_spec

DUMMY_KEY = "agentgate-replay-dummy-key"
PROXY_VARIABLE = "AGENTGATE_PROXY"
TRIAL_HEADER = "x-agentgate-trial"

_HAS_ITS_OWN_LOOPBACK = re.compile(r"\b(?:docker|podman|nerdctl|kubectl|ssh)\b")
_MAY_NOT_READ_OUR_FILES = re.compile(
    rf"{_HAS_ITS_OWN_LOOPBACK.pattern}|\b(?:bwrap|firejail|deno)\b|--(?:experimental-)?permission"
)
_EXPORT_IT = "Export it, or put it under `agent.env`, so that the proxy knows where to forward."
_SCRIPTS = Path(__file__).absolute().with_name("scripts")
_MODEL_PATH = (
    rf"[^?]*(?:{'|'.join(COMPLETION_PATHS)}|/embeddings"
    # Bedrock's and Vertex's own, which are not read, but must not pass unnoticed.
    r"|/model/[^?]+/(?:converse(?:-stream)?|invoke(?:-with-response-stream)?)|:(?:streamR|r)awPredict)"
    r"(?:\?|$)"
)
# OpenAI's Agents SDK uploads its traces there, from a thread, whichever trial is running by then.
_NO_MODEL_PATH = r"[^?]*/traces/ingest$"


@record
class ProviderRoute:
    provider: str
    upstream: str
    slash: bool = False
    """The variable ended in one."""

    @property
    def ending(self) -> str:
        """Agents inspect their base URL and join paths to it, so ours ends as theirs did."""
        return urlsplit(self.upstream).path + ("/" if self.slash else "")

    def address(self, path: str) -> str:
        return self.upstream.removesuffix(urlsplit(self.upstream).path) + path

    def relative(self, path: str) -> str:
        """As it is recorded: without the base URL's path, which varies by machine and may be secret."""
        base, asked = urlsplit(self.upstream).path.split("/")[1:], path.split("/")[1:]
        while base and asked and unquote(base[0]) == unquote(asked[0]):
            del base[0], asked[0]
        if self.slash and asked[:1] == [""]:
            del asked[0]
        return "/".join(["", *[".."] * len(base), *asked])


def routes_for(environment: Mapping[str, str], *, forwards: bool) -> dict[str, ProviderRoute]:
    """Every provider, by variable: a call that passed the proxy by could not be replayed."""
    routes = {}
    for name, provider in PROVIDERS.items():
        variables = list(filter(None, (provider.url_variable, *provider.other_url_variables)))
        given = [variable for variable in variables if environment.get(variable)]
        for variable in variables:
            source = variable if variable in given else next(iter(given), "")
            value = environment.get(source) or provider.base_url
            try:
                upstream = provider.normalize_base_url(value)
            except ValueError:
                if forwards:
                    raise UsageError(f"{source} must be a plain http:// or https:// address") from None
                upstream = ""
            routes[variable] = ProviderRoute(name, upstream, value.endswith("/"))
    return routes


def routes_to_record(
    environment: Mapping[str, str], dotenvs: Mapping[Path, str], folder: Path
) -> dict[str, ProviderRoute]:
    """As `routes_for`, but a key is never sent to another address than the agent would have chosen."""
    routes = routes_for(environment, forwards=True)
    unset = {variable: route.upstream for variable, route in routes.items() if not environment.get(variable)}
    if found := next(fallbacks_below(folder, unset), None):
        raise UsageError(
            f"this code seems to have its own default for {found[1]}, which agentgate has to redirect",
            place=found[0],
            hint=_EXPORT_IT,
        )
    for file, dotenv in dotenvs.items():
        for variable in unset:
            if _sets(dotenv, variable):
                raise UsageError(
                    f"a .env file sets {variable}, which agentgate has to redirect",
                    place=Place(str(file)),
                    hint=_EXPORT_IT,
                )
    return routes


def safe_routes(
    settings: ProcessSettings, environment: Mapping[str, str], dotenvs: Mapping[Path, str]
) -> dict[str, ProviderRoute]:
    """Only the providers that the agent evidently uses, in a way that the proxy can copy."""
    if _HAS_ITS_OWN_LOOPBACK.search(canonical.to_json(dump_spec(settings))) or _has_odd_proxy(environment):
        return {}
    routes, dotenv = {}, "\n".join(dotenvs.values())
    for name, provider in PROVIDERS.items():
        variables = list(filter(None, (provider.url_variable, *provider.other_url_variables)))
        given = {variable: value for variable in variables if (value := environment.get(variable))}
        if not given and _goes_to_its_maker(provider, variables, environment, dotenv):
            given = {provider.url_variable: provider.base_url}
        for variable, value in given.items():
            with suppress(ValueError):
                # A bare host is often pasted into an address by the agent's own code.
                if "://" in value:
                    routes[variable] = ProviderRoute(
                        name, provider.normalize_base_url(value), value.endswith("/")
                    )
    return routes


def local_routes(routes: Mapping[str, ProviderRoute]) -> dict[str, ProviderRoute]:
    """Those that are safe whatever the agent's code sets: no default, proxy or certificate is in play."""
    return {
        variable: route
        for variable, route in routes.items()
        if route.upstream.startswith("http://") and is_loopback(urlsplit(route.upstream).hostname or "")
    }


def known_addresses(environment: Mapping[str, str]) -> tuple[ProviderRoute, ...]:
    """Where each provider is, as exported and by default."""
    every = (*routes_for(environment, forwards=False).values(), *routes_for({}, forwards=False).values())
    return tuple(dict.fromkeys(route for route in every if route.upstream))


def listening(
    settings: ProcessSettings, lane: str, addresses: Sequence[ProviderRoute], environment: Mapping[str, str]
) -> dict[str, str]:
    """The variables that make Python and Node tell of their calls to these addresses, and to any model."""
    if _MAY_NOT_READ_OUR_FILES.search(
        canonical.to_json(dump_spec(settings)) + environment.get("NODE_OPTIONS", "")
    ):
        return {}
    known = "|".join(re.escape(route.upstream) for route in addresses)
    left_out = f"{re.escape(lane)}/|{_NO_MODEL_PATH}"
    preload = f"--require {canonical.to_json(str(_SCRIPTS / 'listen.cjs'))}"
    return {
        # Both languages read this pattern.
        "AGENTGATE_WATCHED": rf"^(?!{left_out})(?:(?:{known})(?:[/?]|$)|{_MODEL_PATH})",
        "PYTHONPATH": os.pathsep.join(filter(None, (str(_SCRIPTS / "site"), environment.get("PYTHONPATH")))),
        "NODE_OPTIONS": f"{environment.get('NODE_OPTIONS', '')} {preload}".strip(),
    }


def pointed_at(
    lane: str, routes: Mapping[str, ProviderRoute], environment: Mapping[str, str], *, spans: bool
) -> dict[str, str]:
    """The variables that send an agent's calls to this address."""
    variables = {variable: f"{lane}/{variable}{route.ending}" for variable, route in routes.items()}
    variables[PROXY_VARIABLE] = lane
    if any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
        spared = environment.get("no_proxy") or environment.get("NO_PROXY", "")
        spared = spared if spared == "*" else ",".join(filter(None, (spared, "127.0.0.1")))
        variables |= {"no_proxy": spared, "NO_PROXY": spared}
    if spans:
        variables |= {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{lane}/spans",
            "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf",
            "OTEL_TRACES_SAMPLER": "always_on",
            "OTEL_BSP_SCHEDULE_DELAY": "20",
            "AGENTGATE_FLUSH_SPANS": "1",
        }
    return variables


def dummy_keys(
    settings: ProcessSettings,
    environment: Mapping[str, str],
    dotenvs: Mapping[Path, str],
    used: Collection[str],
) -> dict[str, str]:
    """In place of every key, except one that agentgate itself shows to an `http` agent.

    A missing key is made up only for a provider in `used`: agents choose a model by the keys they have.
    """
    dotenv = "\n".join(dotenvs.values())
    shown = canonical.to_json(getattr(settings, "headers", ""))
    known = {
        variable
        for name, provider in PROVIDERS.items()
        for variable in provider.key_headers
        # Left unset, it would be filled with the real key from the file.
        if name in used or environment.get(variable) or _sets(dotenv, rf"{variable}\b")
    }
    others = {
        name
        for name, value in environment.items()
        if name.endswith(("API_KEY", "_BEDROCK", "AD_TOKEN")) and value and value not in shown
    }
    return dict.fromkeys(known | others, DUMMY_KEY)


def _goes_to_its_maker(
    provider: Provider, variables: list[str], environment: Mapping[str, str], dotenv: str
) -> bool:
    clouds = provider.cloud_variable_prefixes
    return (
        bool(provider.url_variable and provider.required_key_variable)
        and any(map(environment.get, provider.key_headers))
        and not any(variable.startswith(clouds) for variable in environment)
        # Such files do not override the environment, so our variable would silence the user's.
        and not any(_sets(dotenv, variable) for variable in (*variables, *clouds))
    )


def _has_odd_proxy(environment: Mapping[str, str]) -> bool:
    proxies = {name.lower(): value for name, value in environment.items() if value}
    return "all_proxy" in proxies or any(
        proxies.get(name, "").startswith("socks") for name in ("http_proxy", "https_proxy")
    )


def _sets(dotenv: str, variable: str) -> bool:
    return bool(re.search(rf"(?m)^[ \t]*(?:export\s+)?{variable}\w*\s*=[ \t]*\S", dotenv))
