"""The maintainer's scripts for releases, on a copy of releases/."""

import json
import os
import shutil
import subprocess
import sys
import unittest

from harness import ROOT, CommandTest

OLD, NEW = "megatron@0.12.1", "megatron@0.12.9"


class NewRelease(CommandTest):
    def setUp(self):
        super().setUp()
        self.releases = self.folder / "releases"
        shutil.copytree(ROOT / "releases", self.releases)
        with open(self.releases / "releases.txt", "a") as rows:
            rows.write(NEW + "\n")
        self.dump = json.loads((self.releases / OLD / "flags.json").read_text())
        self.add_flag({"names": ["--brand-new"], "dest": "brand_new", "group": "a group", "type": "int", "default": 3})

    def add_flag(self, flag):
        self.dump["flags"].append(flag)
        self.write(f"releases/{NEW}/flags.json", json.dumps(self.dump))

    def run_script(self, name, *words, status=0):
        done = subprocess.run([sys.executable, "-B", ROOT / "scripts" / name, *words], cwd=self.folder, text=True,
                              capture_output=True, env={**os.environ, "TRAINPLAN": "./program"})
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def cite(self, *rules):
        """Stands in for a trainplan that was built with these rules. Each checkout is a file with its answer."""
        for index, checkout in enumerate(("old", "new")):
            citations = [{"rule": rule, "upstream": f"Megatron-LM:code.py:{rule}", "upstream_names": ["name"],
                          "releases": releases, "is_in_view": True, "fingerprint": fingerprints[index]}
                         for rule, releases, *fingerprints in rules]
            self.write(checkout, json.dumps({"citations": citations}))
        self.write("program", '#!/bin/sh\ncat "$3"\n')
        (self.folder / "program").chmod(0o755)

    def compare(self, release, checkout, *words, status=0):
        return self.run_script("cited_code.py", release, checkout, "--releases", "releases", *words, status=status)

    def record(self, release):
        return (self.releases / release / "checked_rules.txt").read_text().split()[4::2]

    def test_the_table_gains_one_row(self):
        self.run_script("release_tables.py", ROOT / "releases", "before")
        self.run_script("release_tables.py", "releases", "after")
        before, after = ((self.folder / name / "flags.inc").read_text().splitlines() for name in ("before", "after"))
        self.assertEqual(len(after), len(before) + 1)
        self.assertIn('{Kind::Int, flag::brand_new, "brand_new", "--brand-new", 0x2U, "a-group", "3", ""},', after)
        stacks = (self.folder / "after/stacks.inc").read_text()
        self.assertIn('{"megatron", "0.12.9", "Megatron-LM", 0x2U, {{{0, 12, 9}}}, {}},', stacks)

    def test_faulty_data_is_named(self):
        self.add_flag({"names": ["--odd"], "dest": "odd", "group": "a group", "type": "special", "default": None})
        self.assertIn("--odd has type special", self.run_script("release_tables.py", "releases", "out", status=1))
        self.write("releases/releases.txt", "mindspeed@26.0.0 default\n")
        self.assertIn("each one under it", self.run_script("release_tables.py", "releases", "out", status=1))

    def test_only_rules_with_the_same_code_carry_over(self):
        both = [OLD, NEW]
        self.cite(("mode", both, "a" * 16, "a" * 16), ("rate", both, "b" * 16, "c" * 16))
        self.assertIn("2 never checked", self.compare(OLD, "old", "--record", status=1))
        self.assertEqual(self.record(OLD), [])
        self.compare(OLD, "old", "--confirm", "mode", "rate")

        self.assertEqual(self.compare(NEW, "new", status=1).splitlines(),
                         ["changed        rate  Megatron-LM:code.py:rate name", "2 rules: 1 the same, 1 changed"])
        self.assertFalse((self.releases / NEW / "checked_rules.txt").exists())
        self.compare(NEW, "new", "--record", status=1)
        self.assertEqual(self.record(NEW), ["mode"])
        self.compare(NEW, "new", "--confirm", "rate")
        self.assertEqual(self.record(NEW), ["mode", "rate"])

    def test_a_variant_is_not_vouched_for_by_another(self):
        same = "a" * 16
        self.cite(("depth", [OLD], same, same), ("depth", [NEW], same, same), ("gone", [NEW], None, None))
        self.compare(OLD, "old", "--confirm", "depth")
        self.assertIn("2 rules: 1 never checked, 1 missing", self.compare(NEW, "new", "--record", status=1))
        self.assertEqual(self.record(NEW), [])
        self.assertIn("gone is no rule", self.compare(NEW, "new", "--confirm", "gone", status=2))


if __name__ == "__main__":
    unittest.main()
