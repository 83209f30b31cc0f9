"""An unedited server, on each stack. To serve `/?NAME` it calls the site's `/whole?WAY=NAME` in several ways.

Its arguments are the stack, the descriptor of a listening socket and the site's address.
"""

import asyncio
import os
import queue
import socket
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import Future, ThreadPoolExecutor

STACK, DESCRIPTOR, SITE = sys.argv[1], int(sys.argv[2]), sys.argv[3]
pool, jobs, lock, started = ThreadPoolExecutor(2), queue.Queue(), threading.Lock(), {}
together = threading.Barrier(3)


def call(way, name):
    urllib.request.urlopen(f"{SITE}/whole?{way}={name}").read()


def work():
    while True:
        name, done = jobs.get()
        done.set_result(call("worker", name))


def serve(name):
    together.wait(60)
    call("direct", name)
    pool.submit(call, "pool", name).result()
    (thread := threading.Thread(target=call, args=("thread", name))).start()
    thread.join()
    fetch = f"import urllib.request; urllib.request.urlopen('{SITE}/whole?child={name}').read()"
    if STACK == "http.server":
        subprocess.run([sys.executable, "-c", fetch], check=True)
    with lock:
        if "thread" not in started:
            started["thread"] = threading.Thread(target=work, daemon=True)
            started["thread"].start()
    jobs.put((name, done := Future()))
    done.result()
    together.wait(60)  # The request that started the worker lasts until all have used it.


async def work_async(waiting):
    while True:
        name, done = await asyncio.wait_for(waiting.get(), 600)
        done.set_result(await asyncio.to_thread(call, "worker", name))


async def serve_async(name):
    await asyncio.create_task(asyncio.to_thread(serve, name))
    await asyncio.get_running_loop().run_in_executor(None, call, "executor", name)
    await asyncio.to_thread(together.wait, 60)
    if "task" not in started:
        started["queue"] = asyncio.Queue()
        started["task"] = asyncio.create_task(work_async(started["queue"]))
    await started["queue"].put((name, done := asyncio.Future()))
    await done
    await asyncio.to_thread(together.wait, 60)


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        await serve_async(scope["query_string"].decode())
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body"})


def wsgi(environ, start_response):
    start_response("200 OK", [])
    serve(environ["QUERY_STRING"])
    yield b"streamed"


def run_uvicorn(app=asgi):
    import uvicorn

    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([socket.socket(fileno=DESCRIPTOR)])


def run_fastapi():
    import fastapi

    app = fastapi.FastAPI()

    @app.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    @app.get("/")
    def endpoint(request: fastapi.Request):
        serve(request.url.query)

    run_uvicorn(app)


def run_hypercorn():
    import hypercorn.asyncio

    config = hypercorn.Config.from_mapping(bind=[f"fd://{DESCRIPTOR}"], loglevel="error")
    asyncio.run(hypercorn.asyncio.serve(asgi, config))


def run_aiohttp():
    from aiohttp import web

    async def handle(request):
        await serve_async(request.query_string)
        return web.Response()

    (app := web.Application()).router.add_get("/", handle)
    web.run_app(app, sock=socket.socket(fileno=DESCRIPTOR), print=None)


def run_gunicorn():
    import gunicorn.app.base

    class Application(gunicorn.app.base.BaseApplication):
        def load_config(self):
            for name, value in {"bind": f"fd://{DESCRIPTOR}", "threads": 3, "loglevel": "error"}.items():
                self.cfg.set(name, value)
            if "control_socket_disable" in self.cfg.settings:
                self.cfg.set("control_socket_disable", True)

        def load(self):
            return wsgi

    Application().run()


def run_flask():
    import flask
    import werkzeug.serving

    app = flask.Flask(__name__)
    app.get("/")(lambda: serve(flask.request.query_string.decode()) or "")
    werkzeug.serving.make_server("127.0.0.1", 0, app, threaded=True, fd=DESCRIPTOR).serve_forever()


def run_django():
    import django.conf
    import django.core.wsgi
    import django.http
    import django.urls

    def view(request):
        serve(request.META["QUERY_STRING"])
        return django.http.HttpResponse()

    globals()["urlpatterns"] = [django.urls.path("", view)]
    django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY=os.urandom(8).hex())
    run_wsgiref(django.core.wsgi.get_wsgi_application())


def run_wsgiref(app=wsgi):
    import socketserver
    from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

    kind = type(
        "Server", (socketserver.ThreadingMixIn, WSGIServer), {"server_name": "test", "server_port": 0}
    )
    server = kind(("127.0.0.1", 0), WSGIRequestHandler, bind_and_activate=False)
    server.socket = socket.socket(fileno=DESCRIPTOR)
    server.setup_environ()
    server.set_app(app)
    server.serve_forever()


def run_http_server():
    import http.server

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            serve(self.path.partition("?")[2])
            self.send_response(200)
            self.end_headers()

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
    server.socket = socket.socket(fileno=DESCRIPTOR)
    server.serve_forever()


globals()["run_" + STACK.replace(".", "_")]()
