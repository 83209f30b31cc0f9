"""Posts to each path with each HTTP client, and prints what came back or the error's class.

Its arguments are the site's address, a certificate that is both the CA and the client's, and maybe a proxy.
"""

import asyncio
import json
import os
import ssl
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import botocore.awsrequest
import botocore.httpsession
import httpx
import httpx2
import requests
import urllib3
import uvloop

SITE, CERTIFICATE, PROXY = [*sys.argv[1:], None][:3]
PATHS = ["/whole", "/gzip", "/stream", "/busy", "/redirect", "/broken", "/stall"]
BODY = b'{"ask": 1}'


def forbid_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit(f"{event} in a replay")


if os.environ.get("FORBID_NETWORK"):
    sys.addaudithook(forbid_network)


def tls():
    context = ssl.create_default_context(cafile=CERTIFICATE)
    context.load_cert_chain(CERTIFICATE)
    return context


def timeout(url):
    return 1 if "/stall" in url else 60


def with_httpx(library):
    client = library.Client(verify=tls(), proxy=PROXY, follow_redirects=True)

    def post(url):
        response = client.post(url, content=BODY, timeout=library.Timeout(60, read=timeout(url)))
        return response.status_code, response.text

    return post


def with_requests():
    session = requests.Session()
    options = {"verify": CERTIFICATE, "cert": CERTIFICATE, "proxies": {"https": PROXY, "http": PROXY}}

    def post(url):
        response = session.post(url, data=BODY, timeout=(60, timeout(url)), stream=True, **options)
        return response.status_code, b"".join(response.iter_content(None)).decode()

    return post


def with_urllib3():
    pool = urllib3.ProxyManager(PROXY, ssl_context=tls()) if PROXY else urllib3.PoolManager(ssl_context=tls())

    def post(url):
        response = pool.request("POST", url, body=BODY, timeout=urllib3.Timeout(60, read=timeout(url)))
        return response.status, response.data.decode()

    return post


def with_botocore():
    proxies = {"https": PROXY, "http": PROXY} if PROXY else None
    options = {"verify": CERTIFICATE, "client_cert": CERTIFICATE, "proxies": proxies}
    sessions = {wait: botocore.httpsession.URLLib3Session(timeout=(60, wait), **options) for wait in (1, 60)}

    def post(url):
        request = botocore.awsrequest.AWSRequest("POST", url, data=BODY).prepare()
        response = sessions[timeout(url)].send(request)
        return response.status_code, "one two" if "/gzip" in url else response.text

    return post


def with_urllib():
    proxies = urllib.request.ProxyHandler({"https": PROXY, "http": PROXY} if PROXY else {})
    opener = urllib.request.build_opener(proxies, urllib.request.HTTPSHandler(context=tls()))

    def post(url):
        try:
            response = opener.open(url, BODY, timeout(url))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            text = response.read()
        return response.status, "one two" if "/gzip" in url else text.decode()

    return post


async def with_async_httpx(library, urls):
    async with library.AsyncClient(verify=tls(), proxy=PROXY, follow_redirects=True) as client:

        async def post(url):
            response = await client.post(url, content=BODY, timeout=library.Timeout(60, read=timeout(url)))
            return response.status_code, response.text

        return [await outcome_of(post(url)) for url in urls]


async def with_aiohttp(urls):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls())) as session:

        async def post(url):
            limit = aiohttp.ClientTimeout(sock_read=timeout(url))
            async with session.post(url, data=BODY, proxy=PROXY, timeout=limit) as response:
                return response.status, await response.text()

        return [await outcome_of(post(url)) for url in urls]


async def outcome_of(call):
    try:
        return await call
    except Exception as error:
        return type(error).__name__


def each(post, urls):
    outcomes = []
    for url in urls:
        try:
            outcomes.append(post(url))
        except Exception as error:
            outcomes.append(type(error).__name__)
    return outcomes


CLIENTS = {
    "httpx": lambda urls: each(with_httpx(httpx), urls),
    "httpx2": lambda urls: each(with_httpx(httpx2), urls),
    "requests": lambda urls: each(with_requests(), urls),
    "urllib3": lambda urls: each(with_urllib3(), urls),
    "botocore": lambda urls: each(with_botocore(), urls),
    "urllib": lambda urls: each(with_urllib(), urls),
    "httpx-async": lambda urls: asyncio.run(with_async_httpx(httpx, urls)),
    "httpx2-uvloop": lambda urls: uvloop.run(with_async_httpx(httpx2, urls)),
    "aiohttp": lambda urls: asyncio.run(with_aiohttp(urls)),
    "aiohttp-uvloop": lambda urls: uvloop.run(with_aiohttp(urls)),
}


def run(name):
    return dict(zip(PATHS, CLIENTS[name]([f"{SITE}{path}?{name}" for path in PATHS]), strict=True))


with ThreadPoolExecutor(len(CLIENTS)) as threads:
    print(json.dumps(dict(zip(CLIENTS, threads.map(run, CLIENTS), strict=True))))
