"""Asks trainplan about a case."""

from __future__ import annotations

import json
import shlex
import subprocess
import tempfile
from dataclasses import dataclass, replace

from ..case import Case, Json
from .features import STOPPING_WARNINGS


@dataclass(frozen=True)
class Program:
    path: str

    def output(self, *words: str) -> str:
        done = subprocess.run([self.path, *words], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode > 1:
            raise ChildProcessError(f"{words[0]} ended with status {done.returncode}: {done.stderr.strip()[:300]}")
        return done.stdout

    def ask(self, command: str, case: Case, *words: str) -> Json:
        options = ["--no-config", "--format", "json", "--stack", case.stack, "--entry", case.entry,
                   "--world-size", str(case.world_size)]
        options += [word for name, value in case.env.items() for word in ("--env", f"{name}={value}")]
        answer: Json = json.loads(self.output(command, *options, *words))
        return answer

    def findings(self, case: Case) -> list[Json]:
        """The errors and warnings of all of a case's launches, one for each rule."""
        by_rule = {found["rule"]: found for argv in [*case.after, case.argv]
                   for found in self.ask("check", case, "--", *argv)["configs"][0]["diagnostics"]}
        return [found for found in by_rule.values() if found["severity"] != "note"]

    def obstacles(self, case: Case) -> list[Json]:
        """The findings which say that the job will not train, or may not."""
        return [it for it in self.findings(case) if it["severity"] == "error" or it["rule"] in STOPPING_WARNINGS]

    def fixed(self, case: Case, rule: str) -> Case | None:
        """The case with the rule's first fix. Only flags in a file get edits."""
        text = shlex.join(case.argv).encode()
        with tempfile.NamedTemporaryFile(suffix=".flags") as file:
            file.write(text)
            file.flush()
            diagnostics = self.ask("check", case, file.name)["configs"][0]["diagnostics"]
        fixes = [fix for found in diagnostics if found["rule"] == rule for fix in found["fixes"]]
        if not fixes:
            return None
        for edit in reversed(fixes[0]["edits"]):
            text = text[:edit["start"]] + edit["text"].encode() + text[edit["end"]:]
        return replace(case, argv=shlex.split(text.decode().replace("\\\n", " ")))
