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
_FILES = ("set-a.tar.gz", "Outcomes-a.txt", "set-b.tar.gz", "Outcomes-b.txt")
_TIMEOUT = 60  # seconds without an answer


def fetch(name: str, to: str | PathLike[str] | None = None, *, url: str = PHYSIONET_2012) -> Path:
    """Download a public data set. Files already there are kept, so a second call completes an interrupted one.

    Parameters
    ----------
    name : str
        The only one is "physionet2012": sets A and B, with their outcomes.
    to : path, optional
        The folder to download into. By default it is called `name`.
    url : str
        The data set's folder at PhysioNet, or a mirror of it.

    Returns
    -------
    Path
        The folder.
    """
    if name != "physionet2012":
        raise InputError(f"There is no data set {name} to fetch. The only one is physionet2012.")
    folder = Path(name if to is None else to)
    with progress(f"Fetching {name}", len(_FILES)) as advance:
        for file in _FILES:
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
    """Check an archive by its own checksum and the outcomes by their header, for want of official checksums."""
    if not name.endswith(".gz"):
        return content.startswith(b"RecordID,")
    try:
        return b"Time,Parameter,Value" in gzip.decompress(content)
    except (OSError, EOFError, zlib.error):
        return False
