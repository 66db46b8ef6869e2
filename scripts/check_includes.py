#!/usr/bin/env python3
"""Compiles each source file and header by itself, since a unity build lets one file lean on another's includes."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def commands_by_file(build: Path) -> dict[Path, list[str]]:
    """The compiler and its options for each C++ source file that the build puts into a unit."""
    commands = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        if unit.parent.name == "Unity" and unit.suffix == ".cxx":
            words = shlex.split(entry["command"])
            for source in re.findall(r'^#include "(.+)"$', unit.read_text(), re.MULTILINE):
                commands[Path(source)] = words[:words.index("-o")]
    return commands


def add_headers(commands: dict[Path, list[str]]) -> None:
    """A header is compiled with the options of the nearest source file, unless some source includes it first."""
    first_includes = set()
    for source in commands:
        first = re.search(r'^#include ["<](.+)[">]', source.read_text(), re.MULTILINE)
        first_includes.add(first.group(1) if first else "")
    sources = list(commands)
    for folder in (ROOT / "app", ROOT / "lib", ROOT / "tests"):
        for header in folder.rglob("*.hpp"):
            if str(header.relative_to(folder)) not in first_includes:
                nearest = max(sources, key=lambda source: len(os.path.commonpath([source, header])))
                commands[header] = commands[nearest]


def errors_of(path: Path, command: list[str]) -> str:
    done = subprocess.run([*command, "-w", "-fsyntax-only", "-x", "c++", str(path)], capture_output=True, text=True)
    return f"{path.relative_to(ROOT)} does not compile by itself:\n{done.stderr}" if done.returncode else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of a configured unity build")
    commands = commands_by_file(parser.parse_args().build)
    if not commands:
        sys.exit("that is no unity build")
    add_headers(commands)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        errors = [text for text in pool.map(errors_of, commands, commands.values()) if text]
    print(*errors, f"{len(commands) - len(errors)} of {len(commands)} files compile by themselves", sep="\n")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
