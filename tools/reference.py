#!/usr/bin/env python3
"""Writes docs/reference from the binary's help, its JSON Schemas and the catalog.

Usage: tools/reference.py BOARDRIG [FOLDER]
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
GENERATED = "<!-- Written by tools/reference.py. Edit {}, and run it again. -->"
TYPE_WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false", "array": "list", "object": "map"}


def ask(boardrig: str, *arguments: str) -> str:
    """What the command prints in an empty project."""
    with tempfile.TemporaryDirectory() as project:
        Path(project, "boardrig.yaml").write_text("format: 1\n")
        env = {"PATH": os.defpath, "HOME": project, "COLUMNS": "100"}
        done = subprocess.run([boardrig, *arguments], cwd=project, env=env, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout


def command_sections(boardrig: str, command: list[str]) -> Iterator[str]:
    text = ask(boardrig, *command, "--help")
    lines = "\n".join(line.rstrip() for line in text.splitlines())
    yield f"## {' '.join(['boardrig', *command])}\n\n```text\n{lines}\n```"
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (\S+)", listing, re.MULTILINE):
        if name != "help":
            yield from command_sections(boardrig, [*command, name])


def commands_page(boardrig: str) -> list[str]:
    introduction = "This is each command's `--help`. [Commands](../commands.md) explains exit codes and JSON output."
    return ["# Command line", GENERATED.format("the comments in src/"), introduction, *command_sections(boardrig, [])]


def forms(schema: Schema, root: Schema) -> Iterator[Schema]:
    """Each way in which a value may be written."""
    if "$ref" in schema:
        yield from forms(root["definitions"][schema["$ref"].rpartition("/")[2]], root)
        return
    choices = schema.get("anyOf", [])
    # A value that may also be a template.
    if "else" in schema and "type" not in schema:
        choices = [schema["else"]]
    for choice in choices:
        yield from forms(choice, root)
    if not choices:
        yield schema


def types_of(form: Schema) -> list[str]:
    stated = form.get("type", [])
    return [name for name in ([stated] if isinstance(stated, str) else stated) if name != "null"]


def value_words(schema: Schema, root: Schema) -> str:
    words: list[str] = []
    for form in forms(schema, root):
        types = types_of(form)
        if "enum" in form:
            words += [f"`{value}`" for value in form["enum"] if value is not None]
            continue
        # Where text is wanted, YAML's numbers and booleans count as text.
        if "string" in types:
            types = [name for name in types if name not in ("number", "boolean")]
        words += [TYPE_WORDS.get(name, name) for name in types]
    return ", ".join(dict.fromkeys(words)) or "any"


def children(schema: Schema, root: Schema) -> dict[str, Schema]:
    """The keys below a value, by what each adds to its path."""
    found: dict[str, Schema] = {}
    for form in forms(schema, root):
        found |= {f".{name}": child for name, child in form.get("properties", {}).items()}
        for step, key in (("[]", "items"), (".NAME", "additionalProperties")):
            if isinstance(form.get(key), dict):
                found |= {step + name: child for name, child in children(form[key], root).items()}
    # A secret's own description says how it is written.
    if {name.rpartition(".")[2] for name in found} == {"env", "file"}:
        return {}
    # A list that may also be written as its one item has its keys listed once.
    return {name: child for name, child in found.items() if f"[]{name}" not in found}


def meaning(schema: Schema, root: Schema) -> str:
    text: str = schema.get("description", "")
    choices = [form for form in forms(schema, root) if "enum" in form and "description" in form]
    if len(choices) > 1 or (choices and choices[0]["description"] != text):
        for form in choices:
            values = [value for value in form["enum"] if value is not None]
            if len(values) == 1:
                text += f" `{values[0]}`: {form['description']}"
    return " ".join(text.split()).replace("|", "\\|")


class KeyTables:
    """Lists keys with their paths. Keys that several places share are listed at the first."""

    def __init__(self, root: Schema) -> None:
        self.root = root
        self.listed_at: dict[str, str] = {}

    def section(self, title: str, schema: Schema, skipped: set[str]) -> str:
        keys = {name: child for name, child in children(schema, self.root).items() if name[1:] not in skipped}
        link = f"[{title}](#{title.lower().replace(' ', '-')})"
        self.listed_before(keys, link)
        rows = "\n".join(self.rows(link, "", keys))
        return f"## {title}\n\n| Key | Value | Meaning |\n|---|---|---|\n{rows}"

    def listed_before(self, keys: dict[str, Schema], place: str) -> str | None:
        """Where these keys stand already. If nowhere, they are about to be listed at `place`."""
        identity = json.dumps([(name.rpartition(".")[2], meaning(child, self.root)) for name, child in keys.items()])
        first = self.listed_at.setdefault(identity, place)
        return first if keys and first != place else None

    def rows(self, link: str, path: str, keys: dict[str, Schema]) -> Iterator[str]:
        for name, schema in keys.items():
            key = (path + name).removeprefix(".")
            row = f"| `{key}` | {value_words(schema, self.root)} | {meaning(schema, self.root)}"
            below = children(schema, self.root)
            if place := self.listed_before(below, f"`{key}` in {link}"):
                yield f"{row} It has the keys of {place}. |"
            else:
                yield f"{row} |"
                yield from self.rows(link, key, below)


def keys_page(boardrig: str) -> list[str]:
    recipes, settings = json.loads(ask(boardrig, "schema")), json.loads(ask(boardrig, "schema", "--settings"))
    introduction = (
        "These are the keys of each kind of [recipe](../recipes.md), and then those of `boardrig.yaml`. In a key, `[]` "
        "stands for an item of a list and `NAME` for a name that you choose. `boardrig schema` gives editors the same text."
    )
    tables, common = KeyTables(recipes), {"properties": recipes["properties"]}
    sections = [tables.section("Every recipe", common, set())]
    for rule in recipes["allOf"]:
        sections.append(tables.section(rule["if"]["properties"]["kind"]["const"], rule["then"], set(common["properties"])))
    sections.append(KeyTables(settings).section("Settings", settings, set()))
    return ["# Recipe keys", GENERATED.format("the comments in crates/recipe"), introduction, *sections]


def catalog_notes() -> dict[str, str]:
    """The comment that stands directly above a recipe's `kind:`, by the recipe's id."""
    notes = {}
    for path in sorted([*ROOT.glob("recipes/**/*.yaml"), *ROOT.glob("boards/*.yaml")]):
        for comment, kind, name in re.findall(r"((?:^#.*\n)+)kind: (\S+)\nname: (\S+)$", path.read_text(), re.MULTILINE):
            notes[f"{kind}/{name}"] = re.sub(r"^# ?", "", comment, flags=re.MULTILINE).strip()
    return notes


def catalog_page(boardrig: str) -> list[str]:
    introduction = "These recipes are built in. `boardrig show KIND/NAME` prints one, and `extends` adapts it."
    page = ["# The catalog", GENERATED.format("recipes/ and boards/"), introduction]
    notes = catalog_notes()
    by_kind: dict[str, list[Schema]] = {}
    for recipe in json.loads(ask(boardrig, "show", "--json"))["recipes"]:
        by_kind.setdefault(recipe["id"].partition("/")[0], []).append(recipe)
    for kind, recipes in sorted(by_kind.items()):
        page.append(f"## {kind.capitalize()} recipes")
        for recipe in recipes:
            page += [f"### {recipe['id'].replace('/', ' ')}", recipe["description"], notes.get(recipe["id"], "")]
    return [part.strip() for part in page if part]


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    boardrig = str(Path(sys.argv[1]).resolve())
    folder = Path(sys.argv[2]) if len(sys.argv) == 3 else ROOT / "docs/reference"
    folder.mkdir(parents=True, exist_ok=True)
    for name, page in (("cli", commands_page), ("keys", keys_page), ("catalog", catalog_page)):
        (folder / f"{name}.md").write_text("\n\n".join(page(boardrig)) + "\n")


if __name__ == "__main__":
    main()
