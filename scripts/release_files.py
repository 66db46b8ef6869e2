"""Reads the list of releases in releases/, and reads and writes each one's record of checked rules."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).resolve().parent.parent / "releases"
# The name of each project's stack, and of its repository. Each project stands on those before it.
PROJECTS = {"megatron": "Megatron-LM", "mindspeed": "MindSpeed", "mindspeed-llm": "MindSpeed-LLM"}


class DataError(Exception):
    """Something that the maintainer must mend."""


@dataclass(frozen=True)
class Release:
    name: str
    version: str
    # The version of each project in the stack, Megatron-LM's first.
    versions: tuple[tuple[int, ...], ...]
    is_default: bool
    folder: Path

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    def checked_rules(self) -> dict[str, str]:
        """For each rule that holds here, the fingerprint of the code that it was checked against."""
        return read_pairs(self.folder / "checked_rules.txt")

    def save_checked_rules(self, fingerprints: dict[str, str]) -> None:
        lines = [f"{rule} {fingerprint}\n" for rule, fingerprint in sorted(fingerprints.items())]
        header = "# Written by scripts/cited_code.py.\n"
        (self.folder / "checked_rules.txt").write_text(header + "".join(lines), encoding="utf-8")


def read_lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return [line for line in lines if line.strip() and not line.startswith("#")]


def read_pairs(path: Path) -> dict[str, str]:
    """The rest of each line, by its first word."""
    return {key: rest.strip() for key, _, rest in (line.partition(" ") for line in read_lines(path))}


def release_from(row: str, folder: Path) -> Release:
    words = row.split()
    labels = [word.partition("@") for word in words if word != "default"]
    if not labels or [name for name, _, _ in reversed(labels)] != list(PROJECTS)[:len(labels)]:
        raise DataError(f"releases.txt: '{row}' must name a release and then each one under it, down to megatron")
    numbers = [version.split(".") for _, _, version in reversed(labels)]
    if not all(len(parts) == 3 and all(map(str.isdigit, parts)) for parts in numbers):
        raise DataError(f"releases.txt: '{row}' must give each version as three numbers")
    versions = tuple(tuple(map(int, parts)) for parts in numbers)
    return Release(labels[0][0], labels[0][2], versions, "default" in words, folder / words[0])


def read_releases(folder: Path) -> list[Release]:
    """By project, and then from the oldest to the newest."""
    releases = [release_from(row, folder) for row in read_lines(folder / "releases.txt")]
    for name in PROJECTS:
        if sum(release.is_default for release in releases if release.name == name) != 1:
            raise DataError(f"releases.txt: exactly one release of {name} must be the default")
    known = {release.versions for release in releases}
    for release in releases:
        if len(release.versions) > 1 and release.versions[:-1] not in known:
            raise DataError(f"releases.txt: the releases under {release.label} need a row of their own")
    if len({release.label for release in releases}) < len(releases):
        raise DataError("releases.txt: a release has two rows")
    return sorted(releases, key=lambda release: (len(release.versions), release.versions[::-1]))
