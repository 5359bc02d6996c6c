"""Fetching a dataset's file, which happens only when the user asks for it."""

from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from vislab.errors import VislabError, require
from vislab.progress import note, update
from vislab.storage import atomic, exclusive, file_digest


def download(url: str, sha256: str, path: Path) -> None:
    """`path` comes to exist only with the right checksum."""
    with exclusive(path.parent):
        if path.exists():
            require(file_digest(path) == sha256, f"{path} exists, and is another file. Move it away first.")
            return note(f"{path} is there already.")
        with atomic(path) as scratch:
            with scratch.open("wb") as file:
                try:
                    with urlopen(url, timeout=60) as response:
                        total = int(response.headers.get("Content-Length") or 2**40)
                        while piece := response.read(2**20):
                            file.write(piece)
                            update(f"Downloading {path.name}", file.tell(), total)
                except (OSError, ValueError, HTTPException) as error:
                    raise VislabError(f"Cannot download {url}: {error}. Name a mirror with --url.") from None
                finally:
                    update(f"Downloading {path.name}", 0, 0)
            require(
                file_digest(scratch) == sha256,
                f"What {url} sent ({scratch.stat().st_size:,} bytes) fails its checksum. Try again.",
            )
