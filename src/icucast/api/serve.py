"""`serve`: a saved model behind HTTP."""

import os
import re
import socket
import sys
from contextlib import suppress
from importlib.util import find_spec
from os import PathLike

from icucast.errors import InputError
from icucast.live.events import live_coder
from icucast.model import Model, load
from icucast.settings import between, check

TOKEN = "ICUCAST_TOKEN"


def serve(
    run: str | PathLike[str] | Model,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    unit: object = None,
    rename: object = None,
) -> None:
    """Score stays over HTTP until interrupted.

    If the environment variable ICUCAST_TOKEN holds a token, every caller must send it.

    Parameters
    ----------
    run : path, Run or Model
        The folder that `train` wrote, what it returned, a loaded model, or "builtin".
    host : str
        The address to listen at. Any but loopback needs a token.
    port : int
        The port to listen at. 0 takes a free one.
    unit : dict of str to str, optional
        The unit of each variable that comes without one, as in {"glucose": "mmol/L"}.
    rename : dict of str to str, optional
        The variable that each name in the events stands for, as in {"Puls": "heart_rate"}.
    """
    check("--port", port, between(0, 65535))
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
    model = load(run)
    service = server(model, token, live_coder(model.variables, unit, rename))
    with listening(host, port) as listener, suppress(KeyboardInterrupt):
        name = f"[{host}]" if ":" in host else host
        print(f"Serving at http://{name}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
        if model.caution:
            print(model.caution, file=sys.stderr, flush=True)
        service.run([listener])


def listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise InputError(f"Cannot listen at {host}:{port}: {error.strerror}. Change --host or --port.") from None
    # asyncio sets this only on sockets that it opened. Without it each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
