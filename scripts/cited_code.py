#!/usr/bin/env python3
"""Lists the rules whose cited code differs in a checkout from all that they were checked against.

For a new release, that list is the work to do. The exit status is 1 if it is not empty.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from release_files import FOLDER, DataError, Release, read_releases


@dataclass(frozen=True)
class Citation:
    """An entry of `trainplan reference checkout`. Each variant of a rule has its own."""

    rule: str
    upstream: str
    upstream_names: list[str]
    releases: list[str]
    # Whether the cited project is among the checkouts, and None if the cited code is not there.
    is_in_view: bool
    fingerprint: str | None


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", metavar="NAME@VERSION", help="the release whose rules are meant")
    parser.add_argument("checkouts", nargs="+", metavar="DIR", help="a checkout of it, or of a project under it")
    parser.add_argument("--record", action="store_true",
                        help="the checkouts are this release: record that the rules with unchanged code hold on it")
    parser.add_argument("--confirm", nargs="+", default=[], metavar="RULE",
                        help="record these too: you have read their code in the checkouts, and they hold")
    parser.add_argument("--releases", type=Path, default=FOLDER, metavar="DIR", help="in place of releases/")
    return parser.parse_args()


def read_citations(release: Release, checkouts: list[str]) -> list[Citation]:
    program = os.environ.get("TRAINPLAN", str(FOLDER.parent / "build/bin/trainplan"))
    output = subprocess.run([program, "reference", "checkout", *checkouts], stdout=subprocess.PIPE, check=True).stdout
    citations = [Citation(**entry) for entry in json.loads(output)["citations"] if release.label in entry["releases"]]
    if not citations:
        raise DataError(f"{program} does not know {release.label}; build it again")
    return citations


def compare(options: argparse.Namespace) -> bool:
    releases = {release.label: release for release in read_releases(options.releases)}
    if options.release not in releases:
        raise DataError(f"there is no release {options.release}; choose from {', '.join(releases)}")
    release = releases[options.release]
    citations = read_citations(release, options.checkouts)
    # What holds on one stack need not on another, whose patches can replace the cited code.
    records = {label: other.checked_rules() for label, other in releases.items() if other.name == release.name}

    found = {c.rule: c.fingerprint for c in citations if c.is_in_view}
    for rule in options.confirm:
        if not found.get(rule):
            raise DataError(f"{rule} is no rule of {release.label} whose cited code is in these checkouts")
    record = {c.rule: records[release.label][c.rule] for c in citations if c.rule in records[release.label]}
    counts: Counter[str] = Counter()
    for citation in sorted(citations, key=lambda citation: citation.upstream):
        rule = citation.rule
        fingerprint = found.get(rule)
        known = {records[label].get(rule) for label in citation.releases if label in records}
        if rule not in found:
            verdict = "in other repositories"
        elif fingerprint is None:
            verdict = "missing"
        elif fingerprint in known or rule in options.confirm:
            verdict = "the same"
            if options.record or rule in options.confirm:
                record[rule] = fingerprint
        else:
            verdict = "changed" if any(known) else "never checked"
        counts[verdict] += 1
        if verdict not in ("the same", "in other repositories"):
            print(f"{verdict:14} {rule}  {' '.join([citation.upstream, *citation.upstream_names])}")
    if options.record or options.confirm:
        release.save_checked_rules(record)
    print(f"{len(citations)} rules:", ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return counts["the same"] == len(found)


if __name__ == "__main__":
    try:
        sys.exit(0 if compare(parse_options()) else 1)
    except (DataError, OSError, subprocess.CalledProcessError) as error:
        print(f"cited_code.py: {error}", file=sys.stderr)
        sys.exit(2)
