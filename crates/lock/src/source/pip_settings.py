"""Prints the settings that `pip download` would use: its defaults, its files and its variables."""

import sys

del sys.path[0]  # The current folder must not stand in for a module.

import glob
import importlib
import json
import os

# Without an installed pip, the one that Python puts into new environments will do.
for folder in (os.path.join(os.path.dirname(os.__file__), "ensurepip", "_bundled"), "/usr/share/python-wheels"):
    sys.path.extend(glob.glob(os.path.join(folder, "pip-*.whl")))

command = importlib.import_module("pip._internal.commands").create_command("download")
options = command.parse_args([])[0]
options.no_index = bool(options.no_index)
print(json.dumps(vars(options), default=str))
