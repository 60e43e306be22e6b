"""`serve`: a saved model behind HTTP."""

import os
import re
import socket
import sys
from contextlib import suppress
from importlib.util import find_spec
from os import PathLike

from icucast.errors import InputError
from icucast.model import Model, load

TOKEN = "ICUCAST_TOKEN"


def serve(run: str | PathLike[str] | Model, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Answer requests until interrupted. Port 0 takes a free one.

    A token in ICUCAST_TOKEN is then required of every caller. Without one, only loopback is bound.
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError("The service needs FastAPI and uvicorn. In icucast's checkout: pip install '.[serve]'")
    from icucast.service.guard import is_loopback
    from icucast.service.server import server

    token = os.environ.get(TOKEN, "").strip() or None
    remedy = f'export {TOKEN}=$(python -c "import secrets; print(secrets.token_urlsafe())")'
    if token is None and not is_loopback(host):
        raise InputError(f"--host {host} would let other machines in, so it needs a token: {remedy}")
    if token is not None and not re.fullmatch(r"[!-~]{16,}", token):
        raise InputError(f"{TOKEN} must be 16 or more ASCII characters without spaces: {remedy}")
    if not 0 <= port < 2**16:
        raise InputError(f"--port is {port}. Give 1 to 65535, or 0 for any free one.")
    ready = server(load(run), token)
    with listening(host, port) as listener, suppress(KeyboardInterrupt):
        name = f"[{host}]" if ":" in host else host
        print(f"Serving at http://{name}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
        ready.run([listener])


def listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        raise InputError(f"Cannot listen at {host}:{port}: {error.strerror}. Change --host or --port.") from None
    # asyncio sets this only on sockets that it opened. Without it each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
