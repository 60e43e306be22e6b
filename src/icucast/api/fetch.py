"""`fetch`: download a public data set."""

import gzip
import hashlib
import zlib
from os import PathLike
from pathlib import Path

import pooch

from icucast.errors import InputError
from icucast.outputs import new_file
from icucast.progress import progress

PHYSIONET_2012 = "https://physionet.org/files/challenge-2012/1.0.0/"
_SHA256 = {  # None where no checksum is known
    "set-a.tar.gz": "8cb250f179cd0952b4b9ebcf8954b63d70383131670fac1cfee13deaa13ca920",
    "Outcomes-a.txt": "2613ea60ccda29f87571a7d6b09ad130858a8ccd66325bd073365925026883c2",
    "set-b.tar.gz": "b1637a2a423a8e76f8f087896cfc5fdf28f88519e1f4e874fbda69b2a64dac30",
    "Outcomes-b.txt": "1305f29734da374a809483229a99f33a9230aa8d4fa74b1a2d6ad788136423d5",
    "set-c.tar.gz": None,
    "Outcomes-c.txt": None,
}
_TIMEOUT = 60  # seconds without an answer


def fetch(name: str, to: str | PathLike[str] | None = None, *, url: str = PHYSIONET_2012) -> Path:
    """Download a public data set. Sound files already there are kept, so a second call completes a first.

    Parameters
    ----------
    name : str
        The only one is "physionet2012": sets A, B and C, with their outcomes.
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
    with progress(f"Fetching {name}", len(_SHA256)) as advance:
        for file in _SHA256:
            if not (folder / file).exists():
                _download(f"{url.rstrip('/')}/{file}", folder / file)
            elif fault := _fault(folder / file, file):
                raise InputError(f"{folder / file} {fault}. Move or remove it, and fetch again.")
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
        if fault := _fault(draft, path.name):
            raise InputError(f"What {url} sent {fault}. Fetch again.")


def _fault(path: Path, name: str) -> str | None:
    """Say what is wrong with a copy of the file `name`, if anything is."""
    content = path.read_bytes()
    if not _is_whole(content, name):
        return "is cut off, or is not that file"
    if _SHA256[name] not in (None, hashlib.sha256(content).hexdigest()):
        return f"is not the published file, whose SHA-256 checksum is {_SHA256[name]}"
    return None


def _is_whole(content: bytes, name: str) -> bool:
    """Check an archive by its own checksum and the outcomes by their header."""
    if not name.endswith(".gz"):
        return content.startswith(b"RecordID,")
    try:
        return b"Time,Parameter,Value" in gzip.decompress(content)
    except (OSError, EOFError, zlib.error):
        return False
