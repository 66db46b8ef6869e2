#!/usr/bin/env python3
"""Print lib/check/other_releases.inc: the flags that only earlier or later releases have.

Usage: other_releases.py MEGATRON_GIT MINDSPEED_GIT MINDSPEED_LLM_GIT

It searches the text of each tag for add_argument calls, so flags that are made from dataclasses are missed.
"""

import re
import subprocess
import sys

from release_files import FOLDER, read_releases
from release_tables import flags_of

CALL = re.compile(r"""add_argument\(\s*['"](--[\w-]+)['"]""")

# The stack's constant, the stacks whose flags it knows, the files that define flags, then earlier and later
# tags, each nearest first.
PROJECTS: list[tuple[str, list[str], str, list[str], list[str]]] = [
    (
        "k_megatron",
        ["megatron"],
        r"megatron/(training/)?arguments\.py",
        [f"core_v0.{minor}.0" for minor in range(11, 3, -1)] + ["23.06", "v2.5"],
        [f"core_v0.{minor}.0" for minor in range(13, 20)],
    ),
    (
        "k_mindspeed",
        ["megatron", "mindspeed"],
        r"mindspeed/(arguments|features_manager/.*)\.py",
        ["v2.3.0_core_r0.12.1", "v2.2.0_core_r0.12.1", "v2.1.0_core_r0.12.1", "v2.0.0_core_r0.8.0"],
        [],
    ),
    (
        "k_llm",
        ["megatron", "mindspeed", "mindspeed-llm"],
        r"(mindspeed_llm|modellink)/(training/arguments|features_manager/.*)\.py",
        ["v2.3.0", "v2.2.0", "v2.1.0", "v2.0.0", "v1.0.0"],
        ["v26.1.0"],
    ),
]


def git(repository: str, *words: str) -> str:
    return subprocess.run(["git", "-C", repository, *words], capture_output=True, text=True, check=True).stdout


def flags_at(repository: str, tag: str, files: str) -> set[str]:
    paths = [path for path in git(repository, "ls-tree", "-r", "--name-only", tag).split() if re.fullmatch(files, path)]
    return set(CALL.findall(git(repository, "show", *(f"{tag}:{path}" for path in paths))))


def main() -> None:
    if len(sys.argv) != 1 + len(PROJECTS):
        sys.exit(__doc__)
    print("// Written by scripts/other_releases.py.")
    for repository, (stack, names, files, earlier, later) in zip(sys.argv[1:], PROJECTS):
        known = [release for release in read_releases(FOLDER) if release.is_default and release.name in names]
        seen = {spelling for release in known for spelling in flags_of(release)}
        for tag in later + earlier:
            flags = sorted(flags_at(repository, tag, files) - seen)
            seen.update(flags)
            version = re.sub(r"^(core_)?v|_core.*", "", tag)
            for flag in flags:
                print(f'{{"{flag}", {stack}, "{version}", {"k_later" if tag in later else "k_earlier"}}},')


if __name__ == "__main__":
    main()
