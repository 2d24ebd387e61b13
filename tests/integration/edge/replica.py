"""A stand-in for an engine, which says who it is and can stall, drain, die or be cut off."""

import asyncio
import contextlib
import ctypes
import json
import socket
import struct
import threading
from dataclasses import dataclass

from aiohttp import web

from inferstack.edge.values import Address, Backend

_SO_ATTACH_FILTER = 26
_RETURN_NOTHING = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


def _on_loop(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop).result(60)


@dataclass
class Seen:
    target: str
    headers: dict
    body: bytes


class Replica:
    """A body with `hold` waits for `release()`: before its headers or, with `stream`, after one line."""

    def __init__(self, name, *, tls=None, credential=None, host="127.0.0.1", port=0):
        self.name, self.credential = name, credential
        self.ready, self.check_seconds = True, 0
        self.seen, self.running, self.hung_up, self.checks = [], 0, 0, 0
        self._listener = socket.create_server((host, port))
        self.port = self._listener.getsockname()[1]
        _on_loop(self._start(tls))

    async def _start(self, tls):
        self._released = asyncio.Event()
        self._handler = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._server = await _loop.create_server(self._handler, sock=self._listener, ssl=tls, backlog=1024)

    @property
    def _transports(self):
        return [connection.transport for connection in self._handler.connections if connection.transport]

    async def _handle(self, request):
        offered = request.headers.get("Authorization", "").split(", ")
        if self.credential and f"Bearer {self.credential}" not in offered:
            return web.Response(status=401)
        if request.method == "GET":
            self.checks += 1
            await asyncio.sleep(self.check_seconds)
            return web.Response(status=200 if self.ready and request.path == "/ready" else 503)
        raw = await request.content.read()
        self.seen.append(Seen(request.raw_path, request.headers, raw))
        self.running += 1
        try:
            return await self._generate(request, json.loads(raw))
        except asyncio.CancelledError:
            self.hung_up += 1
            raise
        finally:
            self.running -= 1

    async def _generate(self, request, body):
        if "reply" in body:
            return await self._recite(request, body)
        released = self._released
        answer = {"replica": self.name, "model": body.get("model"), "usage": {"completion_tokens": 1}}
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        if body.get("stream"):
            await response.prepare(request)
            await response.write(json.dumps(answer).encode() + b"\n")
        if body.get("hold"):
            await released.wait()
        await asyncio.sleep(body.get("seconds", 0))
        if not body.get("stream"):
            return web.json_response(answer)
        await response.write_eof(b'{"done": true}\n')
        return response

    async def _recite(self, request, body):
        """Sends the pieces of `reply` apart, so that the edge reads each by itself."""
        response = web.StreamResponse(status=body.get("status", 200), headers={"Content-Type": body["as"]})
        await response.prepare(request)
        for piece in body["reply"]:
            await response.write(piece.encode())
            await asyncio.sleep(0.002)
        if body.get("hold"):
            await self._released.wait()
        return response

    def release(self):
        released, self._released = self._released, asyncio.Event()
        _loop.call_soon_threadsafe(released.set)

    def kill(self):
        async def close():
            self._server.close()
            await asyncio.sleep(0.05)  # a connection that was just accepted reaches its handler
            for transport in self._transports:
                transport.abort()

        _on_loop(close())

    def cut_off(self):
        """The kernel drops every packet for its sockets, as a broken route would. Linux only."""
        program = struct.pack("HP", 1, ctypes.addressof(_RETURN_NOTHING))

        async def drop():
            self._listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
            for transport in self._transports:
                with contextlib.suppress(OSError, AttributeError):  # closed already
                    transport.get_extra_info("socket").setsockopt(
                        socket.SOL_SOCKET, _SO_ATTACH_FILTER, program
                    )

        _on_loop(drop())


def deployment(name, *replicas, served="chat", engine="vllm", **options):
    addresses = tuple(Address("127.0.0.1", replica.port) for replica in replicas)
    return Backend(name, served, engine, addresses, **options)
