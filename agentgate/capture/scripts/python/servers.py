"""Takes the trial's label from each incoming request, for the calls that serving it causes.

Servers are hooked where they hand a request to the application. The common frameworks are hooked as well, for
when they run on some other server.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

from . import context
from .context import TRIAL_HEADER, RequestScope
from .hooks import replace

_ASGI_HEADER = TRIAL_HEADER.encode()
_WSGI_HEADER = "HTTP_" + TRIAL_HEADER.upper().replace("-", "_")


def _asgi_label(scope: Any) -> str | None:
    for name, value in scope.get("headers") or ():
        if name.lower() == _ASGI_HEADER:
            return str(value.decode("latin-1"))
    return None


def _is_new(label: str | None) -> bool:
    """Whether a framework sees a label that no server has taken yet."""
    claim = context.request.get()
    return bool(label) and not (claim and claim.scope.label == label and not claim.scope.ended)


def hook_http_server(server: Any) -> None:
    """Covers wsgiref and the development servers of Flask and Django too."""
    handler = server.BaseHTTPRequestHandler
    parse_request = handler.parse_request

    def end(self: Any) -> None:
        scope = vars(self).pop("_agentgate_scope", None)
        if scope:
            scope.__exit__()

    @replace(handler, "parse_request")
    def _parse_request(self: Any) -> Any:
        end(self)
        is_valid = parse_request(self)
        if is_valid:
            self._agentgate_scope = RequestScope(self.headers.get(TRIAL_HEADER)).__enter__()
        return is_valid

    def end_after(name: str) -> None:
        method = getattr(handler, name)

        @replace(handler, name)
        def _method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            try:
                return method(self, *args, **kwargs)
            finally:
                end(self)

    end_after("handle_one_request")
    end_after("__init__")  # It serves the whole connection, and wsgiref has no `handle_one_request`.


def hook_gunicorn(workers: Any) -> None:
    for kind in list(vars(workers).values()):
        if isinstance(kind, type) and kind.__module__ == workers.__name__ and "handle_request" in vars(kind):
            _hook_gunicorn_worker(kind)


def _hook_gunicorn_worker(kind: Any) -> None:
    handle_request = kind.handle_request

    @replace(kind, "handle_request")
    def _handle_request(worker: Any, /, *args: Any, **kwargs: Any) -> Any:
        headers: Any = next((argument.headers for argument in args if hasattr(argument, "headers")), ())
        with RequestScope(dict(headers).get(TRIAL_HEADER.upper())):
            return handle_request(worker, *args, **kwargs)


def hook_uvicorn(config: Any) -> None:
    load = config.Config.load

    @replace(config.Config, "load")
    def _load(self: Any) -> None:
        load(self)
        self.loaded_app = _LabellingApp(self.loaded_app)


class _LabellingApp:
    """ASGI middleware."""

    def __init__(self, app: Any) -> None:
        self._app = app

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_app"), name)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> Any:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        with RequestScope(_asgi_label(scope)):
            return await self._app(scope, receive, send)


def hook_hypercorn(wrappers: Any) -> None:
    _hook_asgi(wrappers.ASGIWrapper)
    _hook_asgi(wrappers.WSGIWrapper)


def hook_starlette(applications: Any) -> None:
    _hook_asgi(applications.Starlette)


def hook_django_asgi(handlers: Any) -> None:
    _hook_asgi(handlers.ASGIHandler)


def _hook_asgi(kind: Any) -> None:
    call = kind.__call__

    @replace(kind, "__call__")
    async def _call(self: Any, scope: Any, *args: Any, **kwargs: Any) -> Any:
        label = _asgi_label(scope)
        with RequestScope(label) if _is_new(label) else nullcontext():
            return await call(self, scope, *args, **kwargs)


def hook_aiohttp(web_server: Any) -> None:
    init = web_server.Server.__init__

    @replace(web_server.Server, "__init__")
    def _init(self: Any, handler: Any, *args: Any, **kwargs: Any) -> None:
        async def handle(request: Any) -> Any:
            with RequestScope(request.headers.get(TRIAL_HEADER)):
                return await handler(request)

        init(self, handle, *args, **kwargs)


def hook_flask(app: Any) -> None:
    _hook_wsgi(app.Flask)


def hook_django_wsgi(handlers: Any) -> None:
    _hook_wsgi(handlers.WSGIHandler)


def _hook_wsgi(kind: Any) -> None:
    call = kind.__call__

    @replace(kind, "__call__")
    def _call(self: Any, environ: Any, start_response: Any) -> Any:
        label = environ.get(_WSGI_HEADER)
        if not _is_new(label):
            return call(self, environ, start_response)
        with RequestScope(label):
            body = call(self, environ, start_response)
        return _LabelledBody(body, label)


class _LabelledBody:
    """A WSGI response's body. A streamed one does its work while the server iterates over it."""

    def __init__(self, body: Any, label: str) -> None:
        self._body, self._label = body, label

    def __iter__(self) -> Iterator[bytes]:
        chunks = iter(self._body)
        while True:
            # The label is not held across a `yield`, after which the server may never come back.
            with RequestScope(self._label):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk

    def close(self) -> None:
        if hasattr(self._body, "close"):
            self._body.close()
