"""Asks trainplan about a case."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Callable

from ..case import Case, Json
from .features import STOPPING_WARNINGS

Checker = Callable[[Case], list[Json]]
"""Gives the errors and warnings of all of a case's launches."""


def checker_for(program: str) -> Checker:
    def check(case: Case) -> list[Json]:
        words = [program, "check", "--no-config", "--format", "json", "--stack", case.stack, "--entry", case.entry,
                 "--world-size", str(case.world_size)]
        words += [word for name, value in case.env.items() for word in ("--env", f"{name}={value}")]
        findings: dict[str, Json] = {}
        for argv in [*case.after, case.argv]:
            done = subprocess.run([*words, "--", *argv], stdin=subprocess.DEVNULL, capture_output=True, text=True)
            if not done.stdout.startswith("{"):
                raise ChildProcessError(f"check ended with status {done.returncode}: {done.stderr.strip()[:300]}")
            findings |= {found["rule"]: found for found in json.loads(done.stdout)["configs"][0]["diagnostics"]}
        return [found for found in findings.values() if found["severity"] != "note"]

    return check


def obstacles(findings: list[Json]) -> list[Json]:
    """Those which say that the job will not train, or may not."""
    return [found for found in findings if found["severity"] == "error" or found["rule"] in STOPPING_WARNINGS]
