"""Probes an interpreter, resolves, downloads and installs packages, for python.rs. It must run on Python 3.7.

$IN/orders.json says what to do, and $IN/packages has the files that need no download.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib.util import find_spec
from pathlib import Path
from typing import Any

SITE_PACKAGES = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"


def find_pip() -> Path | None:
    """The pip package, or the wheel that ensurepip would install it from."""
    pip, ensurepip = find_spec("pip"), find_spec("ensurepip")
    if pip and pip.origin:
        return Path(pip.origin).parent
    if not (ensurepip and ensurepip.origin):
        return None
    folders = [sysconfig.get_config_var("WHEEL_PKG_DIR"), Path(ensurepip.origin).with_name("_bundled")]
    return next((wheel for folder in folders if folder for wheel in Path(folder).glob("pip-*.whl")), None)


def probe() -> None:
    name = sys.implementation.name.replace("cpython", "cp")
    triplet = sysconfig.get_config_var("MULTIARCH") or sysconfig.get_config_var("HOST_GNU_TYPE") or ""
    system = "musllinux" if "musl" in triplet else sys.platform
    flavour = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    facts = {
        "executable": sys.executable,
        "version": platform.python_version(),
        "tag": f"{name}{sys.version_info.major}{sys.version_info.minor}{flavour}-{system}-{platform.machine()}",
        "site_packages": SITE_PACKAGES.replace("/site", f"{flavour}/site"),
        "has_pip": find_pip() is not None,
    }
    print(json.dumps(facts))


class Environment:
    """A virtual environment without a pip of its own, so that it holds the pinned packages and nothing else."""

    def __init__(self, prefix: Path, inherit: bool, scratch: Path) -> None:
        venv.create(prefix, symlinks=True)
        self.python, self.scratch = prefix / "bin/python", scratch
        if inherit:
            lines = [f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages()]
            (next(prefix.glob("lib/*/site-packages")) / "inherited.pth").write_text("".join(lines))
        self.pip_path = find_pip()
        if self.pip_path and self.pip_path.is_dir():
            (scratch / "tools").mkdir()
            (scratch / "tools/pip").symlink_to(self.pip_path)
            self.pip_path = scratch / "tools"

    def pip(self, *arguments: object, configured: bool = True) -> None:
        dropped = ("PYTHON", "PIP_USER", "PIP_TARGET", "PIP_PREFIX") if configured else ("PYTHON", "PIP_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        env.update(PYTHONPATH=str(self.pip_path), PIP_USER="0", PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_NO_INPUT="1")
        if not configured:
            env["PIP_CONFIG_FILE"] = os.devnull
        log = self.scratch / "pip.log"
        log.write_text("")
        command = [self.python, "-m", "pip", *arguments, "--progress-bar=off", f"--log={log}"]
        if subprocess.run([str(word) for word in command], env=env, check=False).returncode != 0:
            # To the console, pip reports an index that is down as one that lacks the package.
            for line in re.findall("Could not fetch URL.*", log.read_text(errors="replace")):
                if not re.search("40[34] Client Error", line):
                    print(line)
            sys.exit(1)

    def listing(self, name: str, lines: list[str]) -> Path:
        path = self.scratch / name
        path.write_text("\n".join(lines))
        return path

    def can_report(self) -> bool:
        env = {**os.environ, "PYTHONPATH": str(self.pip_path)}
        return b"--report" in subprocess.check_output([str(self.python), "-m", "pip", "install", "--help"], env=env)


def describe(file: Path) -> tuple[str, dict[str, str]]:
    """A wheel's or source archive's name, version and hash."""
    if file.suffix == ".whl":
        name, version = file.name.split("-")[:2]
    else:
        name, version = re.sub(r"\.(tar\.\w+|tgz|zip)$", "", file.name).rsplit("-", 1)
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        for block in iter(lambda: stream.read(1 << 20), b""):
            digest.update(block)
    return re.sub(r"[-_.]+", "-", name).lower(), {"version": version, "sha256": digest.hexdigest()}


def resolve(orders: dict[str, Any], given: Path, scratch: Path) -> None:
    out = Path(os.environ["OUT"])
    found = out / "packages"
    shutil.rmtree(found, ignore_errors=True)
    found.mkdir()
    env = Environment(scratch / "env", orders["inherit"], scratch)
    wheels = {describe(wheel)[0]: str(wheel) for wheel in given.glob("*.whl")}
    like = [f"{name}=={pin['version']}" for name, pin in (orders["like"] or {}).items() if name not in wheels]
    options = ["--prefer-binary", "-c", env.listing("like.txt", like)]
    wanted, alone = [*orders["packages"], *wheels.values()], orders["no_deps"]
    if wanted and orders["inherit"] and env.can_report():
        # `pip download` would also fetch what the image or conda has already, such as another build of torch.
        env.pip("install", "--dry-run", "--report", scratch / "report.json", *options, *wanted)
        report = json.loads((scratch / "report.json").read_bytes())["install"]
        chosen = [item["metadata"] for item in report if not item["is_direct"]]
        alone = [*alone, *wheels.values(), *(f"{item['name']}=={item['version']}" for item in chosen)]
    elif wanted:
        env.pip("download", "-d", found, *options, *wanted)
    if alone:
        env.pip("download", "-d", found, "--no-deps", *options, *alone)
    pins = dict(describe(file) for file in found.iterdir())
    if len(pins) < len(list(found.iterdir())):
        sys.exit("ERROR: Cannot install a package of `no_deps` that `packages` needs in another version")
    (out / "answer").write_text(json.dumps(pins))


def pinned_files(env: Environment, pins: dict[str, Any], given: Path, scratch: Path) -> list[Path]:
    """The file of each pin, downloaded unless it is among those given."""
    files = {describe(file)[1]["sha256"]: file for file in given.glob("*")}
    missing = [
        f"{n}=={pin['version']} --hash=sha256:{pin['sha256']}" for n, pin in pins.items() if pin["sha256"] not in files
    ]
    if missing:
        env.pip(
            "download", "-d", scratch / "found", "--no-deps", "--require-hashes", "-r", env.listing("pins", missing)
        )
        files.update({describe(file)[1]["sha256"]: file for file in (scratch / "found").iterdir()})
    return [files[pin["sha256"]] for pin in pins.values()]


def download(orders: dict[str, Any], given: Path, scratch: Path) -> None:
    env = Environment(scratch / "env", orders["inherit"], scratch)
    out = Path(os.environ["OUT"]) / "pinned"
    out.mkdir()
    for file in pinned_files(env, orders["pins"], given, scratch):
        shutil.copyfile(file, out / file.name)


def install(orders: dict[str, Any], given: Path, scratch: Path) -> None:
    env = Environment(Path(os.environ["PREFIX"]), orders["inherit"], scratch)
    chosen = pinned_files(env, orders["pins"], given, scratch)
    options = ["--no-deps", "--ignore-installed", "--no-warn-script-location"]
    options.append("--compile" if orders["compile"] else "--no-compile")
    wheels = [file for file in chosen if file.suffix == ".whl"]
    if wheels:
        env.pip("install", "--no-index", *options, *wheels, configured=False)
    if len(wheels) < len(chosen):
        env.pip("install", *options, *(file for file in chosen if file not in wheels))


def main() -> None:
    if sys.argv[1] == "probe":
        return probe()
    given = Path(os.environ["IN"])
    with tempfile.TemporaryDirectory() as scratch:
        action = {"resolve": resolve, "download": download, "install": install}[sys.argv[1]]
        action(json.loads((given / "orders.json").read_bytes()), given / "packages", Path(scratch))


if __name__ == "__main__":
    main()
