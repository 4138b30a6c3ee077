"""prepare_text.py DATASET_JSON OUT [DATASET_FOLDER]: makes the text on which a language model is scored.

A sample is a passage of tokens. Only the model can cut those, so this passes on how many were asked for.
"""

import codecs
import json
import sys
from pathlib import Path

BUILT_IN = Path(__file__).with_name("prose.txt")
# UTF-32's little-endian mark starts with UTF-16's.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class BadText(Exception):
    """The dataset is not plain text."""


def read(path: Path) -> str:
    """The file's text, with the same characters however an editor saved it."""
    with path.open("rb") as file:
        start = file.read(4)
    encoding = next((name for mark, name in MARKS.items() if start.startswith(mark)), "utf-8-sig")
    try:
        text = path.read_text(encoding)
    except UnicodeError:
        raise BadText(f"{path.name} is not text in UTF-8; save it so") from None
    if "\0" in text:
        raise BadText(f"{path.name} is not text in UTF-8: it has zero bytes")
    return text.strip()


def from_dataset(dataset_format: str, folder: Path) -> str:
    if dataset_format != "text":
        raise BadText(f"a GGUF model is scored on `format: text`, and this has `format: {dataset_format}`")
    samples = folder / "samples"
    files = [path for path in sorted(samples.rglob("*")) if path.is_file()]
    shown = [path for path in files if not any(part.startswith(".") for part in path.relative_to(samples).parts)]
    text = "\n\n".join(filter(None, map(read, shown)))
    if not text:
        raise BadText("it has no text")
    return text


def main() -> None:
    wanted, out = json.loads(sys.argv[1]), Path(sys.argv[2])
    try:
        text = from_dataset(wanted["format"], Path(sys.argv[3])) if len(sys.argv) > 3 else read(BUILT_IN)
    except BadText as error:
        sys.exit(f"error: dataset {wanted['name']}: {error}")
    (out / "text.txt").write_text(text, "utf-8")
    (out / "passages.json").write_text(json.dumps({"format": 1, "count": wanted["count"], "limit": wanted["limit"]}))


if __name__ == "__main__":
    main()
