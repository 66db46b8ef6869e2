"""The maintainer's scripts for releases, on a copy of releases/ and a made-up upstream."""

import json
import os
import re
import shutil
import subprocess
import sys
import unittest

from harness import ROOT, CommandTest

sys.path.insert(0, str(ROOT / "scripts"))
from code_fingerprint import fingerprint_of_code, parse  # noqa: E402

SOURCE = '''
class Feature:
    def validate(self, args):
        """Checks the sizes."""
        if args.width > 1:
            assert args.depth % args.width == 0, "no multiple"
        elif args.mode in ['a', 'b']:
            raise ValueError('bad mode')
        assert args.rate > 0

def build(args):
    return args.depth
'''
OLD, NEW = "megatron@0.12.1", "megatron@0.12.9"


def fingerprint(text, symbol="Feature.validate", names=()):
    return fingerprint_of_code(parse(text), symbol, names)


class Fingerprints(unittest.TestCase):
    def test_the_definition_is_pinned(self):
        self.assertEqual(fingerprint("def f(a):\n    return 'x'\n", "f"), "eff3b459fd0733d2")

    def test_layout_comments_and_wording_do_not_count(self):
        for before, after in [("Checks the sizes.", "It's # other\n  text"), ('"no multiple"', "(\n f'{args.depth}')"),
                              ("'bad mode'", "'worse mode'"), ("['a', 'b']", '[\n"a",  # why\n"b",\n]'),
                              ("    ", "\t"), ("args.rate > 0", "args.rate \\\n>0  # it's (a rate"),
                              ("return args.depth", "pass")]:
            with self.subTest(after):
                self.assertEqual(fingerprint(SOURCE.replace(before, after)), fingerprint(SOURCE))

    def test_conditions_values_and_nesting_count(self):
        for before, after in [("> 1", ">= 1"), ("'b'", "'c'"), ("raise ValueError", "warn"),
                              ("assert args.rate", "    assert args.rate")]:
            with self.subTest(after):
                self.assertNotEqual(fingerprint(SOURCE.replace(before, after)), fingerprint(SOURCE))

    def test_names_narrow_a_function_to_whole_statements(self):
        def is_same(before, after):
            return fingerprint(SOURCE.replace(before, after), names=["mode"]) == fingerprint(SOURCE, names=["mode"])

        self.assertTrue(is_same("args.rate > 0", "args.rate > 1"))
        self.assertFalse(is_same("args.width > 1", "args.width > 2"))
        self.assertFalse(is_same("assert args.rate > 0", "args.mode = 'c'"))

    def test_what_is_not_there_has_none(self):
        self.assertEqual(fingerprint(SOURCE, "validate"), fingerprint(SOURCE))
        self.assertIsNone(fingerprint(SOURCE, "Other.validate"))
        self.assertIsNone(fingerprint(SOURCE, names=["mode", "height"]))
        self.assertIsNone(fingerprint("def (((\n'''\0", "validate"))


class NewRelease(CommandTest):
    def setUp(self):
        super().setUp()
        self.releases = self.folder / "releases"
        shutil.copytree(ROOT / "releases", self.releases)
        with open(self.releases / "releases.txt", "a") as rows:
            rows.write(NEW + "\n")
        self.dump = json.loads((self.releases / OLD / "flags.json").read_text())
        self.add_flag({"names": ["--brand-new"], "dest": "brand_new", "group": "a group", "type": "int", "default": 3})
        self.write("old/code.py", SOURCE)
        self.write("new/code.py", SOURCE.replace("args.rate > 0", "args.rate >= 0"))

    def add_flag(self, flag):
        self.dump["flags"].append(flag)
        self.write(f"releases/{NEW}/flags.json", json.dumps(self.dump))

    def run_script(self, name, *words, status=0):
        done = subprocess.run([sys.executable, "-B", ROOT / "scripts" / name, *words], cwd=self.folder, text=True,
                              capture_output=True, env={**os.environ, "TRAINPLAN": "./program"})
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def cite(self, *rules):
        """Stands in for a trainplan that was built with these rules."""
        citations = [{"rule": rule, "upstream": f"Megatron-LM:code.py:{symbol}", "upstream_names": names,
                      "releases": releases} for rule, symbol, names, releases in rules]
        self.write("program", f"#!/bin/sh\necho '{json.dumps(citations)}'\n")
        (self.folder / "program").chmod(0o755)

    def compare(self, release, checkout, *words, status=0):
        return self.run_script("cited_code.py", release, "--releases", "releases", "--megatron", checkout, *words,
                               status=status)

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
        self.cite(("mode", "validate", ["mode"], both), ("rate", "validate", ["rate"], both))
        self.assertIn("2 never checked", self.compare(OLD, "old", "--record", status=1))
        self.assertEqual(self.record(OLD), [])
        self.compare(OLD, "old", "--confirm", "mode", "rate")

        self.assertEqual(self.compare(NEW, "new", status=1).splitlines(),
                         ["changed        rate  Megatron-LM:code.py:validate rate", "2 rules: 1 the same, 1 changed"])
        self.assertFalse((self.releases / NEW / "checked_rules.txt").exists())
        self.compare(NEW, "new", "--record", status=1)
        self.assertEqual(self.record(NEW), ["mode"])
        self.compare(NEW, "new", "--confirm", "rate")
        self.assertEqual(self.record(NEW), ["mode", "rate"])

    def test_a_variant_is_not_vouched_for_by_another(self):
        self.cite(("depth", "build", [], [OLD]), ("depth", "build", [], [NEW]), ("gone", "lost", [], [NEW]))
        self.compare(OLD, "old", "--confirm", "depth")
        self.assertIn("2 rules: 1 never checked, 1 missing", self.compare(NEW, "new", "--record", status=1))
        self.assertEqual(self.record(NEW), [])
        self.assertIn("gone is no rule", self.compare(NEW, "new", "--confirm", "gone", status=2))


class Records(CommandTest):
    def test_each_entry_is_a_cited_rule_with_a_fingerprint(self):
        citations = json.loads(self.trainplan("reference", "citations").stdout)
        cited = {(release, citation["rule"]) for citation in citations for release in citation["releases"]}
        for record in ROOT.glob("releases/*/checked_rules.txt"):
            for rule, digest in (line.split() for line in record.read_text().splitlines()[1:]):
                self.assertIn((record.parent.name, rule), cited)
                self.assertTrue(re.fullmatch("[0-9a-f]{16}", digest), rule)


if __name__ == "__main__":
    unittest.main()
