"""Fetching a dataset's files, which happens only when the user asks for it."""

import glob
import hashlib
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import gdown

from vislab import __version__
from vislab.datasets.builtin import cars3d, dsprites, shapes3d
from vislab.errors import VislabError, require, require_known
from vislab.io.files import atomic, exclusive
from vislab.progress import note, update
from vislab.splits.builtin.shapes3d import FILE as SHAPES3D_FILE

TIMEOUT = 60  # seconds of silence
DSPRITES_URL = (
    "https://github.com/google-deepmind/dsprites-dataset/raw/fa310c66517cfc1939d77fe17c725154efc97127"
)
CARS3D_URL = "http://www.scottreed.info/files"
MNIST_URL = "https://ossci-datasets.s3.amazonaws.com/mnist"
MNIST_FILES = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}


class Remote(NamedTuple):
    name: str
    url: str
    checksum: str
    """As `download` takes it. The dataset's card says where it comes from."""


def downloads() -> dict[str, list[Remote]]:
    """The files of each dataset that can be downloaded."""
    return {
        "shapes3d": [Remote(SHAPES3D_FILE, shapes3d.URL, shapes3d.SHA256)],
        "dsprites": [
            Remote(dsprites.FILE, f"{DSPRITES_URL}/{dsprites.FILE}", "md5:7da33b31b13a06f4b04a70402ce90c2e")
        ],
        "cars3d": [
            Remote(cars3d.ARCHIVE, f"{CARS3D_URL}/{cars3d.ARCHIVE}", "md5:4e866a7919c1beedf53964e6f7a23686")
        ],
        "cmnist": [Remote(name, f"{MNIST_URL}/{name}", sha256) for name, sha256 in MNIST_FILES.items()],
    }


def download_dataset(name: str, out: Path, mirror: str | None = None) -> None:
    """`mirror` is another address of the file or, if the dataset has several, of their folder."""
    require_known("dataset to download", [name], downloads())
    files = downloads()[name]
    for file in files:
        mirrored = f"{mirror.rstrip('/')}/{file.name}" if mirror and len(files) > 1 else mirror
        download(mirrored or file.url, file.checksum, out / file.name)


def download(url: str, sha256: str, path: Path) -> None:
    """`path` comes to exist only with the right checksum. One of another kind is written `md5:DIGEST`."""
    with exclusive(path.parent):
        if path.exists():
            require(_matches(path, sha256), f"{path} exists, and is another file. Move it away first.")
            return note(f"{path} is there already.")
        with atomic(path) as scratch:
            _fetch(url, sha256, scratch, f"Downloading {path.name}")
            require(
                _matches(scratch, sha256),
                f"What {url} sent ({scratch.stat().st_size:,} bytes) fails its checksum. Try again.",
            )
            scratch.chmod(path.parent.stat().st_mode & 0o666)  # gdown leaves it to its owner alone


def _matches(path: Path, checksum: str) -> bool:
    algorithm, _, digest = checksum.rpartition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm or "sha256").hexdigest() == digest


def _fetch(url: str, checksum: str, target: Path, label: str) -> None:
    """What has arrived stays in a file beside `target`, and the next call asks only for the rest.

    If that does not give the file, one plain request does. It suits a server that ignores ranges, a part that
    is complete or damaged, and a mirror that declares a .gz file to be compressed only for the journey.
    """

    def parts() -> list[Path]:
        return list(target.parent.glob(f"{glob.escape(target.name)}*.part"))

    try:
        if not (_resume(url, target, label) and _matches(target, checksum)):
            with urlopen(url, timeout=TIMEOUT) as response, target.open("wb") as file:
                while chunk := response.read(2**20):
                    file.write(chunk)
                    update(label, file.tell(), int(response.headers.get("Content-Length") or 2**40))
    except (OSError, ValueError, HTTPException, gdown.DownloadError) as error:
        problem = str(error).partition("\n")[0].rstrip(".")
        advice = "Repeat the command to resume, or name" if parts() else "Name"
        raise VislabError(f"Cannot download {url}: {problem}. {advice} a mirror with --url.") from None
    finally:
        update(label, 0, 0)
    for part in parts():
        part.unlink()


def _resume(url: str, target: Path, label: str) -> bool:
    """Whether the server could send the rest."""
    if url.lower().startswith(("file:", "ftp:")):  # gdown speaks only HTTP
        return False
    try:
        gdown.download(
            url,
            str(target),
            resume=True,
            timeout=TIMEOUT,
            quiet=True,
            use_cookies=False,
            user_agent=f"vislab/{__version__}",
            progress=lambda done, total: update(label, done, total or 2**40),
        )
    except gdown.DownloadError as error:
        if "byte range" in str(error):
            return False
        raise
    return True
