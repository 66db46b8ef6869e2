"""`trainplan fit`, held to what `check` and `plan` say of its proposals."""

import json
import unittest

from harness import FLAGS, ROOT, CommandTest, script, validate

LLAMA = str(ROOT / "configs/llama2-7b.yaml")
MIXTRAL = str(ROOT / "configs/mixtral-8x7b.sh")
DENSE = ("--num-layers 30 --hidden-size 4096 --num-attention-heads 32 --seq-length 4096 --max-position-embeddings 4096 "
         "--micro-batch-size 1 --train-iters 100 --lr 1e-4 --bf16 --mock-data --eval-iters 0 --use-flash-attn "
         "--tokenizer-type NullTokenizer --vocab-size 31999").split()
BATCH = ["--global-batch-size", "64"]
NPU = ["--device", "Ascend910B3"]


def changed(proposal):
    return {change["flag"]: change["to"] for change in proposal["changes"]}


class FitTest(CommandTest):
    def fit(self, *words, **options):
        return validate(json.loads(self.trainplan("fit", "--format", "json", *words, **options).stdout), "fit-report")

    def assert_holds(self, report, device):
        """Each proposal passes `check`, and `plan` agrees on its sizes, its model and its memory."""
        self.assertTrue(report["proposals"])
        job = ["--stack", report["stack"], "--world-size", str(report["world_size"]), *device]
        known = {found["rule"] for found in report["diagnostics"] if found["severity"] != "error"}
        layer_counts = set()
        for proposal in report["proposals"]:
            findings = self.report(*job, "--", *proposal["argv"])["configs"][0]["diagnostics"]
            raised = {found["rule"] for found in findings if found["severity"] != "note"}
            self.assertEqual(raised - known, set(proposal["new_warnings"]))
            plan = self.plan(*job, "--", *proposal["argv"])
            self.assertEqual(plan["stages"][proposal["fullest_stage"]]["memory"], proposal["memory"])
            self.assertEqual({stage["memory"]["fit"] for stage in plan["stages"]}, {"fits"})
            self.assertEqual(plan["args"]["global_batch_size"], report["global_batch_size"])
            for size in ("tp", "pp", "vpp", "cp", "ep", "dp", "num_microbatches"):
                self.assertEqual(plan["parallel"][size], proposal["parallel"][size])
            layer_counts.add(sum(len(chunk["layers"]) - len(chunk["noop"])
                                 for stage in plan["stages"] for chunk in stage["chunks"]))
            step = proposal["estimated_step"]
            self.assertAlmostEqual(sum(step["terms"].values()), step["seconds"], places=4)
        times = [proposal["estimated_step"]["seconds"] for proposal in report["proposals"]]
        self.assertEqual(times, sorted(times))
        sizes = {tuple(proposal["parallel"][size] for size in ("tp", "tp_y", "pp", "ep"))
                 for proposal in report["proposals"]}
        self.assertEqual(len(sizes), len(times))
        self.assertEqual(len(layer_counts), 1)
        return layer_counts.pop()

    def test_proposals_hold_for_a_dense_model_on_a_smaller_device(self):
        device = ["--device-memory", "24GiB"]
        report = self.fit(*device, "--top", "3", LLAMA)
        self.assertEqual(self.assert_holds(report, device), 32)
        self.assertGreater(report["current"]["excess_bytes"], 0)
        self.assertGreater(report["layouts_tried"], report["candidates_checked"])
        self.assertIn((2, 4), [(each["parallel"]["tp"], each["parallel"]["pp"]) for each in report["proposals"]])

    def test_proposals_hold_for_experts(self):
        report = self.fit(*NPU, "--top", "3", "--keep", "cp,mbs", MIXTRAL)
        self.assertEqual(self.assert_holds(report, NPU), 32)

    def test_a_large_cluster_needs_few_full_checks(self):
        report = self.fit(*NPU, str(ROOT / "configs/llama3-70b.yaml"))
        self.assertEqual(len(report["proposals"]), 5)
        self.assertGreater(report["layouts_tried"], 10000)
        self.assertLess(report["candidates_checked"], 500)

    def test_a_layout_that_the_new_world_size_breaks_is_fitted(self):
        report = self.fit(*NPU, "--world-size", "6", "--top", "2", LLAMA)
        self.assertIsNone(report["current"])
        self.assertIn("world-size-not-divisible", [found["rule"] for found in report["diagnostics"]])
        self.assertEqual(self.assert_holds(report, NPU), 32)

    def test_check_takes_a_job_on_gpus_for_megatrons_too(self):
        [config] = self.report("--device", "H100", "--world-size", "8", "--", *FLAGS.split())["configs"]
        self.assertEqual(config["stack"], "megatron")

    def test_a_job_on_gpus_gets_only_megatrons_flags_and_keeps_its_default_batch(self):
        device = ["--device", "A100-40GB"]
        report = self.fit(*device, "--world-size", "8", "--top", "3", "--", *DENSE)
        self.assertEqual((report["stack"], report["global_batch_size"]), ("megatron", 8))
        self.assertEqual(self.assert_holds(report, device), 30)

    def test_a_kept_flag_stays_whether_given_or_absent(self):
        kept = ["--keep", "tp,swap_attention", "--keep=--context-parallel-size"]
        report = self.fit("--device-memory", "32GiB", *kept, LLAMA)
        self.assertTrue(report["proposals"])
        for proposal in report["proposals"]:
            self.assertEqual((proposal["parallel"]["tp"], proposal["parallel"]["cp"]), (2, 1))
            self.assertIn("--swap-attention", proposal["argv"])

    def test_a_warning_comes_in_only_when_allowed(self):
        kept = ("tp,pp,cp,mbs,swap-attention,recompute-granularity,recompute-norm,recompute-activation-function,"
                "swap-optimizer,compress-optimizer,compress-dense,use-distributed-optimizer")
        job = ["--stack", "mindspeed", "--world-size", "1", "--keep", kept]
        flags = ["--", *DENSE, *BATCH, "--transformer-impl", "local"]
        closest = self.fit(*NPU, *job, *flags, status=1)["closest"]
        enough = closest["excess_bytes"] // 2**20 + 64 * 1024
        device = ["--device-memory", f"{enough - 512}MiB"]

        refused = self.fit(*device, *job, *flags, status=1)
        self.assertAlmostEqual(refused["closest"]["excess_bytes"] / 2**20, 512, delta=1)
        self.assertEqual([each["rule"] for each in refused["obstacles"] if each["can_be_allowed"]],
                         ["compress-activation-revalidated"])
        allowed = self.fit(*device, *job, "--allow", "compress-activation-revalidated", *flags)
        self.assert_holds(allowed, device)
        self.assertEqual(changed(allowed["proposals"][0]),
                         {"--compress-activation": "0", "--no-gradient-accumulation-fusion": ""})
        self.assertFalse(allowed["proposals"][0]["starts_on_stock"])

    def test_when_nothing_fits_it_says_by_how_much(self):
        words = ["--device-memory", "8GiB", "--world-size", "2", LLAMA]
        report = self.fit(*words, status=1)
        self.assertEqual(report["proposals"], [])
        shortfall = report["closest"]["excess_bytes"]
        text = self.trainplan("fit", *words, status=1).stdout
        self.assertIn(f"The closest is {shortfall / 2**30:.1f} GiB short", text)
        words[1] = f"{8 * 1024 + shortfall // 2**20 + 1}MiB"
        self.assertTrue(self.fit(*words)["proposals"])

    def test_assumptions_change_the_ranking(self):
        job = [*NPU, "--top", "1", "--keep", "cp,mbs", LLAMA]
        slow_links = self.fit("--assume", "node-bandwidth=1", *job)
        self.assertEqual(slow_links["assumptions"]["node-bandwidth"], {"value": 1, "unit": "GB/s"})
        self.assertEqual(slow_links["proposals"][0]["parallel"]["dp"], 1)
        self.assertGreater(self.fit(*job)["proposals"][0]["parallel"]["dp"], 1)
        no_host = self.fit("--device-memory", "28GiB", "--assume", "host-memory=0", "--keep", "cp,mbs", LLAMA)
        self.assertEqual({each["pinned_host_bytes"] for each in no_host["proposals"]}, {0})

    def test_output_is_the_same_each_time_and_keeps_secrets(self):
        path = self.write("job.sh", script("--wandb-exp-name $HF_TOKEN", "export HF_TOKEN=hf_abcdef123456"))
        for form in ("text", "json"):
            words = ["fit", *NPU, "--keep", "cp,mbs", "--format", form, path]
            done = self.trainplan(*words)
            self.assertEqual(done.stdout, self.trainplan(*words).stdout)
            self.assertNotIn("hf_abcdef123456", done.stdout + done.stderr)
        self.assertIn("${HF_TOKEN}", json.loads(done.stdout)["proposals"][0]["argv"])

    def test_an_error_that_no_layout_mends_stops_the_search(self):
        done = self.trainplan("fit", *NPU, LLAMA, "--", "--sequence-paralel", status=1)
        self.assertIn("unknown-flag", done.stderr)
        self.assertIn("No layout was tried", done.stdout)

    def test_a_search_past_its_limits_is_refused(self):
        vast = ("--num-layers 960 --hidden-size 15360 --num-attention-heads 960 --seq-length 983040 "
                "--max-position-embeddings 983040 --global-batch-size 15728640 --disable-bias-linear").split()
        for experts, message in [("8", "more layouts than the limit"), ("1920", "more choices of TP")]:
            with self.subTest(message):
                done = self.trainplan("fit", *NPU, "--world-size", "983040", "--", *DENSE, *vast,
                                      "--num-experts", experts, status=2)
                self.assertIn(message, done.stderr)

    def test_bad_requests_are_explained(self):
        for words, message in [
            ([LLAMA], "fit needs a device"),
            ([*NPU, "--", *DENSE], "fit needs a world size"),
            ([*NPU, "--keep", "swap-atention", LLAMA], "did you mean --swap-attention?"),
            ([*NPU, "--allow", "world-size-not-divisible", LLAMA], "--allow takes warnings"),
            ([*NPU, "--allow", "no-such-rule", LLAMA], "no-such-rule"),
            ([*NPU, "--assume", "flops=fast", LLAMA], "--assume flops takes a number"),
            ([*NPU, "--top", "0", LLAMA], "--top"),
            ([*NPU, LLAMA, "--", "--tokenizer-type", "PretrainedFromHF", "--tokenizer-name-or-path", "x"],
             "--tokenizer-size"),
        ]:
            with self.subTest(message):
                self.assertIn(message, self.trainplan("fit", *words, status=2).stderr)


if __name__ == "__main__":
    unittest.main()
