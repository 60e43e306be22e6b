"""The HTTP service: its routes, and a server that logs nothing of a request."""

import asyncio
import json
import logging
from importlib.metadata import version
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from uvicorn.protocols.http.h11_impl import H11Protocol

from icucast import limits
from icucast.ingest.coding import Coder
from icucast.live.rows import FieldError
from icucast.model import Model
from icucast.service import answers, guard, schema
from icucast.service.guard import OPEN_PATH, SCORING_PATH, Guard

MAX_CONNECTIONS = 1000
STOP_SECONDS = 5  # that requests under way are given to finish, once the server is told to stop
_REFUSALS = {
    400: "The body is not JSON in UTF-8.",
    401: "The token is missing or wrong.",
    408: "The body came too slowly.",
    413: f"The body is over {limits.REQUEST_BYTES:,} bytes.",
    421: "There is no token, and the Host header is not loopback.",
    503: "The request waited too long for its turn.",
}


def server(model: Model, token: str | None, coder: Coder) -> uvicorn.Server:
    """A server that is ready to run, with all compiling done."""
    logging.getLogger("uvicorn.access").disabled = True  # a caller could put an id in the address
    config = uvicorn.Config(
        Guard(_application(model, coder, token is not None), token),
        interface="asgi3",
        http=_ImpatientConnection,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=STOP_SECONDS,
        lifespan="off",
        ws="none",
        log_config=None,
        proxy_headers=False,
        server_header=False,
    )
    return uvicorn.Server(config)


class _ImpatientConnection(H11Protocol):
    """Drops a caller who stalls where `Guard` cannot see it: in the headers, after a refusal, or over an answer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_clock()

    def on_response_complete(self) -> None:
        self._clock.cancel()
        self._start_clock()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._clock.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        if self._is_answering() and self.cycle.more_body:  # an upload is not waited for
            self.transport.abort()
        else:
            super().shutdown()

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _start_clock(self) -> None:
        self._clock = self.loop.call_later(guard.STALL_SECONDS, self._time_out)

    def _time_out(self) -> None:
        if self._is_answering() and not self.flow.write_paused:
            self._start_clock()
        else:
            self.transport.abort()


def _application(model: Model, coder: Coder, has_token: bool) -> FastAPI:
    description = answers.description(model)
    answers.warm_up(model, coder)
    app = FastAPI(
        title="icucast",
        summary="Research software, not a medical device.",
        version=version("icucast"),
        docs_url=None,  # both pages would fetch their scripts from the internet
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses={status: {"model": schema.Refusal, "description": why} for status, why in _REFUSALS.items()},
        exception_handlers={RequestValidationError: _invalid, FieldError: _invalid},
    )
    declared = [Depends(HTTPBearer(auto_error=False))] if has_token else []  # for the schema; `Guard` checks it

    @app.post(SCORING_PATH, dependencies=declared)
    def predict(request: schema.Request) -> schema.Answer:
        """Score stays from their events so far."""
        return answers.answer(model, coder, request)

    @app.get("/model", dependencies=declared)
    async def describe() -> schema.Description:
        """What the model predicts, from what, and when."""
        return description

    @app.get(OPEN_PATH)
    async def health() -> schema.Health:
        return {"status": "ok"}

    return app


async def _invalid(_: Any, error: Any) -> Response:
    """FastAPI's own form of a 422, without the copy of the input that it would hold."""
    if isinstance(error, FieldError):
        faults = {("body", *error.place): [error.problem]}
    else:
        faults = {}
        for fault in error.errors()[:20]:
            # Beyond the field come the types that it may have, each with a fault of its own.
            depth = 2 if fault["loc"][1:2] == ("time",) else 4
            faults.setdefault(fault["loc"][:depth], []).append(fault["msg"])
    detail = [{"loc": place, "msg": "; ".join(said), "type": "value_error"} for place, said in faults.items()]
    return Response(json.dumps({"detail": detail}), 422, media_type="application/json")
