"""`fetch`: download a public data set."""

import gzip
import zlib
from os import PathLike
from pathlib import Path

import pooch

from icucast.errors import InputError
from icucast.outputs import new_file
from icucast.progress import progress

PHYSIONET_2012 = "https://physionet.org/files/challenge-2012/1.0.0/"
_SETS = ("a", "b")
_TIMEOUT = 60  # seconds without an answer


def fetch(name: str, to: str | PathLike | None = None, *, url: str = PHYSIONET_2012) -> Path:
    """Download sets A and B of PhysioNet 2012 with their outcomes, and give their folder.

    Files that are already there are kept, so a second call completes an interrupted one.
    """
    if name != "physionet2012":
        raise InputError(f"There is no data set {name} to fetch. The only one is physionet2012.")
    folder = Path(name if to is None else to)
    files = [file for part in _SETS for file in (f"set-{part}.tar.gz", f"Outcomes-{part}.txt")]
    with progress(f"Fetching {name}", len(files)) as advance:
        for file in files:
            if not (folder / file).exists():
                _download(f"{url.rstrip('/')}/{file}", folder / file)
            advance()
    return folder


def _download(url: str, path: Path) -> None:
    with new_file(path) as draft:
        download = pooch.HTTPDownloader(timeout=_TIMEOUT, chunk_size=1 << 16)
        try:
            download(url, str(draft), None)
        except OSError as error:
            raise InputError(
                f"{url} could not be fetched ({error}). Check the connection and fetch again, or "
                f"download it into {path.parent} yourself."
            ) from error
        if not _is_whole(draft.read_bytes(), path.name):
            raise InputError(f"What {url} sent is cut off, or is not that file. Fetch again.")


def _is_whole(content: bytes, name: str) -> bool:
    """No official checksums are at hand. An archive carries its own, and the outcomes have a known header."""
    if not name.endswith(".gz"):
        return content.startswith(b"RecordID,")
    try:
        return b"Time,Parameter,Value" in gzip.decompress(content)
    except (OSError, EOFError, zlib.error):
        return False
