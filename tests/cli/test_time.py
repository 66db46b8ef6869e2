"""The step's time in `plan`, `diff` and `fit`, the chips that it is for, and the script that calibrates it."""

import json
import re
import subprocess
import sys
import unittest

from harness import FLAGS, PROGRAM, ROOT, CommandTest, validate

LLAMA = str(ROOT / "configs/llama2-7b.yaml")
NPU = ["--device", "Ascend910B3"]


class TimeTest(CommandTest):
    def step(self, *words):
        return self.plan(*words)["step"]

    def test_the_figures_of_a_step_agree(self):
        plan = self.plan(*NPU, LLAMA)
        step, args = plan["step"], plan["args"]
        self.assertAlmostEqual(sum(step["terms"].values()), step["seconds"], places=4)
        self.assertLess(step["low_seconds"], step["seconds"])
        self.assertAlmostEqual(step["low_seconds"] * step["high_seconds"], step["seconds"] ** 2, places=3)
        tokens = args["global_batch_size"] * args["seq_length"]
        self.assertEqual(step["tokens_per_second"], round(tokens / step["seconds"]))
        self.assertAlmostEqual(step["total_seconds"], step["seconds"] * args["train_iters"], delta=1)
        per_token = 6 * (plan["total_parameters"] - 32000 * 4096) + 6 * 32 * 4096 * args["seq_length"]
        self.assertAlmostEqual(step["mfu"], per_token * tokens / step["seconds"] / 8 / 294.912e12, delta=0.002)

    def test_only_a_named_chip_has_a_step(self):
        self.assertIsNone(self.step(LLAMA))
        self.assertIsNone(self.step("--device-memory", "64GiB", LLAMA))
        calibrated, nominal = self.step(*NPU, LLAMA), self.step("--device", "A3", LLAMA)
        self.assertEqual((calibrated["basis"], nominal["basis"]), ("calibrated", "nominal"))
        self.assertLess(*(step["high_seconds"] / step["seconds"] for step in (calibrated, nominal)))

    def test_text_and_html_draw_the_terms(self):
        seconds = self.step(*NPU, LLAMA)["terms"]["compute"]
        text = self.trainplan("plan", "--format", "text", *NPU, LLAMA).stdout
        self.assertRegex(text, rf"compute +{seconds:.2f} s +[\d.]+% +#+\n")
        page = self.trainplan("plan", "--format", "html", *NPU, LLAMA).stdout
        widths = re.findall(r'width:([\d.]+)%', re.search(r'<div class="bar step">.*?</div>', page)[0])
        self.assertAlmostEqual(sum(map(float, widths)), 100, delta=0.5)
        self.assertIn("Each pass has its estimated length", page)

    def test_diff_anchors_both_sides_to_the_first(self):
        change = ["--", "--micro-batch-size", "2"]
        ratio = self.step(*NPU, LLAMA, *change)["seconds"] / self.step(*NPU, LLAMA)["seconds"]
        done = self.trainplan("diff", "--format", "json", *NPU, "--measured-step", "10", LLAMA, *change)
        changes = validate(json.loads(done.stdout), "diff-report")["changes"]
        seconds = next(it for it in changes if (it["section"], it["name"]) == ("time", "seconds"))
        self.assertEqual(seconds["a"], 10)
        self.assertAlmostEqual(seconds["b"], 10 * ratio, places=4)
        self.assertRegex(self.trainplan("diff", *NPU, LLAMA, *change).stdout, r"Time, estimated\n +seconds .* s .*%")
        for wrong in ("0", "nan", "fast"):
            done = self.trainplan("plan", *NPU, "--measured-step", wrong, LLAMA, status=2)
            self.assertIn("takes seconds", done.stderr)

    def test_fit_finds_the_fewest_nodes(self):
        job = ["--device", "Ascend910B4", "--keep", "swap-optimizer", "--devices-per-node", "2", LLAMA]
        done = self.trainplan("fit", "--format", "json", "--fewest-nodes", *job)
        report = validate(json.loads(done.stdout), "fit-report")
        sizes = report["by_nodes"]
        self.assertGreater(sizes[0]["nodes"], 1)
        self.assertEqual(report["world_size"], 2 * sizes[0]["nodes"])
        self.assertEqual(report["proposals"][0]["estimated_step"], sizes[0]["estimated_step"])
        self.assertLess(sizes[-1]["estimated_step"]["seconds"], sizes[0]["estimated_step"]["seconds"] / 2)
        self.trainplan("fit", "--nodes", str(sizes[0]["nodes"] - 1), *job, status=1)

    def test_the_fewest_nodes_bring_no_error_of_their_own(self):
        config = str(ROOT / "configs/llama3-70b.yaml")
        done = self.trainplan("fit", "--device", "Ascend910B4", "--fewest-nodes", config)
        self.assertIn("The job fits on 3 nodes", done.stdout)
        self.assertEqual(done.stderr, "")

    def test_names_that_people_say(self):
        def device(*words):
            return self.plan("--device", *words, LLAMA)["device"]

        self.assertEqual(device("Atlas A3")["chip"], "Ascend910_9382")
        self.assertEqual(device("910b4-1")["memory_bytes"], 64 * 2**30)
        self.assertEqual(device("910B", "--device-memory", "32GiB")["chip"], "Ascend910B4")
        self.assertEqual(device("A2", "--device-memory", "64GiB")["chip"], "Ascend910B3")
        for name in ("910B", "A2", "950", "A100"):
            self.assertIn("differ in memory", self.trainplan("plan", "--device", name, LLAMA, status=2).stderr)

    def test_a_profile_is_a_chip_with_other_figures(self):
        job = ["--world-size", "32", LLAMA]
        expected = self.step(*NPU, "--assume", "network-bandwidth=2", *job)
        self.assertGreater(expected["seconds"], self.step(*NPU, *job)["seconds"])
        text = "device: <ours>\nprofiles:\n  <ours>: {like: 910B3, memory: 48GiB, network_bandwidth: 2}\n"
        config = ["--config", self.write("project.yaml", text)]
        plan = self.plan(*config, *job)
        self.assertEqual((plan["step"], plan["device"]["chip"]), (expected, "<ours>"))
        self.assertEqual(plan["device"]["memory_bytes"], 48 * 2**30)
        self.assertNotIn("<ours>", self.trainplan("plan", "--format", "html", *config, *job).stdout)
        for profile, cause in (("{flops: 1}", "needs `like`"), ("{like: H100, speed: 1}", "'speed' is no figure"),
                               ("{like: H100, flops: -1}", "flops takes"), ("{like: TPU}", "not known")):
            self.write("project.yaml", f"profiles:\n  ours: {profile}\n")
            self.assertRegex(self.trainplan("plan", *config, *job, status=2).stderr, f"project.yaml:2:.*{cause}")

    def test_calibration_recovers_the_efficiency_that_made_its_runs(self):
        runs = []
        for hidden in (8192, 16384):
            argv = [*FLAGS.split(), "--hidden-size", str(hidden)]
            truth = "matmul-efficiency=60,matmul-ramp=120,memory-efficiency=75,launch=20"
            step = self.step("--stack=megatron", "--device=H100", "--world-size=1", "--assume", truth, "--", *argv)
            runs.append({"id": str(hidden), "family": str(hidden), "stack": "megatron", "device": "H100", "argv": argv,
                         "world_size": 1, "devices_per_node": 1, "measured": {"step_seconds": step["seconds"]}})
        self.write("runs.jsonl", "\n".join(map(json.dumps, runs)))
        done = subprocess.run([sys.executable, ROOT / "scripts/calibrate.py", PROGRAM, "runs.jsonl", "--rounds", "2",
                               "--output", "out.inc"], cwd=self.folder, capture_output=True, text=True, check=True)
        fitted = dict(re.findall(r"k_(\w+)\{\n  .matmul = ([\d.]+)", (self.folder / "out.inc").read_text()))
        self.assertAlmostEqual(float(fitted["hopper"]), 0.6, delta=0.03)
        self.assertEqual(fitted["ampere"], "0.78")
        self.assertIn("family was left out", done.stdout)


if __name__ == "__main__":
    unittest.main()
