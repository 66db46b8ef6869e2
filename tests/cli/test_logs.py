"""A job's log as an input, and as the run that estimates are anchored to."""

import json
import lzma
import os
import re
import unittest

from harness import ROOT, CommandTest, validate

RUNS = [json.loads(line) for line in lzma.open(ROOT / "tests/data/logs/runs.jsonl.xz", "rt")]
LLAMA = str(ROOT / "configs/llama2-7b.yaml")
NPU = ["--device", "Ascend910B3"]
GIB = 2**30
CUDA_FULL = ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of "
             "79.11 GiB of which 1.00 GiB is free. Of the allocated memory 75.00 GiB is allocated by PyTorch")
NPU_FULL = ("RuntimeError: NPU out of memory. Tried to allocate 512.00 MiB (NPU 0; 29.50 GiB total capacity; "
            "26.00 GiB already allocated; 26.00 GiB current active; 0.20 GiB free)")


def block(values):
    """As the stacks print their arguments."""
    lines = [f"  {name} {'.' * (48 - len(name))} {value}" for name, value in sorted(values.items())]
    return "\n".join([f"{'-' * 24} arguments {'-' * 24}", *lines, f"{'-' * 20} end of arguments {'-' * 21}", ""])


def iterations(*milliseconds, batch=32):
    return "".join(f" iteration {number}/ 9 | elapsed time per iteration (ms): {time} | global batch size: {batch} |\n"
                   for number, time in enumerate(milliseconds, 1))


def traceback(last, rank=0):
    lines = ["Traceback (most recent call last):", '  File "train.py", line 7, in step', "    raise KeyError", last]
    return "".join(f"[rank{rank}]: {line}\n" for line in lines)


class LogTest(CommandTest):
    def block_of(self, *words):
        plan = self.plan(*words)
        return block(plan["args"] | {"world_size": plan["world_size"]})

    def findings(self, *words, **options):
        return self.report(*words, **options)["configs"][0]["diagnostics"]

    def fit(self, *words, **options):
        return validate(json.loads(self.trainplan("fit", "--format", "json", *words, **options).stdout), "fit-report")

    def test_real_logs_give_their_release_and_their_job(self):
        self.assertEqual(len({run["stack"] for run in RUNS}), 16)
        for number, run in enumerate(RUNS):
            with self.subTest(number=number, stack=run["stack"]):
                logged = self.plan(self.write("job.log", run["log"]))
                own = self.plan("--stack", run["stack"], "--world-size", str(run["world_size"]), "--tokenizer-size",
                                "128", *(["--entry", run["entry"]] if run["entry"] else []), "--", *run["argv"])
                for key in ("stack", "stack_version", "args", "parallel", "stages"):
                    self.assertEqual(logged[key], own[key], key)
                self.assertLessEqual(*({found["rule"] for found in plan["diagnostics"]} for plan in (logged, own)))
                self.assertIsNone(logged["launch"])

    def test_prefixes_colours_and_other_ranks_change_nothing(self):
        text = next(run["log"] for run in RUNS if run["stack"] == "mindspeed-llm@26.1.0")
        lines = text.splitlines()
        forms = {
            "slurm-7.out": "".join(f" 0: {line}\n 3: loading ...\n" for line in lines),
            "tee.txt": "".join(f"[default0]:{line}\r\n" for line in lines),
            "stdout": "".join(f"2026-01-01T00:00:00Z \x1b[36mnode-0\x1b[0m {line}\n" for line in lines),
            "bars.log": "".join(f" 50%|#####\r{line}\n" for line in lines) + "\0" * 99,
            "joined.log": re.sub(r"(\. (?:\d+|True|False|None))$", r"\1[W] rank 3 waits", text, flags=re.MULTILINE),
            "wide.log": text.encode("utf-16"),
            "restarted.log": RUNS[0]["log"] + traceback("ValueError: old") + text,
        }
        expected = self.plan(self.write("job.log", text))
        for name, content in forms.items():
            with self.subTest(name):
                plan = self.plan(self.write(name, content))
                self.assertEqual((plan["args"], plan["stages"]), (expected["args"], expected["stages"]))
        self.assertEqual(self.plan("-", stdin=text)["args"], expected["args"])

    def test_check_names_the_first_cause(self):
        text = self.block_of(LLAMA)
        text += traceback("torch.distributed.DistBackendError: peer left", 1) + traceback("ZeroDivisionError: by zero")
        failure = self.findings(self.write("job.log", text), status=1)[-1]
        self.assertEqual((failure["rule"], failure["location"]["line"]), ("run-failed", text.count("\n")))
        self.assertIn("before it logged a step: ZeroDivisionError: by zero", failure["message"])

    def test_a_late_fault_is_shown_at_its_line_and_never_fixed(self):
        text = self.block_of("--ignore", "train", LLAMA, "--", "--eval-iters", "1", "--eval-interval", "0")
        findings = self.findings(self.write("job.log", text), status=1)
        errors = [found for found in findings if found["severity"] == "error"]
        self.assertTrue(errors)
        for found in errors:
            self.assertIn("_interval ...", text.splitlines()[found["location"]["line"] - 1])
            self.assertEqual(found["fixes"], [])
        self.trainplan("check", "--fix", "--unsafe-fixes", "job.log", status=1)
        self.write("good.log", self.block_of(LLAMA))
        self.assertIn("cannot edit a log", self.trainplan("fit", *NPU, "--apply", "1", "good.log", status=2).stderr)
        self.assertEqual((self.folder / "job.log").read_text(), text)

    def test_what_a_job_lived_through_is_no_failure(self):
        start = self.block_of(LLAMA)
        for tail in (traceback("OSError: retrying") + iterations(9, 9),
                     "Exception ignored in x\n" + traceback("OSError"), "WARNING: ImportError: no flash attention\n"):
            self.assertEqual(self.rules(self.write("job.log", start + tail)), [], tail)
        stopped = start + iterations(9) + "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=1.0\n"
        self.assertEqual(self.rules(self.write("job.log", stopped), status=1), ["run-failed"])

    def test_flags_after_a_log_are_checked_like_any(self):
        self.write("job.log", self.block_of(LLAMA) + iterations(9, 9))
        self.assertTrue(self.rules("job.log", "--", "--tensor-model-parallel-size", "3", status=1))

    def test_a_fork_gets_no_error_for_its_flags(self):
        plan = self.plan("--ignore", "train", LLAMA, "--", "--eval-iters", "1", "--eval-interval", "0")
        values = plan["args"] | {"world_size": 8} | {f"our_flag_{number}": 1 for number in range(30)}
        findings = self.findings(self.write("job.log", block(values)))
        self.assertEqual({found["severity"] for found in findings}, {"warning"})

    def test_logs_without_a_job_are_refused_with_the_cause(self):
        text = self.block_of(LLAMA)
        for content, cause in (("hello\n", "neither a failure nor"), (text[:5000], "cut off")):
            self.assertIn(cause, self.trainplan("check", self.write("job.log", content), status=2).stderr)
        packed = self.write("job.log.xz", lzma.compress(text.encode()))
        self.assertIn("compressed", self.trainplan("check", packed, status=2).stderr)
        self.write("job.log", traceback("AssertionError: world size"))
        self.assertEqual(self.rules("job.log", status=1), ["run-failed"])
        self.assertIn("no whole block", self.trainplan("plan", "job.log", status=2).stderr)

    def test_a_long_log_is_a_stream_and_keeps_its_line_numbers(self):
        filler = "rank 5 has loaded another shard of the data\n" * 300_000
        text = filler + self.block_of(LLAMA) + filler + iterations(9, 9) + traceback("ValueError: nan")
        self.write("job.log", text)
        self.assertEqual(self.findings("job.log", status=1)[0]["location"]["line"], text.count("\n"))
        piped = text[len(filler):]
        self.assertEqual(self.findings("-", stdin=piped, status=1)[0]["location"]["line"], piped.count("\n"))
        os.truncate(self.folder / "job.log", 65 * GIB)
        self.assertIn("limit of 64.0 GiB", self.trainplan("check", "job.log", status=2).stderr)

    def test_diff_shows_only_what_changed_since_the_run(self):
        self.write("job.log", self.block_of(LLAMA) + traceback(NPU_FULL))
        same = json.loads(self.trainplan("diff", "--format", "json", *NPU, "job.log", LLAMA).stdout)
        self.assertEqual(same["changes"], [])
        self.write("new.yaml", f"extends: {LLAMA}\nmicro_batch_size: 2\n")
        changes = json.loads(self.trainplan("diff", "--format", "json", *NPU, "job.log", "new.yaml").stdout)["changes"]
        self.assertEqual([it["name"] for it in changes if it["section"] == "arguments"], ["micro_batch_size"])

    def test_fit_answers_a_lack_of_memory_without_being_told_the_device(self):
        self.write("job.log", self.block_of(LLAMA) + traceback("DistBackendError: x", 1) + traceback(NPU_FULL))
        self.assertEqual(self.plan("--device-memory", "32GiB", LLAMA)["stages"][0]["memory"]["fit"], "fits")
        self.assertIn("run-out-of-memory", self.rules("job.log", status=1))
        report = self.fit("job.log")
        self.assertEqual(report["device"]["memory_bytes"], 32.5 * GIB)
        self.assertEqual(report["current"]["memory"]["fit"], "too_large")
        self.assertTrue(report["proposals"] and all(proposal["changes"] for proposal in report["proposals"]))
        found = self.findings(self.write("gpu.log", traceback(CUDA_FULL)), status=1)[0]
        self.assertIn("77.0 GiB, and it has 79.1 GiB", json.dumps(found))

    def test_a_run_anchors_time_and_memory(self):
        before = self.plan(*NPU, LLAMA)
        peak = 1.1 * before["stages"][0]["memory"]["peak_bytes"]
        report = f"[Rank 0] (after 10 iterations) memory (MB) | allocated: 1.0 | max allocated: {peak / 2**20} |\n"
        self.write("job.log", self.block_of(LLAMA) + report + iterations(99000, 20000, 31000, 20000))
        for words in (["--calibrate", "job.log", LLAMA], ["job.log"]):
            plan = self.plan(*NPU, *words)
            self.assertEqual((plan["step"]["seconds"], plan["step"]["basis"]), (20, "anchored"))
            self.assertAlmostEqual(plan["stages"][0]["memory"]["peak_bytes"] / peak, 1, delta=0.001)
        change = ["--", "--micro-batch-size", "2"]
        anchored, plain = (self.plan(*NPU, path, *change)["step"]["seconds"] for path in ("job.log", LLAMA))
        self.assertAlmostEqual(anchored / plain, 20 / before["step"]["seconds"], places=4)

    def test_a_log_that_cannot_anchor_is_refused(self):
        start = self.block_of(LLAMA)
        cases = {"nothing to anchor to": start + iterations(9, 9, batch=8), "is no log": "micro_batch_size: 1\n",
                 "another model": self.block_of(LLAMA, "--", "--hidden-size", "2048") + iterations(9, 9)}
        for cause, text in cases.items():
            done = self.trainplan("plan", *NPU, "--calibrate", self.write("job.log", text), LLAMA, status=2)
            self.assertIn(cause, done.stderr)
        self.assertIn("needs --device", self.trainplan("plan", "--calibrate", "job.log", LLAMA, status=2).stderr)


if __name__ == "__main__":
    unittest.main()
