"""The checks that a request passes first: the Host header, the token and the body's size, in that order."""

import hmac
import logging
import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from icucast import limits

OPEN_PATH = "/health"  # needs no token, so that a supervisor can probe it
_TOO_LARGE = f"The body is over {limits.REQUEST_BYTES:,} bytes. Send fewer stays, or use `icucast predict`."


def is_loopback(host: str) -> bool:
    """Whether a host is this machine, by its spelling alone: no name is looked up."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope)
        body = bytearray()
        more = refusal is None
        while more:  # a chunked body states no length, so it is counted as it comes
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > limits.REQUEST_BYTES:
                refusal = _refused(413, _TOO_LARGE)
                break
        if refusal is not None:
            return await refusal(scope, receive, send)
        whole: Iterator[Message] = iter([{"type": "http.request", "body": bytes(body)}])

        async def replay() -> Message:
            return next(whole, None) or await receive()

        try:
            await self.app(scope, replay, send)
        except Exception as error:  # already answered with 500; its text could quote an event
            frames = "".join(traceback.format_tb(error.__traceback__))
            logging.getLogger("icucast").error("A request failed with %s:\n%s", type(error).__name__, frames)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self.token is None:
            # A web page can point its own name at 127.0.0.1, but its requests still carry that name.
            if not is_loopback(re.sub(r":\d*$", "", headers.get("host", "")).strip("[]")):
                return _refused(421, "Without a token this service answers only to a loopback Host header.")
        elif scope["path"] != OPEN_PATH:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode())
            if not matches or scheme.lower() != "bearer":
                refusal = _refused(401, "Send the header `Authorization: Bearer TOKEN`.")
                refusal.headers["WWW-Authenticate"] = "Bearer"
                return refusal
        if int(headers.get("content-length", 0)) > limits.REQUEST_BYTES:
            return _refused(413, _TOO_LARGE)
        return None


def _refused(status: int, reason: str) -> JSONResponse:
    return JSONResponse({"detail": reason}, status)
