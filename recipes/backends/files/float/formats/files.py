"""Finds a dataset's files, and reads them within limits."""

import os
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from .dataset import BadData

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".pnm"}
# Pillow cannot open HEIC, which then stops the run. Leaving such images out would change the score unseen.
IMAGE_SUFFIXES |= {".gif", ".avif", ".jp2", ".heic", ".heif"}
# Folders that hold a dataset's images beside one for its labels. They name no class.
IMAGE_FOLDERS = {"images", "imgs", "jpegimages"}
MIB = 1 << 20
# For one image's labels, or a list of classes.
MAX_SMALL_FILE = 8 * MIB
# For a whole dataset's labels. Those of COCO's training images have 450 MiB.
MAX_LARGE_FILE = 1024 * MIB


class Folder:
    """A dataset's `samples`, `labels` or `classes`. Its lists are sorted, and relative to `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[Path]:
        """All but the hidden ones."""
        found: list[Path] = []
        for parent, folders, names in os.walk(self.root):
            folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
            relative = Path(parent).relative_to(self.root)
            found.extend(relative / name for name in names if not name.startswith("."))
        return sorted(found)

    @cached_property
    def images(self) -> list[Path]:
        return self.with_suffix(*IMAGE_SUFFIXES)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def paths(self, files: Sequence[Path]) -> list[Path]:
        return [self.root / file for file in files]

    def only_file(self) -> Path:
        files = self.paths(self.files) or [path for path in self.root.glob("*") if path.is_file()]
        if len(files) != 1:
            raise BadData(f"the dataset's `{self.root.name}` must be one file, and it is {len(files)}")
        return files[0]


def content(path: Path, limit: int) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise BadData(f"{path.name} is larger than {limit // MIB} MiB, which is too large for a file of its kind")
        return path.read_bytes()
    except OSError as error:
        raise BadData(f"{path.name} cannot be read: {error.strerror}") from None


def text(path: Path, limit: int = MAX_LARGE_FILE) -> str:
    try:
        return content(path, limit).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise BadData(f"{path.name} is not UTF-8 text; save it as that") from None


def start(path: Path) -> str:
    """Enough of a file to tell what it is, in whichever encoding."""
    try:
        with path.open("rb") as file:
            return file.read(MIB).replace(b"\0", b"").decode("utf-8-sig", "ignore")
    except OSError:
        return ""


def folded(name: str) -> str:
    """The same for all ways to type a name: in any case, and with accents composed or not."""
    return unicodedata.normalize("NFKC", name).casefold()


def is_image(name: str) -> bool:
    return Path(name).suffix.lower() in IMAGE_SUFFIXES


def in_image_folder(image: Path) -> bool:
    return any(part.lower() in IMAGE_FOLDERS for part in image.parent.parts)


def folders_of(files: Sequence[Path]) -> list[Path]:
    """Every folder that holds one of them, however deep."""
    parents = {file.parent for file in files}
    return sorted({folder for parent in parents for folder in (parent, *parent.parents)})


def some(files: Sequence[Path | str]) -> str:
    """Names the first few, for a message."""
    more = f" and {len(files) - 3} more" if len(files) > 3 else ""
    return ", ".join(map(str, files[:3])) + more


def located(folder: Path, name: str) -> Path | None:
    name = name.replace("\\", "/")
    # macOS stores accents apart from their letters, and most editors do not.
    for spelling in (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)):
        relative = Path(spelling)
        if not relative.is_absolute() and ".." not in relative.parts and os.path.isfile(folder / relative):
            return folder / relative
    return None


def inside(folder: Path, name: str, place: str) -> Path:
    if path := located(folder, name):
        return path
    raise BadData(f"{place}: there is no `{name}` in the dataset's `samples`")
