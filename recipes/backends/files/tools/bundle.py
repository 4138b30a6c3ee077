"""bundle.py OUT PACKAGE...: copies installed packages to a folder for boards, which `python.sh` starts."""

import compileall
import platform
import py_compile
import shutil
import sys
from importlib.metadata import distribution
from pathlib import Path

UNUSED_FOLDERS = {"tests", "__pycache__", "f2py", "distutils", "include", "transformers", "quantization", "tools"}
UNUSED_SUFFIXES = {".pyi", ".a", ".pxd", ".pyx"}


def main() -> None:
    out = Path(sys.argv[1])
    for package in sys.argv[2:]:
        for file in distribution(package).files or []:
            outside = file.parts[0] == ".." or file.parts[0].endswith(".dist-info")
            # libonnxruntime.so is for the native runner; the Python module has its own copy.
            unused = file.suffix in UNUSED_SUFFIXES or file.name.startswith("libonnxruntime.so")
            if outside or unused or UNUSED_FOLDERS.intersection(file.parts):
                continue
            target = out / "packages" / file
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(str(file.locate()), target)
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_dir(out / "packages", quiet=1, invalidation_mode=mode, stripdir=str(out))
    (out / "needs").write_text(f"{sys.version_info.major}.{sys.version_info.minor} {platform.machine()}\n")


if __name__ == "__main__":
    main()
