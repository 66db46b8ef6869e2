"""`check --fix`, `--diff` and `fit --apply`, judged by bash, git and the files' bytes."""

import json
import os
import random
import re
import subprocess
import threading
import unittest

from harness import FLAGS, PROGRAM, ROOT, CommandTest, script
from test_fixes import FAULTS, GROUPS, TP, changed, flags_in, random_script

SEEDS = int(os.environ.get("LAUNCH_SEEDS", 60))
STACK = ("--stack", "mindspeed")
ALL = ("--fix", "--unsafe-fixes", *STACK)
HEAD = "export CUDA_DEVICE_MAX_CONNECTIONS=1"
CONFIG = "cluster: {world_size: 8}\nargs:\n" + "".join(
    f"  {name[2:].replace('-', '_')}: {values[0] if values else 'true'}\n"
    for name, values in flags_in(FLAGS.split()).items())


class MendingTest(CommandTest):
    def read(self, name):
        return (self.folder / name).read_bytes().decode()

    def under_bash(self, name):
        launcher = 'torchrun() { printf "%s\\n" "$@" --environment; env | grep -E "^(USES|CUDA)_" | sort; }'
        done = subprocess.run(["bash", "-c", f"set -f; {launcher}; . ./{name}"], cwd=self.folder, encoding="utf-8",
                              env={"PATH": "/usr/bin:/bin"}, capture_output=True, check=True)
        self.assertEqual(done.stderr, "")
        return flags_in(done.stdout.splitlines())

    def snapshot(self):
        return {path.name: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def git_apply(self, patch):
        subprocess.run(["git", "apply"], cwd=self.folder, input=patch, check=True, capture_output=True)

    def patch(self, *words, status=1):
        done = subprocess.run([PROGRAM, *words], cwd=self.folder, capture_output=True)
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stdout


class Properties(MendingTest):
    def test_several_fixes_change_the_real_argv_only_as_they_said_and_a_second_run_changes_nothing(self):
        dice = random.Random(3)
        wanted = {}
        for number in range(SEEDS):
            faults = dice.sample(FAULTS, dice.randint(1, 4))
            name = self.write(f"{number}.sh", random_script(dice, flags_in(" ".join(
                [FLAGS, *(extra for extra, _, _ in faults)]).split())))
            wanted[name] = self.under_bash(name)
            for _, _, change in faults:
                wanted[name] = changed(wanted[name], change)
        before = self.snapshot()
        patch = self.patch("check", "--diff", "--unsafe-fixes", *STACK, ".")
        self.assertEqual(self.snapshot(), before)
        self.report(*ALL, ".")
        for name, flags in wanted.items():
            self.assertEqual(self.under_bash(name), flags, before[name].decode())
        after = self.snapshot()
        self.assertEqual(self.report(*ALL, ".")["fixed"], [])
        self.assertEqual(self.snapshot(), after)
        for name, text in before.items():
            self.write(name, text)
        self.git_apply(patch)
        self.assertEqual(self.snapshot(), after)

    def test_slips_are_mended_to_the_job_that_was_meant(self):
        dice = random.Random(4)
        slips = [lambda line: line[:-2], lambda line: line + " ", lambda line: line + "\n",
                 lambda line: line.replace("--", "\u2013"), lambda line: line.replace("--", "\u2014\u2014"),
                 lambda line: line.replace(" --", "\u00a0--"), lambda line: line + "\n  # --fp16 \\",
                 lambda line: line[:-2] + " # a remark", lambda line: line + " # a remark"]
        lines = [f"  {flag.strip()} \\" for flag in re.findall(r"--(?:(?! --).)*", FLAGS)]
        whole = "#!/bin/bash\ntorchrun --nproc_per_node 8 pretrain_gpt.py \\\n{}\n  --seed 1\n".format
        meant = self.under_bash(self.write("meant.sh", whole("\n".join(lines))))
        texts = {}
        for number in range(SEEDS):
            places = dice.sample(range(len(lines)), dice.randint(1, 3))
            texts[f"{number}.sh"] = whole("\n".join(dice.choice(slips)(line) if at in places else line
                                                    for at, line in enumerate(lines)))
            self.write(f"{number}.sh", texts[f"{number}.sh"])
        subprocess.run([PROGRAM, "check", "--fix", *STACK, "."], cwd=self.folder, capture_output=True)
        for name, text in texts.items():
            with self.subTest(before=text, after=self.read(name)):
                self.assertEqual(self.under_bash(name), meant)
                self.assertEqual(self.read(name).count("#"), text.count("#"))


class Fixing(MendingTest):
    def test_only_safe_fixes_are_taken_unless_asked(self):
        self.write("a.sh", script(f"--sequence-paralel {GROUPS} {TP} $TP", f"{HEAD}\nTP=8"))
        done = self.trainplan("check", "--fix", *STACK, "a.sh", status=1)
        self.assertIn("fixed[unknown-flag] a.sh:5: write --sequence-parallel", done.stdout)
        self.assertIn("--fix --unsafe-fixes can mend 1 finding", done.stdout)
        self.assertEqual(self.read("a.sh"), script(f"--sequence-parallel {GROUPS} {TP} $TP", f"{HEAD}\nTP=8"))
        [fixed] = self.report(*ALL, "a.sh")["fixed"]
        self.assertEqual((fixed["title"], fixed["safe"]), ("set TP=4", False))

    def test_a_near_miss_of_a_flag_that_is_given_is_not_safe(self):
        self.write("a.sh", script("--seed 1 --seed2 2"))
        self.assertEqual(self.report("--fix", *STACK, "a.sh", status=1)["fixed"], [])

    def test_the_size_of_the_cluster_is_not_set_for_a_flag_s_sake(self):
        text = script(f"{GROUPS} {TP} $WORLD_SIZE", f"{HEAD}\nWORLD_SIZE=8")
        self.report(*ALL, self.write("a.sh", text))
        self.assertEqual(self.read("a.sh"), text.replace("$WORLD_SIZE", "4"))

    def test_words_that_have_one_reading(self):
        for wrong, right in (("--normalization rmsnorm", "--normalization RMSNorm"), ("--seed 1e3", "--seed 1000"),
                             ("--swiglu true", "--swiglu"), ("--seed=2.0", "--seed=2")):
            self.trainplan("check", "--fix", *STACK, self.write("a.sh", script(wrong)))
            self.assertEqual(self.read("a.sh"), script(right))

    def test_a_comment_leaves_the_quotes(self):
        self.trainplan("check", "--fix", *STACK, self.write("a.sh", script("$A", 'A="\n  --swiglu\n  # --fp16\n"')))
        self.assertEqual(self.read("a.sh"), script("$A", '# --fp16\nA="\n  --swiglu\n"'))

    def test_pasted_quotes_and_colons(self):
        self.write("a.sh", script("$A", "A=\u201c--swiglu\n  --seed 1\u201d  # \u6ce8\u91ca\uff0c"))
        self.write("b.yaml", CONFIG + "  seed\uff1a1\n")
        self.trainplan("check", "--fix", *STACK, ".")
        self.assertEqual(self.read("a.sh"), script("$A", 'A="--swiglu\n  --seed 1"  # \u6ce8\u91ca\uff0c'))
        self.assertEqual(self.read("b.yaml"), CONFIG + "  seed: 1\n")

    def test_a_file_keeps_its_encoding_line_ends_mode_and_links(self):
        text = f"# \u8bad\u7ec3\n{CONFIG}  swigl: true  # keep\n".replace("\n", "\r\n")
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "gbk"):
            path = self.folder / self.write("real/a.yaml", text.encode(encoding))
            path.chmod(0o640)
            (self.folder / f"{encoding}.yaml").symlink_to(path)
            patch = self.patch("check", "--diff", *STACK, f"{encoding}.yaml")
            self.trainplan("check", "--fix", *STACK, f"{encoding}.yaml")
            self.assertEqual(path.read_bytes(), text.replace("swigl", "swiglu").encode(encoding))
            self.assertEqual(path.stat().st_mode & 0o777, 0o640)
            self.assertTrue((self.folder / f"{encoding}.yaml").is_symlink())
            path.write_bytes(text.encode(encoding))
            self.git_apply(patch)
            self.assertEqual(path.read_bytes(), text.replace("swigl", "swiglu").encode(encoding))

    def test_a_patch_shows_no_secret(self):
        token = "hf_" + "a1B2" * 9
        self.write("my job.sh", script("--swigl", f"export HF_TOKEN={token}").rstrip("\n"))
        patch = self.patch("check", "--diff", *STACK, "my job.sh")
        self.assertNotIn(token.encode(), patch)
        self.git_apply(patch)
        self.assertEqual(self.read("my job.sh"), script("--swiglu", f"export HF_TOKEN={token}").rstrip("\n"))
        self.write("b.sh", script(f"--swigl --wandb-save-dir https://me:{token}@host/"))
        done = self.trainplan("check", "--diff", *STACK, "b.sh", status=2)
        self.assertNotIn(token, done.stdout + done.stderr)
        self.assertIn("leaves out b.sh", done.stderr)

    def test_a_shared_file_is_edited_only_if_no_launch_gets_worse(self):
        self.write("common.sh", f"{HEAD}\nTP=8\n")
        mine = script(f"{GROUPS} {TP} $TP", 'source "$(dirname "$0")/../common.sh"')
        other = script(f"{TP} $TP --global-batch-size 1", "source ./common.sh").replace("--global-batch-size 32", "")
        self.write("jobs/a.sh", mine)
        self.write("b.sh", other)
        self.assertIn("b.sh would get global-batch", self.trainplan("check", *ALL, "jobs/a.sh").stderr)
        self.assertEqual((self.read("common.sh"), self.read("jobs/a.sh")),
                         (f"{HEAD}\nTP=8\n", mine.replace("$TP", "4")))
        self.write("jobs/a.sh", mine)
        self.write("b.sh", other.replace("size 1\n", "size 32\n"))
        self.trainplan("check", *ALL, "jobs/a.sh")
        self.assertEqual((self.read("common.sh"), self.read("jobs/a.sh")), (f"{HEAD}\nTP=4\n", mine))

    def test_a_shared_file_is_not_edited_if_a_converter_gets_worse(self):
        self.write("common.sh", f"{HEAD}\nTP=8\n")
        self.write("a.sh", script(f"{GROUPS} {TP} $TP", "source ./common.sh"))
        self.write("b.sh", "source ./common.sh\npython convert_ckpt_v2.py --load-dir a --save-dir b "
                           "--moe-tp-extend-ep --target-tensor-parallel-size $((TP / 4))\n")
        self.assertIn("b.sh would get converter-expert-sizes-conflict", self.trainplan("check", *ALL, "a.sh").stderr)
        self.assertEqual(self.read("common.sh"), f"{HEAD}\nTP=8\n")

    def test_nothing_is_written_if_a_file_has_changed_or_is_read_only(self):
        self.write("a.sh", script("--swigl"))
        os.mkfifo(self.folder / "late.flags")

        def edit_meanwhile():
            # A pipe is read for the report alone, after the mending.
            with open(self.folder / "late.flags", "w") as pipe:
                self.write("a.sh", script("--swigl --seed 2"))
                pipe.write(FLAGS)

        editor = threading.Thread(target=edit_meanwhile)
        editor.start()
        done = self.trainplan("check", "--fix", *STACK, "a.sh", "late.flags", status=2)
        editor.join()
        self.assertIn("a.sh has changed since it was read", done.stderr)
        (self.folder / "a.sh").chmod(0o444)
        self.assertIn("read-only", self.trainplan("check", "--fix", *STACK, "a.sh", status=2).stderr)
        self.assertEqual(self.read("a.sh"), script("--swigl --seed 2"))

    def test_standard_input_comes_back_mended(self):
        self.write("jobs/a.sh", "kept")
        for words in (["-"], ["--stdin-filename", "jobs/a.sh"]):
            done = self.trainplan("check", "--fix", *STACK, *words, stdin=script("--swigl"))
            self.assertEqual(done.stdout, script("--swiglu"))
            self.assertIn("fixed[unknown-flag]", done.stderr)
        self.assertEqual(self.read("jobs/a.sh"), "kept")

    def test_what_is_not_selected_or_is_in_the_baseline_is_not_mended(self):
        self.write("a.sh", script("--swigl"))
        self.trainplan("check", *STACK, "--write-baseline", "old.json", "a.sh")
        self.write("a.sh", script("--swigl \\\n  --normalization rmsnorm \\\n  --seed 1e3"))
        self.trainplan("check", "--fix", *STACK, "--select", "invalid-value", "a.sh")
        self.assertEqual(self.read("a.sh"), script("--swigl \\\n  --normalization rmsnorm \\\n  --seed 1000"))
        self.trainplan("check", *STACK, "--write-baseline", "old.json", "--select", "unknown-flag", "a.sh")
        self.trainplan("check", "--fix", *STACK, "--baseline", "old.json", "a.sh")
        self.assertEqual(self.read("a.sh"), script("--swigl \\\n  --normalization RMSNorm \\\n  --seed 1000"))

    def test_sarif_carries_the_edits(self):
        self.write("a.sh", script("--swigl"))
        run = json.loads(self.trainplan("check", "--format", "sarif", *STACK, "a.sh", status=1).stdout)["runs"][0]
        self.assertEqual(run["results"][0]["fixes"][0]["artifactChanges"], [
            {"artifactLocation": {"uri": "a.sh"},
             "replacements": [{"deletedRegion": {"startLine": 4, "startColumn": 3, "endLine": 4, "endColumn": 10},
                               "insertedContent": {"text": "--swiglu"}}]}])

    def test_options_that_cannot_work_together_are_refused(self):
        self.write("a.sh", script())
        for words in (["--unsafe-fixes", "a.sh"], ["--fix", "--", "--bf16"], ["--diff", "--format", "json", "a.sh"],
                      ["--stdin-filename", "b.sh", "a.sh"], ["--select", "no-such-rule", "a.sh"],
                      ["--fix", "-", "a.sh"]):
            self.assertEqual(self.trainplan("check", *words, status=2).stdout, "")


class Applying(MendingTest):
    LARGE = script(f"{TP} $TP --pipeline-model-parallel-size ${{PP}} --use-flash-attn", "TP=1\nPP=1").replace(
        "--num-layers 8 --hidden-size 1024", "--num-layers 32 --hidden-size 4096")
    FIT = ("fit", *STACK, "--device", "Ascend910B4")

    def proposals(self, *words):
        return json.loads(self.trainplan(*self.FIT, "--format", "json", *words).stdout)["proposals"]

    def test_each_proposal_is_written_as_it_was_shown(self):
        self.write("a.sh", self.LARGE)
        self.assertRegex(self.trainplan(*self.FIT, "a.sh").stdout, r"set    TP=\d  \(now 1, for --tensor")
        for number, proposal in enumerate(self.proposals("a.sh"), 1):
            self.write("a.sh", self.LARGE)
            patch = self.patch(*self.FIT, "--apply", str(number), "--diff", "a.sh", status=0)
            self.assertEqual(self.read("a.sh"), self.LARGE)
            self.trainplan(*self.FIT, "--apply", str(number), "a.sh")
            flags, written = self.under_bash("a.sh"), self.read("a.sh")
            self.assertEqual(flags.pop("--environment"), [f"{name}={value}" for name, value in proposal["env"].items()])
            self.assertEqual(flags, {"--nproc_per_node": ["8", "pretrain_gpt.py"], **flags_in(proposal["argv"])})
            self.trainplan("check", *self.FIT[1:], "a.sh")
            self.write("a.sh", self.LARGE)
            self.git_apply(patch)
            self.assertEqual(self.read("a.sh"), written)

    def test_a_config_overrides_its_base_and_leaves_no_empty_group(self):
        base = (ROOT / "configs/llama2-7b.yaml").read_text()
        self.write("base.yaml", base)
        self.write("mine.yaml", "extends: base.yaml\nargs:\n  lr: 1.0e-4\n")
        for name in ("mine.yaml", "base.yaml"):
            [wanted] = self.proposals("--top", "1", name)
            self.assertIn("--swap-attention", [change["flag"] for change in wanted["changes"]])
            self.assertEqual(self.read("base.yaml"), base)
            self.trainplan(*self.FIT, "--apply", "1", name)
            [config] = self.report("--strict", name)["configs"]
            self.assertEqual(flags_in(config["argv"]), flags_in(wanted["argv"]))

    def test_it_writes_nothing_that_the_file_would_not_mean(self):
        self.write("a.sh", self.LARGE)
        self.assertIn("the search gives", self.trainplan(*self.FIT, "--apply", "9", "a.sh", status=2).stderr)
        self.trainplan(*self.FIT, "--apply", "1", "a.sh", "--", "--swiglu", status=2)
        self.assertEqual(self.read("a.sh"), self.LARGE)
        self.assertIn("still asks for 8", self.trainplan(*self.FIT, "--apply", "1", "--nodes", "2", "a.sh").stderr)

    def test_the_first_stays_first_and_a_loading_job_is_shown_one_that_moves_no_weights(self):
        self.write("a.sh",
                   self.LARGE.replace("TP=1", "TP=2").replace("PP=1", "PP=2").replace("4096 --max", "8192 --max")
                   .replace("embeddings 4096", "embeddings 8192").replace("--bf16", "--bf16 --load ckpt"))
        lists = [self.proposals("--device-memory", "64GiB", "--top", top, "a.sh") for top in ("1", "2", "5", "20")]
        self.assertEqual(len({tuple(proposals[0]["argv"]) for proposals in lists}), 1)
        unmoved = [[each["argv"] for each in proposals if not each["moves_weights"]] for proposals in lists]
        self.assertEqual([len(found) for found in unmoved], [1] * 4)
        self.assertEqual(unmoved, unmoved[:1] * 4)


class Options(MendingTest):
    def test_without_takes_a_flag_out(self):
        self.write("a.sh", script("--swiglu --seed 7", HEAD))
        plan = self.plan("--without", "swiglu,seed", "a.sh")
        self.assertEqual((plan["args"]["swiglu"], plan["args"]["seed"]), (False, 1234))
        self.trainplan("plan", "--format", "shell", "--without", "swiglu", "a.sh", status=2)
        self.assertIn("--swigl", self.trainplan("check", "--without", "swigl", "a.sh", status=2).stderr)

    def test_exclusions_keep_a_huge_file_from_failing_a_folder(self):
        self.write("a.sh", script())
        self.write("old/huge.sh", script("#" * (5 << 20)))
        self.trainplan("check", ".", status=2)
        for pattern in ("huge.sh", "old", "old/*.sh", "*/hu*", "old/"):
            self.trainplan("check", "--exclude", pattern, ".")
        self.trainplan("check", "--exclude", "new/huge.sh", ".", status=2)
        self.write(".trainplan.yaml", "exclude: [huge.sh]\n")
        self.trainplan("check", ".")
        self.trainplan("check", "--skip-unrelated", "old/huge.sh")
        self.trainplan("check", "old/huge.sh", status=2)

    def test_select_statistics_and_quiet(self):
        for name in "ab":
            self.write(f"{name}.sh", script("--swigl --seed 1 --seed 2" if name == "a" else "--swigl"))
        self.assertEqual(self.rules(*STACK, "--select", "flag-repeated", "."), ["flag-repeated"])
        self.assertEqual(self.trainplan("check", *STACK, "--statistics", ".", status=1).stdout.split(),
                         "2 error unknown-flag 2 with --fix 1 warning flag-repeated".split())
        counts = json.loads(self.trainplan("check", *STACK, "--statistics", "--format", "json", ".", status=1).stdout)
        self.assertEqual(counts[0], {"rule": "unknown-flag", "severity": "error", "count": 2, "safe_fixes": 2,
                                     "unsafe_fixes": 0})
        self.assertEqual(self.trainplan("check", "-q", *STACK, "--ignore", "parse,input", ".").stdout, "")

    def test_standard_input_under_a_name_has_that_file_s_neighbours(self):
        self.write("jobs/common.sh", "LAYERS=x\n")
        text = script("--seed $LAYERS", 'source "$(dirname "$0")/common.sh"')
        [config] = self.report(*STACK, "--stdin-filename", "jobs/new.sh", stdin=text, status=1)["configs"]
        self.assertEqual((config["source"], config["diagnostics"][0]["location"]["file"]),
                         ("jobs/new.sh", "jobs/common.sh"))

    def test_a_suppression_that_hides_nothing_is_found(self):
        comment = "  # trainplan: ignore flag-repeated"
        for extra, found in ((f"--seed 1{comment}", ["unused-suppression"]), (f"--seed 1 --seed 2{comment}", []),
                             (f"$(cat flags){comment}", []), ("--seed 1  # trainplan: ignore dataset-not-found", [])):
            self.assertEqual(self.rules(*STACK, self.write("a.sh", script(extra))), found, extra)
        branch = f'if [ "${{MODE:-a}}" = b ]; then\n  MORE="--seed 2"{comment}\nelse\n  MORE=\nfi'
        self.assertEqual(self.rules(*STACK, self.write("a.sh", script("--seed 1 $MORE", branch))), ["default-assumed"])
        self.trainplan("check", *ALL, self.write("a.sh", script(f"--seed 1{comment}")))
        self.assertEqual(self.read("a.sh"), script("--seed 1"))

    def test_the_project_file_gives_the_device_and_the_cluster(self):
        self.write(".trainplan.yaml", "device: H100\ndevice_memory: 1GiB\ncluster: {nodes: 2, devices_per_node: 8}\n")
        self.write("a.flags", FLAGS)
        self.write("b.sh", script())
        configs = self.report("a.flags", "b.sh")["configs"]
        self.assertEqual(configs[0]["diagnostics"][0]["rule"], "stage-may-not-fit")
        self.assertEqual([(config["stack"], config["world_size"]) for config in configs],
                         [("megatron", 16), ("megatron", 8)])
        self.assertEqual(self.plan("--device", "H100", "--nodes", "4", "a.flags")["world_size"], 32)
        self.assertIn("on 16 x H100 with 1.0 GiB", self.trainplan("fit", "a.flags", status=1).stdout)
        for faulty in ("device: H1", "cluster: {nodes: 0}", "cluster: {node: 1}", "cluster: {nodes: 3, world_size: 8}"):
            self.write(".trainplan.yaml", faulty)
            self.assertIn(".trainplan.yaml:1:", self.trainplan("check", "a.flags", status=2).stderr)


if __name__ == "__main__":
    unittest.main()
