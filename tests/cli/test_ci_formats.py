"""What GitHub and GitLab need of a report, beyond its being well formed."""

import json
import unittest
from xml.etree import ElementTree

from harness import FLAGS, CommandTest, script


class CiFormats(CommandTest):
    def test_junit_cases_have_distinct_names(self):
        launch = f"torchrun --nproc_per_node 8 pretrain_gpt.py {FLAGS} --tensor-model-parallel-size $tp"
        self.write("a.sh", f"for tp in 1 3 2; do {launch}; done\n")
        self.write("a.sh:1 (2)", "")
        shown = self.trainplan("check", "--format", "junit", "a.sh", "a.sh:1 (2)", status=2).stdout
        cases = ElementTree.fromstring(shown).iter("testcase")
        self.assertEqual([(case.get("name"), case.find("failure") is not None) for case in cases],
                         [("a.sh:1", False), ("a.sh:1 (2)", True), ("a.sh:1 (3)", False), ("a.sh:1 (2) (2)", False)])

    def sarif_place(self, *words, **options):
        shown = self.trainplan("check", "--format", "sarif", *words, status=1, **options).stdout
        self.assertNotIn("%3C", shown)
        [result] = [result for result in json.loads(shown)["runs"][0]["results"] if result["ruleId"] == "invalid-value"]
        return result["locations"][0]

    def test_sarif_gives_a_uri_only_to_files(self):
        self.write("a.sh", script())
        command_line = {"logicalLocations": [{"name": "command line"}]}
        self.assertEqual(self.sarif_place("--", *FLAGS.split(), "--seed", "x"), command_line)
        self.assertEqual(self.sarif_place("a.sh", "--", "--seed", "x"),
                         {"physicalLocation": {"artifactLocation": {"uri": "a.sh"}}, **command_line})
        self.assertEqual(self.sarif_place("-", stdin=script("--seed x")),
                         {"logicalLocations": [{"name": "standard input"}]})

    def test_github_gets_errors_first_and_is_told_of_those_it_hides(self):
        self.write("a.sh", script("--seed 1 --seed 2"))
        for index in range(10):
            self.write(f"b{index}.sh", script("--seed x"))

        def lines():
            done = self.trainplan("check", "--format", "github", "--stack", "megatron", ".", status=1)
            return done.stdout.splitlines()

        self.assertEqual([line.split()[0] for line in lines()], ["::error"] * 10 + ["::warning"])
        self.write("c.sh", script("--seed x"))
        *_, hidden, _, notice = lines()
        self.assertRegex(hidden, r"\A::error file=c.sh,.*::c.sh:4:\d+: --seed takes")
        self.assertRegex(notice, r"\A::notice .*first 10 annotations.*11 errors, 1 warning and 0 notes")

    def test_github_is_given_no_file_for_standard_input(self):
        shown = self.trainplan("check", "--format", "github", "-", stdin=script("--seed x"), status=1).stdout
        self.assertTrue(shown.startswith("::error title=invalid-value::"), shown)


if __name__ == "__main__":
    unittest.main()
