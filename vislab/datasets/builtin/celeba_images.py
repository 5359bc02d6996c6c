"""CelebA's image files, in a folder, a zip or parquet shards."""

import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from vislab.errors import VislabError, listing, require
from vislab.io.files import DAMAGE, reading
from vislab.io.parquet_files import stored_images
from vislab.splits.builtin.celeba_files import IMAGE_NAME, Annotations, is_hq, number


class Store(ABC):
    """Files by the number in their names."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path = path
        self.names = {number(name) or 0: name for name in names}

    @abstractmethod
    def files(self, numbers: Sequence[int]) -> Sequence[Path]:
        """What `read` opens."""

    @abstractmethod
    def read(self, numbers: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        """Positions among `numbers` with their files' content, in any order."""


class Loose(Store):
    def files(self, numbers: Sequence[int]) -> list[Path]:
        return [self.path / self.names[wanted] for wanted in numbers]

    def read(self, numbers: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        return enumerate(map(Path.read_bytes, self.files(numbers)))


class Zipped(Store):
    def __init__(self, path: Path) -> None:
        with reading(path, "zip file"), zipfile.ZipFile(path) as archive:
            super().__init__(path, list(filter(IMAGE_NAME.fullmatch, archive.namelist())))

    def files(self, numbers: Sequence[int]) -> list[Path]:
        return [self.path]

    def read(self, numbers: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        with zipfile.ZipFile(self.path) as archive:
            for position, wanted in enumerate(numbers):
                try:
                    yield position, archive.read(self.names[wanted])
                except DAMAGE:
                    raise VislabError(
                        f"{self.names[wanted]} in {self.path} is damaged or oddly packed. Unpack it."
                    ) from None


class Sharded(Store):
    def __init__(self, annotations: Annotations) -> None:
        super().__init__(annotations.path, annotations.ids)
        self.shards = annotations.shards

    def files(self, numbers: Sequence[int]) -> Sequence[Path]:
        return self.shards

    def read(self, numbers: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        positions = {wanted: position for position, wanted in enumerate(numbers)}
        contents = (content for path in self.shards for _, content in stored_images(path, "image"))
        for image_number, content in zip(self.names, contents, strict=True):
            if image_number in positions:
                yield positions[image_number], content


def find_store(annotations: Annotations, files: Sequence[Path], folders: Mapping[Path, list[str]]) -> Store:
    """The aligned faces that go with these annotations."""
    if annotations.shards:
        return Sharded(annotations)
    usual = ["celeba-hq-img"] if is_hq(annotations.path) else ["img_align_celeba", "img_align_celeba_png"]
    loose = [Loose(path, names) for path, names in folders.items() if path.name != "img_celeba"]  # uncropped
    named: list[Store] = [store for store in loose if store.path.name.lower() in usual]
    if all(len(store.names) < len(annotations.ids) for store in named):  # unpacking may have stopped midway
        named += [Zipped(path) for path in files if path.name.lower() == f"{usual[0]}.zip"]
    require(
        named or len(loose) == 1,
        f"Cannot tell which images go with {annotations.path}. Name their folder or zip {usual[0]}. "
        f"Folders with numbered images: {listing(folders, 4) or 'none'}.",
    )
    store = max(named or loose, key=lambda store: len(store.names))
    require(
        named or _six_digits(store.names.values()) == _six_digits(annotations.ids),
        f"{annotations.path} and {store.path} seem to be of different editions: CelebA's names have six "
        f"digits, and CelebA-HQ's number other faces. If they belong together, name the folder {usual[0]}.",
    )
    return store


def _six_digits(names: Iterable[str]) -> bool:
    return all(len(name.partition(".")[0]) == 6 for name in names)
