"""Greets agentgate as the process starts, and hooks each library when the agent imports it."""

from __future__ import annotations

import os
import sys

from . import children, context, hooks, link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# For each module of a library, the listener's functions that hook it.
_HOOKS = {
    "httpx": ["httpx_client.hook"],
    "httpx2": ["httpx_client.hook"],
    "http.client": ["stdlib_client.hook"],
    "urllib3": ["stdlib_client.hook_urllib3"],
    "aiohttp": ["aiohttp_client.hook"],
    "websockets.client": ["websockets_client.hook_protocol"],
    "websockets.sync.client": ["websockets_client.hook_sync"],
    "websockets.asyncio.client": ["websockets_client.hook_asyncio"],
    "socket": ["sockets.hook"],
    "ssl": ["sockets.hook_ssl"],
    "gevent.socket": ["sockets.hook_gevent"],
    "gevent.ssl": ["sockets.hook_gevent"],
    "OpenSSL.SSL": ["sockets.hook_pyopenssl"],
    "uvloop": ["native_clients.hook_uvloop", "children.hook_uvloop"],
    "grpc": ["native_clients.hook_grpc"],
    "pycurl": ["native_clients.hook_pycurl"],
    "curl_cffi.curl": ["native_clients.hook_curl_cffi"],
    "awscrt.http": ["native_clients.hook_awscrt"],
    "awscrt.aio.http": ["native_clients.hook_awscrt"],
    "os": ["children.hook_os"],
    "subprocess": ["children.hook_subprocess"],
    "multiprocessing.util": ["children.hook_multiprocessing"],
    "multiprocessing.connection": ["workers.hook_process_pipes"],
    "threading": ["workers.hook_threads"],
    "concurrent.futures.thread": ["workers.hook_executor"],
    "queue": ["workers.hook_queue"],
    "asyncio.queues": ["workers.hook_asyncio_queue"],
    "anyio.streams.memory": ["workers.hook_anyio_streams"],
    "http.server": ["servers.hook_http_server"],
    "gunicorn.workers.sync": ["servers.hook_gunicorn"],
    "gunicorn.workers.gthread": ["servers.hook_gunicorn"],
    "gunicorn.workers.base_async": ["servers.hook_gunicorn"],
    "uvicorn.config": ["servers.hook_uvicorn"],
    "hypercorn.app_wrappers": ["servers.hook_hypercorn"],
    "aiohttp.web_server": ["servers.hook_aiohttp"],
    "starlette.applications": ["servers.hook_starlette"],
    "django.core.handlers.asgi": ["servers.hook_django_asgi"],
    "django.core.handlers.wsgi": ["servers.hook_django_wsgi"],
    "flask.app": ["servers.hook_flask"],
    "agents.tool": ["frameworks.hook_openai_agents"],
    "langchain_core.tools.base": ["frameworks.hook_langchain"],
    "pydantic_ai.toolsets.function": ["frameworks.hook_pydantic_ai"],
}


class _Watcher(hooks.ImportWatcher):
    @property
    def agentgate_listens(self) -> bool:
        """A 1.0 tool wrapper looks for this attribute before it wraps a tool, which is how it is found."""
        with hooks.Guard("join the tool wrapper"):
            context.adopt_old_wrapper(sys._getframe(1).f_globals)
        return True


def start() -> None:
    children.restore_base_urls()
    sys.meta_path.insert(0, _Watcher(_HOOKS, _hook))
    for name in [name for name in _HOOKS if name in sys.modules]:
        _hook(sys.modules[name])
    os.register_at_fork(after_in_child=_after_fork)
    link.greet()


def _hook(library: Any) -> None:
    if _is_namesake(library):
        return
    for path in _HOOKS.get(library.__name__, ()):
        with hooks.Guard(f"hook {library.__name__}"):
            module, _, function = path.partition(".")
            getattr(__import__(module, globals(), level=1), function)(library)


def _is_namesake(library: Any) -> bool:
    """Whether this is only a folder that has the name of a library, such as a project's `grpc/`."""
    return hasattr(library, "__path__") and getattr(library, "__file__", None) is None


def _after_fork() -> None:
    context.forget_inherited_label()
    link.greet()
