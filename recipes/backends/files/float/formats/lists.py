"""Reads a list of file names and classes, however a spreadsheet or a script saved it."""

import csv
import io
import re
from pathlib import Path

from .classes import labelled, numbered
from .dataset import BadData, Dataset
from .files import inside, is_image, located, text

FILE_HEADINGS = {"file", "filename", "file_name", "path", "image", "img"}
LABEL_HEADINGS = {"label", "class", "category", "target"}


def read(folder: Path, listing: Path, names: list[str] | None) -> Dataset:
    rows = table(listing, folder)
    start = next((index for index, (_, row) in enumerate(rows) if any(map(is_image, row))), None)
    if start is None or all(image_column(row) is None for _, row in rows):
        raise BadData(f"{listing.name} has no row with an image's file name and a label")
    header = [cell.casefold() for cell in rows[start - 1][1]] if start else []
    first = rows[start][1]
    file_at = next((at for at, cell in enumerate(header) if cell in FILE_HEADINGS), image_column(first) or 0)
    label_at = next((at for at, cell in enumerate(header) if cell in LABEL_HEADINGS), None)
    if label_at is None and len([cell for cell in first if cell]) > 2:
        raise BadData(f"{listing.name} has more than two columns; head the one with the labels `label`")
    if label_at is None:
        label_at = next((at for at, cell in enumerate(first) if cell and at != file_at), len(first))
    files, labels = [], []
    for line, row in rows[start:]:
        if len(row) <= max(file_at, label_at) or not row[label_at] or not row[file_at]:
            raise BadData(f"{listing.name}, line {line}: a file name and a label are needed")
        files.append(inside(folder, row[file_at], f"{listing.name}, line {line}"))
        labels.append(row[label_at])
    return labelled(files, numbered(labels, names))


def is_headed_as_labels(listing: Path, folder: Path) -> bool:
    """Whether it has two columns, and says that one holds the classes."""
    rows = table(listing, folder)
    header = [cell.casefold() for cell in rows[0][1] if cell] if rows else []
    return len(header) == 2 and not LABEL_HEADINGS.isdisjoint(header)


def image_column(row: list[str]) -> int | None:
    found = (at for at, cell in enumerate(row) if is_image(cell))
    return next(found, None) if len([cell for cell in row if cell]) > 1 else None


def table(path: Path, folder: Path) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, with their line numbers, under the separator that sets most file names apart."""
    content = text(path)

    def split(separator: str) -> list[tuple[int, list[str]]]:
        if separator == " ":
            rows = [(number, line.rsplit(None, 1)) for number, line in enumerate(content.splitlines(), 1)]
        else:
            reader = csv.reader(io.StringIO(content), delimiter=separator, skipinitialspace=True)
            rows = [(reader.line_num, row) for row in reader]
        return [(number, [cell.strip() for cell in row]) for number, row in rows if re.search(r"\w", "".join(row))]

    def merit(rows: list[tuple[int, list[str]]]) -> tuple[int, int]:
        # A comma in a note also leaves a field that ends like an image's name, but not one that exists.
        names = [row[at] for _, row in rows if (at := image_column(row)) is not None]
        return sum(located(folder, name) is not None for name in names), len(names)

    try:
        return max(map(split, ",;\t| "), key=merit)
    except csv.Error as error:
        raise BadData(f"{path.name} is not a list of files and labels: {error}") from None
