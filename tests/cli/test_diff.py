import json
import unittest

from harness import FLAGS, ROOT, CommandTest, script, validate

LLAMA = str(ROOT / "configs/llama2-7b.yaml")
SECRET = "hf_0123456789abcdef"
ABSENT = "absent"


class Diffs(CommandTest):
    def changes(self, *words, **options):
        done = self.trainplan("diff", "--format", "json", *words, **options)
        changes = validate(json.loads(done.stdout), "diff-report")["changes"]
        return {f"{one['section']}/{one['name']}": (one.get("a", ABSENT), one.get("b", ABSENT)) for one in changes}

    def test_one_job_in_three_forms_has_no_difference(self):
        self.trainplan("plan", "--device-memory", "64GiB", "-o", "plan.json", LLAMA)
        self.trainplan("plan", "--format", "shell", "-o", "start.sh", LLAMA)
        self.assertEqual(self.changes("--exit-code", "plan.json", LLAMA), {})
        self.assertEqual(self.changes("--exit-code", "--stack", "mindspeed", "start.sh", "plan.json"), {})
        self.assertIn("No difference", self.trainplan("diff", "plan.json", "plan.json").stdout)

    def test_spelling_and_defaults_make_no_difference(self):
        self.write("a.sh", script())
        same = script("--seed 1234 --ffn-hidden-size=4096 --lr 0.0001")
        self.assertEqual(self.changes("a.sh", "-", stdin=same), {})

    def test_a_flag_shows_with_all_that_follows_from_it(self):
        found = self.changes(LLAMA, "--", "--micro-batch-size", "2", "--recompute-num-layers", "2")
        self.assertEqual({name: sides for name, sides in found.items() if not name.startswith("memory/")}, {
            "arguments/micro_batch_size": (1, 2),
            "arguments/recompute_num_layers": (1, 2),
            "layout/num_microbatches": (32, 16),
            "layout/recompute": (list(range(0, 32, 4)), [layer for layer in range(32) if layer % 4 < 2]),
        })
        plans = self.plan(LLAMA), self.plan(LLAMA, "--", "--micro-batch-size", "2", "--recompute-num-layers", "2")
        peaks = [[stage["memory"]["peak_bytes"] for stage in plan["stages"]] for plan in plans]
        self.assertEqual(found["memory/peak_bytes"], (max(peaks[0]), max(peaks[1])))
        self.assertEqual(found["memory/stage.2.peak_bytes"], (peaks[0][2], peaks[1][2]))

    def test_stages_are_compared_only_where_their_number_is_the_same(self):
        self.write("a.sh", script("--pipeline-model-parallel-size 2"))
        deeper = self.changes("a.sh", "--", "--pipeline-model-parallel-size", "4")
        self.assertEqual((deeper["layout/pp"], deeper["layout/dp"]), ((2, 4), (4, 2)))
        self.assertEqual([name for name in deeper if "stage." in name], [])
        uneven = self.changes("a.sh", "--", "--decoder-first-pipeline-num-layers", "3")
        self.assertEqual(uneven["layout/stage.0.layers"], ([0, 1, 2, 3], [0, 1, 2]))

    def test_another_release_shows_what_the_job_meets_there(self):
        self.write("a.sh", script("--s3-cache-path /c").replace("--eval-interval 1000", ""))
        found = self.changes("--stack", "megatron@0.12", "--to-stack", "megatron@0.19", "a.sh", status=1)
        self.assertEqual(found["flags/--s3-cache-path"], ("--s3-cache-path", "--object-storage-cache-path"))
        self.assertEqual(found["defaults/eval_interval"], (1000, None))
        self.assertEqual(found["findings/eval-interval-missing"],
                         ([], ["error on line 3: --eval-interval is required"]))
        self.assertEqual(self.changes("--stack", "megatron", "--to-stack", "megatron@0.12.1", "a.sh"), {})
        self.assertIn("0.19.0", self.trainplan("diff", "--to-stack", "megatron@0.99", "a.sh", status=2).stderr)

    def test_another_stack_shows_only_the_flags_in_use(self):
        self.write("a.sh", script())
        self.trainplan("plan", "--stack", "megatron", "-o", "a.json", "a.sh")
        found = self.changes("--stack", "mindspeed", "a.json", "a.sh", "--", "--swap-attention")
        self.assertEqual(found["job/stack"], ("megatron", "mindspeed"))
        self.assertEqual(found["arguments/swap_attention"], (ABSENT, True))
        self.assertNotIn("arguments/tp_2d", found)
        self.assertNotIn("arguments/swap_modules", found)

    def test_the_text_shows_each_kind_of_change_in_100_columns(self):
        self.write("a.sh", script("--load /" + "old/" * 60, "export A=1 B=2"))
        self.write("b.sh", script("--load '/new\x1b[2J' --swap-attention --seed 7", "export A=3"))
        text = self.trainplan("diff", "--stack", "mindspeed", "a.sh", "b.sh").stdout
        for expected in (r"env\.A +1 +-> +3", r"env\.B +2 +-> +\(absent\)", r"features\n +\+ swap-attention",
                         r"seed +1234 +-> +7", r"load\n +- /old/", r"\+ /new\\u001b\[2J", r"swap +none +-> +0-7",
                         r"peak_bytes +[\d.]+ GiB +-> +[\d.]+ GiB +-[\d.]+ .iB +-[\d.]+%"):
            self.assertRegex(text, expected)
        self.assertLessEqual(max(map(len, text.splitlines())), 100)

    def test_what_is_unknown_is_said(self):
        self.write("a.sh", script("--load $(date +%s)"))
        self.assertIn("unknown word", self.trainplan("diff", "a.sh", "a.sh").stdout)
        self.write("part.args", "--num-layers 4\n")
        self.write("whole.args", FLAGS)
        self.assertIsNone(self.changes("--partial", "part.args", "whole.args")["memory/peak_bytes"][0])

    def test_secrets_stay_out(self):
        self.write("a.sh", script("--load /$HF_TOKEN/a", f"export HF_TOKEN={SECRET}"))
        for form in ("text", "json"):
            shown = self.trainplan("diff", "--format", form, "a.sh", "--", "--load", f"/{SECRET}/b").stdout
            self.assertIn("/${HF_TOKEN}/b", shown)
            self.assertNotIn(SECRET, shown)

    def test_exit_statuses(self):
        self.write("a.sh", script())
        self.write("report.txt", "old")
        self.trainplan("diff", "--exit-code", "a.sh", "--", "--seed", "1", status=1)
        self.trainplan("diff", "--strict", "a.sh", str(ROOT / "configs/qwen3-8b-compress.yaml"), status=1)
        done = self.trainplan("diff", "-o", "report.txt", "a.sh", "--", "--seed", "x", status=1)
        self.assertIn("invalid-value", done.stderr)
        self.assertEqual((self.folder / "report.txt").read_text(), "old")
        self.trainplan("plan", "-o", "a.json", "a.sh")
        for words in ([], ["a.sh"], ["a.sh"] * 3, ["-", "-"], ["a.sh", "missing.sh"], ["a.json", "--", "--seed", "1"],
                      ["--world-size", "8", "a.json", "a.json"]):
            self.trainplan("diff", *words, status=2)

    def test_a_damaged_plan_is_refused_with_the_reason(self):
        plan = self.plan(LLAMA)
        for text, reason in ((json.dumps(plan)[:-1], "ends too early"),
                             (json.dumps({**plan, "schema_version": 2}), "upgrade trainplan"),
                             (json.dumps({**plan, "args": None}), "no `args`"),
                             (json.dumps({**plan, "stages": 3}), "`stages` is not a list"),
                             (json.dumps({**plan, "features": [1]}), "`features` holds"),
                             (json.dumps({**plan, "stages": [{"memory": {"peak_bytes": 1e30}}]}), "`peak_bytes`")):
            self.write("bad.json", text)
            self.assertIn(reason, self.trainplan("diff", "bad.json", LLAMA, status=2).stderr)


if __name__ == "__main__":
    unittest.main()
