#!/usr/bin/env python3
"""Compiles each source file and header by itself, since a unity build lets one file lean on another's includes."""

import argparse
import functools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PRECOMPILED = ["check/check.hpp", "engine/context.hpp", "engine/reader.hpp", "input/launch.hpp", "base/text.hpp"]
"""Parsing these takes most of the time. A file is given the first that it includes anyway, so none hides a fault."""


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


@functools.cache
def headers_of(path: Path) -> frozenset[str]:
    """Those of lib/ that it includes, directly or not."""
    names = [name for name in re.findall(r'^#include "(.+[.]hpp)"', path.read_text(), re.MULTILINE)
             if (ROOT / "lib" / name).exists()]
    return frozenset(names).union(*(headers_of(ROOT / "lib" / name) for name in names))


def precompile(header: str, command: list[str], folder: Path) -> Path:
    wrapper = folder / header.replace("/", "_")
    wrapper.write_text(f'#include "{header}"\n')
    subprocess.run([*command, "-w", "-O0", "-x", "c++-header", str(wrapper), "-o", f"{wrapper}.gch"], check=True)
    return wrapper


def errors_of(path: Path, command: list[str], wrappers: dict[str, Path]) -> str:
    first = [f"-include{wrapper}" for header, wrapper in wrappers.items() if header in headers_of(path)][:1]
    done = subprocess.run([*command, *first, "-w", "-O0", "-fsyntax-only", "-x", "c++", str(path)],
                          capture_output=True, text=True)
    return f"{path.relative_to(ROOT)} does not compile by itself:\n{done.stderr}" if done.returncode else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder of a configured unity build")
    commands = commands_by_file(parser.parse_args().build)
    if not commands:
        sys.exit("that is no unity build")
    add_headers(commands)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        wrappers = {name: precompile(name, commands[ROOT / "lib/check/check.cpp"], Path(folder))
                    for name in PRECOMPILED}
        errors = [text for text in pool.map(lambda path: errors_of(path, commands[path], wrappers), commands) if text]
    print(*errors, f"{len(commands) - len(errors)} of {len(commands)} files compile by themselves", sep="\n")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
