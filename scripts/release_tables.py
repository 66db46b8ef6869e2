#!/usr/bin/env python3
"""Turns the data in releases/ into the C++ tables that lib/flags includes. CMake runs it.

Usage: release_tables.py RELEASES_FOLDER OUTPUT_FOLDER
"""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any, Dict, NamedTuple

from release_files import PROJECTS, DataError, Release, read_pairs, read_releases

Json = Dict[str, Any]

# The Kind in lib/flags/table.hpp for a dump's type and nargs.
KINDS = {
    ("int", None): "Int", ("float", None): "Real", ("str", None): "Text", ("bool", None): "Truthy",
    ("json", None): "Json", ("int", "+"): "Ints", ("float", "+"): "Reals", ("str", "+"): "Texts",
    ("str", "*"): "TextsOrNone", ("int", "*"): "IntsOrNone", ("int", 3): "ThreeInts",
}


class Definition(NamedTuple):
    """What a parser does with one spelling. Releases that agree on all of it share a row of the table."""

    spelling: str
    attribute: str
    kind: str
    default: str | None
    choices: str


def quoted(text: str | None) -> str:
    return "nullptr" if text is None else json.dumps(text)


def as_typed(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(as_typed(item) for item in value if item is not None)
    return str(value).lower() if isinstance(value, bool) else str(value)


def kind_of(flag: Json, notes: Json) -> str:
    if "sets" in flag:
        return "On" if flag["sets"] else "Off"
    # A function of upstream's own that comes with choices looks a word up in an enum.
    word_type = "str" if flag["type"] == "special" and "choices" in flag else flag["type"]
    kind = KINDS.get((word_type, flag.get("nargs"))) or notes["kinds"].get(flag["names"][0])
    if kind is None:
        raise DataError(f"{flag['names'][0]} has type {flag['type']} and nargs {flag.get('nargs')}, which says too "
                        "little; give it a kind in flag_notes.json")
    return str(kind)


def group_of(flag: Json, notes: Json) -> str:
    return str(notes["groups"].get(flag["group"], re.sub("[ _]", "-", flag["group"].lower())))


def flags_of(release: Release) -> dict[str, Json]:
    flags = json.loads((release.folder / "flags.json").read_text(encoding="utf-8"))["flags"]
    conditional = release.folder / "conditional_flags.json"
    if conditional.exists():
        flags += json.loads(conditional.read_text(encoding="utf-8"))
    # Of the flags that share a dest, argparse takes the first one's default.
    defaults = {flag["dest"]: flag["default"] for flag in reversed(flags)}
    return {spelling: {**flag, "default": defaults[flag["dest"]]} for flag in flags for spelling in flag["names"]}


def handle_of(row: Definition, notes: Json) -> str:
    """Rules keep one name for a value whose dest upstream has renamed."""
    return str(notes["handles"].get(row.attribute, row.attribute))


def flag_tables(releases: list[Release], notes: Json) -> dict[str, list[str]]:
    stacks: dict[Definition, int] = {}
    groups: dict[Definition, str] = {}
    # Where a feature and a later Megatron-LM define a flag alike, the row keeps the group that `--with-feature` needs.
    added: list[tuple[Definition, int, str]] = []
    summaries: dict[str, str] = {}
    aliases: dict[str, str] = {}
    megatron_bits = {base.versions[0]: 1 << index for index, base in enumerate(releases) if len(base.versions) == 1}
    # An attribute's first row gives its handle a type, so a new release must not come before the default ones.
    for release in sorted(releases, key=lambda release: not release.is_default):
        summaries = {**read_pairs(release.folder / "summaries.txt"), **summaries}
        for spelling, flag in flags_of(release).items():
            default = None if flag["default"] is None else as_typed(flag["default"])
            row = Definition(spelling, flag["dest"], kind_of(flag, notes), default, as_typed(flag.get("choices", [])))
            stacks[row] = stacks.get(row, 0) | 1 << releases.index(release)
            groups.setdefault(row, group_of(flag, notes))
            if len(release.versions) > 1:
                added.append((row, megatron_bits[release.versions[0]],
                              notes["groups"].get(spelling, group_of(flag, notes))))
            if spelling != flag["names"][0]:
                aliases[spelling] = f"Another spelling of {flag['names'][0]}"
    groups.update({row: group for row, base, group in reversed(added) if not stacks[row] & base})
    summaries = {**aliases, **summaries}
    rows = list(stacks)
    kinds: dict[str, str] = {}
    for row in rows:
        kinds.setdefault(handle_of(row, notes), row.kind)
    by_spelling = sorted(range(len(rows)), key=lambda index: (len(rows[index].spelling), rows[index].spelling))
    return {
        "attributes.inc": [f"ATTRIBUTE({kind}, {attribute}, false)" for attribute, kind in kinds.items()],
        "flags.inc": [
            f"{{Kind::{row.kind}, flag::{handle_of(row, notes)}, {quoted(row.attribute)}, {quoted(row.spelling)}, "
            f"{stacks[row]:#x}U, {quoted(groups[row])}, {quoted(row.default)}, {quoted(row.choices)}}},"
            for row in rows
        ],
        "flags_by_spelling.inc": [f"&k_specs[{index}]," for index in by_spelling],
        "successors.inc": [f"{{{quoted(old)}, {quoted(new)}}}," for old, new in notes["successors"].items()],
        "summaries.inc": [f"{{{quoted(spelling)}, {quoted(text)}}}," for spelling, text in sorted(summaries.items())],
    }


def tool_tables(releases: list[Release], notes: Json) -> dict[str, list[str]]:
    """Each row has a gap for the releases that share it."""
    files: dict[tuple[str, str], int] = {}
    flags: dict[tuple[str, str], int] = {}
    for index, release in enumerate(releases):
        dump = release.folder / "tools.json"
        for path, file in (json.loads(dump.read_text(encoding="utf-8")) if dump.exists() else {}).items():
            row = (f"{{{quoted(path)}, ", f", {as_typed(file['abbreviates'])}, {as_typed(file['ignores_unknown'])}}},")
            files[row] = files.get(row, 0) | 1 << index
            trainers = flags_of(release) if file["groups"] else {}
            shared = [(spelling, flag) for spelling, flag in trainers.items() if flag["group"] in file["groups"]]
            for spelling, flag in [(name, flag) for flag in file["flags"] for name in flag["names"]] + shared:
                is_optional = flag.get("nargs") == "?"
                kind = kind_of({**flag, "nargs": None} if is_optional else flag, notes)
                default = flag.get("default", not flag["sets"] if "sets" in flag else None)
                row = (f"{{{quoted(path)}, {{Kind::{kind}, {{}}, {{}}, {quoted(spelling)}, ",
                       f", {quoted(flag.get('group', ''))}, {quoted(None if default is None else as_typed(default))}, "
                       f"{quoted(as_typed(flag.get('choices', [])))}}}, {as_typed(flag.get('required', False))}, "
                       f"{as_typed(is_optional)}}},")
                flags[row] = flags.get(row, 0) | 1 << index
    return {name: [f"{start}{stacks:#x}U{end}" for (start, end), stacks in rows.items()]
            for name, rows in (("tool_files.inc", files), ("tool_flags.inc", flags))}


def stack_tables(releases: list[Release]) -> dict[str, list[str]]:
    if len(releases) > 32:
        raise DataError("StackSet has a bit for only 32 releases")
    lists, rows = [], []
    for index, release in enumerate(releases):
        checked = sorted(release.checked_rules().items())
        if checked:
            names = [f"{{{quoted(rule)}sv, 0x{fingerprint}U}}," for rule, fingerprint in checked]
            lists += [f"constexpr CheckedRule k_checked_{index}[] = {{", *names, "};"]
        versions = ", ".join("{%d, %d, %d}" % version for version in release.versions)
        rows.append(f"{{{quoted(release.name)}, {quoted(release.version)}, {quoted(PROJECTS[release.name])}, "
                    f"{1 << index:#x}U, {{{{{versions}}}}}, {f'k_checked_{index}' if checked else '{}'}}},")
    sets = {f"k_{name.rpartition('-')[2]}": [r for r in releases if r.name == name] for name in PROJECTS}
    sets["k_default_releases"] = [release for release in releases if release.is_default]
    return {
        "stacks.inc": [*lists, "constexpr Stack k_stacks[] = {", *rows, "};"],
        "stack_sets.inc": [
            f"inline constexpr StackSet {name} = {sum(1 << releases.index(member) for member in members):#x}U;"
            for name, members in sets.items()
        ],
    }


def write_tables(folder: Path, output: Path) -> None:
    releases = read_releases(folder)
    notes = json.loads((folder / "flag_notes.json").read_text(encoding="utf-8"))
    output.mkdir(parents=True, exist_ok=True)
    tables = {**stack_tables(releases), **flag_tables(releases, notes), **tool_tables(releases, notes)}
    for name, lines in tables.items():
        text = "\n".join(["// Written by scripts/release_tables.py.", *lines, ""])
        # A table that is left alone causes no rebuild.
        if not (output / name).exists() or (output / name).read_text(encoding="utf-8") != text:
            (output / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        write_tables(Path(sys.argv[1]), Path(sys.argv[2]))
    except (DataError, OSError) as error:
        sys.exit(f"release_tables.py: {error}")
