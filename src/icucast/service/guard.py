"""What a request passes first: checks of its Host header, token and size, then limits on its time and its turn."""

import asyncio
import hmac
import logging
import re
import time
import traceback
from collections.abc import Iterator
from contextlib import AsyncExitStack
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from icucast import limits

SCORING_PATH = "/predict"
OPEN_PATH = "/health"  # needs no token, so that a supervisor can probe it
STALL_SECONDS = 10.0  # for a request's headers, and between two parts of its body
QUEUE_SECONDS = 20.0  # for a turn
UPLOAD_SECONDS = 60.0  # for a whole body
SMALL_BYTES = 2**18  # a body of about 3,000 events
LARGE_BODIES = 4  # held at once
_TOO_LARGE = f"The body is over {limits.REQUEST_BYTES:,} bytes. Send fewer stays, or use `icucast predict`."


def is_loopback(host: str) -> bool:
    """Whether a host is this machine, by its spelling alone: no name is looked up."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class _Refusal(Exception):
    def __init__(self, status: int, reason: str, headers: dict[str, str] | None = None) -> None:
        self.response = JSONResponse({"detail": reason}, status, headers)


class Guard:
    """Admits requests so that memory is bounded however many come, and small ones never queue behind large ones."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app = app
        self.token = token
        self._large_bodies = asyncio.Semaphore(LARGE_BODIES)
        self._large_scoring = asyncio.Semaphore(1)  # parsed, a body takes many times its size
        self._small_scoring = asyncio.Semaphore(2)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._check_headers(scope)
            async with AsyncExitStack() as turns:
                # No other route reads a body, so the open one cannot be made to hold any.
                body = await self._body(receive, turns) if scope["path"] == SCORING_PATH else b""
                if body:
                    await _wait_for(self._large_scoring if len(body) > SMALL_BYTES else self._small_scoring, turns)
                await self._answer(scope, body, receive, send)
        except _Refusal as refusal:
            await refusal.response(scope, receive, send)
        except asyncio.CancelledError:  # the server is stopping, and would log a traceback for each request
            pass

    async def _body(self, receive: Receive, turns: AsyncExitStack) -> bytes:
        """Read the body. A chunked one states no length, so it is counted as it comes."""
        body = bytearray()
        deadline = time.monotonic() + UPLOAD_SECONDS
        while True:
            try:
                message = await asyncio.wait_for(receive(), min(STALL_SECONDS, deadline - time.monotonic()))
            except TimeoutError:
                raise _Refusal(408, "The body came too slowly. Send it again.", {"Connection": "close"}) from None
            if message["type"] == "http.disconnect":
                raise _Refusal(400, "The body was cut off.")
            was_small = len(body) <= SMALL_BYTES
            body += message.get("body", b"")
            if len(body) > limits.REQUEST_BYTES:
                raise _Refusal(413, _TOO_LARGE)
            if was_small and len(body) > SMALL_BYTES:
                await _wait_for(self._large_bodies, turns)  # meanwhile the rest stays with the sender
            if not message.get("more_body"):
                return bytes(body)

    async def _answer(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        whole: Iterator[Message] = iter([{"type": "http.request", "body": body}])

        async def replay() -> Message:
            return next(whole, None) or await receive()

        try:
            await self.app(scope, replay, send)
        except Exception as error:  # already answered with 500; its text could quote an event
            frames = "".join(traceback.format_tb(error.__traceback__))
            logging.getLogger("icucast").error("A request failed with %s:\n%s", type(error).__name__, frames)

    def _check_headers(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        if self.token is None:
            # A web page can point its own name at 127.0.0.1, but its requests still carry that name.
            if not is_loopback(re.sub(r":\d*$", "", headers.get("host", "")).strip("[]")):
                raise _Refusal(421, "Without a token this service answers only to a loopback Host header.")
        elif scope["path"] != OPEN_PATH:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode())
            if not matches or scheme.lower() != "bearer":
                raise _Refusal(401, "Send the header `Authorization: Bearer TOKEN`.", {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > limits.REQUEST_BYTES:
            raise _Refusal(413, _TOO_LARGE)


async def _wait_for(places: asyncio.Semaphore, turns: AsyncExitStack) -> None:
    """Take one of the places until `turns` ends."""
    try:
        async with asyncio.timeout(QUEUE_SECONDS):
            await turns.enter_async_context(places)
    except TimeoutError:
        raise _Refusal(503, "The service is busy. Send the request again.", {"Retry-After": "5"}) from None
