"""The user's secret, kept outside every run, and the sealing of bytes with it.

Hashing each mark with a key would leave in sight how many marks each stay has, their worth and the stay's last hour,
which can single out a known record too. So the whole is encrypted, in the SIV construction (Rogaway and Shrimpton,
2006): an HMAC-SHA-256 of the content authenticates it, and is the nonce of a SHAKE-256 key stream.
"""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from hashlib import shake_256
from pathlib import Path

import numpy as np

from icucast.errors import InputError

VARIABLE = "ICUCAST_SECRET"
MIN_LENGTH = 32  # characters. Whoever holds a run can test guesses at leisure.


def secret_file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path("~/.config").expanduser()) / "icucast" / "secret"


def known_secrets() -> list[bytes]:
    """The secret in the environment, then those in the file, one to a line. The first seals, and any may open."""
    places = {VARIABLE: os.environ.get(VARIABLE, "").encode()}
    if os.access(secret_file(), os.R_OK):
        places[str(secret_file())] = secret_file().read_bytes()
    for place, text in places.items():
        if any(len(secret) < MIN_LENGTH for secret in text.split()):
            raise InputError(
                f"A secret in {place} is too short to be safe. Give {MIN_LENGTH} or more random characters without "
                'spaces, as from: python -c "import secrets; print(secrets.token_hex())"'
            )
    return [secret for text in places.values() for secret in text.split()]


def own_secret() -> bytes | None:
    """The secret to seal with, which is made at first use. None where there is none and none can be kept."""
    if not known_secrets():
        with suppress(OSError):
            secret_file().parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=secret_file().parent, buffering=0) as draft:  # for its owner only
                draft.write(f"{secrets.token_hex()}\n".encode())
                os.fsync(draft.fileno())
                os.link(draft.name, secret_file())  # of two first runs at once, one wins and both use its secret
    return next(iter(known_secrets()), None)


def sealed(content: bytes, secret: bytes, context: bytes) -> dict[str, np.ndarray]:
    """Encrypt `content`. It opens only with the same secret, and in the same `context`."""
    tag = _tag(content, secret, context)
    parts = {"secret_id": _derived(secret, b"id"), "tag": tag, "sealed": _masked(content, secret, tag)}
    return {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}


def unsealed(parts: dict[str, np.ndarray], context: bytes) -> bytes | None:
    """What was sealed, or None without its secret. Raises ValueError if it was changed, or is from another context."""
    tag = parts["tag"].tobytes()
    for secret in known_secrets():
        if _derived(secret, b"id") == parts["secret_id"].tobytes():
            content = _masked(parts["sealed"].tobytes(), secret, tag)
            if not hmac.compare_digest(tag, _tag(content, secret, context)):
                raise ValueError("it was changed, or belongs to another run")
            return content
    return None


def _derived(secret: bytes, purpose: bytes) -> bytes:
    return hmac.digest(secret, purpose, "sha256")


def _tag(content: bytes, secret: bytes, context: bytes) -> bytes:
    return hmac.digest(_derived(secret, b"tag/" + context), content, "sha256")


def _masked(content: bytes, secret: bytes, nonce: bytes) -> bytes:
    stream = shake_256(_derived(secret, b"stream") + nonce).digest(len(content))
    return (np.frombuffer(content, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()
