"""Talks on a WebSocket with each client, closes it, and has the server drop a second one."""

import asyncio
import json
import ssl
import sys

import aiohttp
import uvloop
import websockets.asyncio.client
import websockets.sync.client

URL, CERTIFICATE = sys.argv[1:]
LONG = "é" * 40_000
TLS = ssl.create_default_context(cafile=CERTIFICATE)
OPTIONS = {"ssl": TLS, "additional_headers": {"X-Key": "dummy"}}


def with_sync():
    with websockets.sync.client.connect(f"{URL}?sync", **OPTIONS) as client:
        client.send(["hel", "lo"])
        heard = [client.recv(), client.recv()]
        client.ping().wait()
        client.send(LONG)
        heard += [client.recv() == LONG, client.recv()]
    with websockets.sync.client.connect(f"{URL}?dropped", **OPTIONS) as client:
        client.send("drop")
        try:
            client.recv()
        except websockets.ConnectionClosedError:
            heard.append("dropped")
    return heard


async def with_asyncio():
    async with websockets.asyncio.client.connect(f"{URL}?asyncio", **OPTIONS) as client:
        await client.send("hello")
        heard = [await client.recv(), await client.recv()]
        await client.send(LONG)
        heard += [await client.recv() == LONG, await client.recv()]
    client = await websockets.asyncio.client.connect(f"{URL}?dropped", **OPTIONS)
    await client.send("drop")
    try:
        await client.recv()
    except websockets.ConnectionClosedError:
        heard.append("dropped")
    return heard


async def with_aiohttp():
    async with aiohttp.ClientSession(headers={"X-Key": "dummy"}) as session:
        async with session.ws_connect(f"{URL}?aiohttp", ssl=TLS, compress=15) as client:
            await client.send_str("hello")
            heard = [await client.receive_str(), await client.receive_str()]
            await client.send_str(LONG)
            heard += [await client.receive_str() == LONG, await client.receive_str()]
        async with session.ws_connect(f"{URL}?dropped", ssl=TLS) as client:
            await client.send_str("drop")
            if (await client.receive()).type in (aiohttp.WSMsgType.CLOSED, aiohttp.WSMsgType.ERROR):
                heard.append("dropped")
    return heard


clients = (with_asyncio, with_aiohttp)
print(json.dumps([with_sync(), *(run(client()) for run in (asyncio.run, uvloop.run) for client in clients)]))
