"""Files that the first release read or wrote still mean the same."""

import json
import shutil
import unittest

from harness import ROOT, CommandTest, validate


class StoredFiles(CommandTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(ROOT / "tests/data/version-1", self.folder, dirs_exist_ok=True)

    def stored(self, name):
        return json.loads((self.folder / name).read_text())

    def changes(self, *words):
        report = validate(json.loads(self.trainplan("diff", "--format", "json", *words).stdout), "diff-report")
        return {(change["section"], change["name"]): (change.get("a"), change.get("b"))
                for change in report["changes"]}

    def test_the_project_file_ignores_rules_and_declares_flags(self):
        hidden = {"flag-repeated", "swap-modules-without-swap-attention", "unknown-flag"}
        self.assertLessEqual(hidden, set(self.rules("--no-config", "--stack", "mindspeed", "faulty.sh", status=1)))
        self.assertEqual(hidden & set(self.rules("faulty.sh", status=1)), set())

    def test_a_comment_ignores_its_finding(self):
        self.assertNotIn("unknown-flag", self.rules("job.flags"))

    def test_the_baseline_hides_every_finding_that_it_holds(self):
        findings = self.stored("baseline.json")["findings"]
        self.assertEqual(len(findings), 5)
        for finding in findings:
            source = finding["source"]
            self.assertIn(finding["rule"], self.rules(source, status=int(source.endswith(".sh"))))
            self.assertNotIn(finding["rule"], self.rules("--baseline", "baseline.json", source))

    def test_a_report_serves_as_a_baseline(self):
        report = validate(self.stored("report.json"), "check-report")
        known = {finding["rule"] for config in report["configs"] for finding in config["diagnostics"]}
        self.assertLessEqual(known, set(self.rules("faulty.sh", "job.flags", status=1)))
        self.assertEqual(known & set(self.rules("--baseline", "report.json", "faulty.sh", "job.flags")), set())

    def test_an_edited_line_comes_back_although_it_holds_a_secret(self):
        self.write("job.flags", (self.folder / "job.flags").read_text().replace("groups 4", "groups 2"))
        self.assertIn("query-groups-without-gqa", self.rules("--baseline", "baseline.json", "job.flags"))

    def test_the_configs_give_the_jobs_of_their_plans(self):
        for plan, config in (("swap.plan.json", "swap.yaml"), ("swap.plan.json", "start.sh"),
                             ("unknown.plan.json", "unknown.sh"), ("grid.plan.json", "grid.json")):
            validate(self.stored(plan), "plan")
            self.assertEqual(self.changes(plan, plan), {})
            # Estimates get better, and new rules come: the job of grid.json stops in its first step.
            found = self.changes("--ignore", "tp-2d-y-without-flash-attention", plan, config)
            changes = {(section, name): values for (section, name), values in found.items()
                       if section != "memory" and name != "warnings"}
            self.assertEqual(changes, {}, config)

    def test_diff_reads_every_section_of_a_plan(self):
        changes = self.changes("swap.plan.json", "swap.yaml", "--env", "NEW=1", "--", "--micro-batch-size", "2")
        peak = max(stage["memory"]["peak_bytes"] for stage in self.stored("swap.plan.json")["stages"])
        self.assertEqual(changes["arguments", "micro_batch_size"], (1, 2))
        self.assertEqual(changes["layout", "num_microbatches"], (16, 8))
        self.assertEqual(changes["memory", "peak_bytes"][0], peak)
        self.assertEqual([name for _, name in changes if "CUDA_DEVICE_MAX_CONNECTIONS" in name], [])
        self.assertEqual([values for (_, name), values in changes.items() if "NEW" in name], [(None, "1")])


if __name__ == "__main__":
    unittest.main()
