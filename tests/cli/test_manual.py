"""Runs what the manual shows outside its `console` blocks, which `scripts/generate --check` runs."""

import os
import re
import shutil
import subprocess
import textwrap
import tomllib
import unittest
from pathlib import Path
from xml.etree import ElementTree

import yaml
from harness import PROGRAM, ROOT, CommandTest, script, validate

BUILD = Path(os.environ.get("BUILD_DIR", ROOT / "build")).resolve()
GENERATED = ("rules.md", "flags.md")


def blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return [textwrap.dedent(body) for kind, body in re.findall(r"^ *```(.*)\n((?s:.*?))^ *```$", text, re.MULTILINE)
            if not kind.startswith("console")]


def block(page, marker):
    [found] = [body for body in blocks(page) if marker in body]
    return found


class Examples(CommandTest):
    def setUp(self):
        super().setUp()
        shutil.copytree(ROOT / "configs", self.folder / "configs")

    def shell(self, command, status, **variables):
        environment = {**os.environ, "PATH": f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}", **variables}
        done = subprocess.run(["bash", "-ec", command], cwd=self.folder, env=environment, capture_output=True,
                              stdin=subprocess.DEVNULL, text=True, timeout=240)
        self.assertEqual(done.returncode, status, f"{command}\n{done.stdout}\n{done.stderr}")
        return done.stdout

    def test_no_block_is_without_a_test_here(self):
        pages = ["README.md"] + [f"docs/{path.name}" for path in ROOT.glob("docs/*.md") if path.name not in GENERATED]
        # One of verify.md's is a formula, test_server.py runs Neovim's set-up, and test_time.py the calibration.
        self.assertEqual({page: len(blocks(page)) for page in pages if blocks(page)},
                         {"README.md": 1, "docs/architecture.md": 3, "docs/ci.md": 4, "docs/configs.md": 4,
                          "docs/conversion.md": 1, "docs/editors.md": 2, "docs/fixes.md": 1, "docs/secrets.md": 1,
                          "docs/verify.md": 3, "docs/chips.md": 1, "docs/time.md": 1})

    def test_ci_runs_the_first_commands_of_the_readme(self):
        steps = [line.split()[0] for line in (ROOT / ".ci/run").read_text().splitlines() if line]
        for line in block("README.md", "quickstart").splitlines():
            self.assertIn(line.split()[0], steps)

    def test_the_sample_rule_is_a_real_one(self):
        source = (ROOT / "lib/rules/mindspeed/optimizer/reuse_fp32_param.cpp").read_text()
        for line in block("docs/architecture.md", "Rule{").splitlines():
            self.assertIn("".join(line.replace(".upstream =", "").split()).rstrip(","), "".join(source.split()))

    def test_the_commands_that_record_rules(self):
        self.write("Megatron-LM/megatron/training/arguments.py", "")
        self.write("MindSpeed/mindspeed/megatron_adaptor.py", "")
        shutil.copytree(ROOT / "releases", self.folder / "releases")
        # The checkouts are empty, so the answers show that each command was understood.
        for marker, status, answer in [("--confirm", 2, "whose cited code is in these checkouts"),
                                       ("--record", 1, " missing")]:
            words = block("docs/architecture.md", marker).strip().replace("../", "").replace("26.1.0", "26.0.0")
            self.assertIn(answer, self.shell(f"{ROOT}/{words} --releases releases 2>&1", status, TRAINPLAN=PROGRAM,
                                             PYTHONDONTWRITEBYTECODE="1"))

    def test_the_finding_that_pairs_two_scripts(self):
        self.write("convert.sh", "python convert_ckpt_v2.py --load-dir hf \\\n"
                   "    --target-pipeline-parallel-size 4 \\\n    --save-dir ./out/weights/\n")
        self.write("tune.sh", "torchrun --nproc_per_node 8 posttrain_gpt.py \\\n    --stage sft \\\n"
                   "    --finetune --load out/weights \\\n    --pipeline-model-parallel-size 2 \\\n    --bf16\n")
        report = self.trainplan("check", "--stack", "mindspeed-llm", "--partial", "convert.sh", "tune.sh", status=1)
        self.assertIn(block("docs/conversion.md", "converted-layout-differs"), report.stdout)

    def test_the_set_up_for_helix_starts_the_server(self):
        server = tomllib.loads(block("docs/editors.md", "[language-server"))["language-server"]["trainplan"]
        self.assertIn("Language Server", self.shell(" ".join([server["command"], *server["args"], "--help"]), 0))

    def test_the_fix_in_a_report(self):
        shown = yaml.safe_load(block("docs/fixes.md", '"fixes"'))
        first = self.report("configs/faulty.sh", status=1)["configs"][0]["diagnostics"][0]
        self.assertEqual({key: first[key] for key in shown}, shown)

    def test_the_secret_in_a_planned_script(self):
        self.write("a.sh", script(before="export https_proxy=http://user:hunter2@proxy.example:8080"))
        planned = self.trainplan("plan", "--format", "shell", "a.sh").stdout
        self.assertIn(block("docs/secrets.md", "https_proxy"), planned)

    def test_the_profiles(self):
        text = block("docs/chips.md", "profiles:")
        validate(yaml.safe_load(text), "project")
        self.write(".trainplan.yaml", text)
        job = ["--format", "json", "configs/llama3-70b.yaml"]
        own, usual, big = (yaml.safe_load(self.shell(" ".join(["trainplan plan", device, *job]), 0))
                           for device in ("", "--device H800", "--device big-h20"))
        self.assertGreater(own["step"]["seconds"], usual["step"]["seconds"])
        self.assertAlmostEqual(big["device"]["memory_bytes"] / 2**30, 140.4)

    def test_the_config(self):
        text = block("docs/configs.md", "extends:")
        validate(yaml.safe_load(text), "config")
        plan = self.plan(self.write("configs/job.yaml", text))
        self.assertEqual((plan["world_size"], plan["parallel"]["tp"], plan["args"]["noop_layers"]), (16, 4, [0, 7]))

    def test_the_flag_file(self):
        [config] = self.report("--partial", self.write("a.flags", block("docs/configs.md", "# the model")))["configs"]
        self.assertEqual(config["argv"], "--num-layers 32 --hidden-size 4096 --moe-layer-freq [0]+[1]*31".split())

    def test_the_project_file(self):
        self.write("a.sh", script("--fast-restart --shard-sizes 1 2"))
        self.assertIn("unknown-flag", self.rules("a.sh"))
        text = block("docs/configs.md", "extra_flags:")
        validate(yaml.safe_load(text), "project")
        self.write(".trainplan.yaml", text)
        [config] = self.report("a.sh")["configs"]
        self.assertEqual(config["stack"], "mindspeed-llm")

    def test_the_suppressions(self):
        for name, text, rules in [
            ("a.yaml", block("docs/configs.md", "ignore-file") + "extends: configs/llama2-7b.yaml\nseed: 1\nseed: 2\n",
             {"unknown-flag", "duplicate-key"}),
            ("a.sh", script("--tensor-model-parallel-size $TP $FORK_ARGS --lr 1e-3", block("docs/ci.md", "FORK_ARGS")),
             {"unknown-flag", "flag-repeated", "heads-not-divisible-by-tp"}),
        ]:
            everything = set(self.rules(self.write(name, text.replace("trainplan:", "")), status=1))
            done = subprocess.run([PROGRAM, "check", "--format", "line", self.write(name, text)], cwd=self.folder,
                                  capture_output=True, text=True)
            self.assertEqual({rule for rule in everything if f"[{rule}]" not in done.stdout}, rules)

    def test_the_pre_commit_hook(self):
        [hook] = yaml.safe_load(block("docs/ci.md", "repos:"))["repos"][0]["hooks"]
        published, fixing = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
        self.assertEqual(hook, {key: published[key] for key in hook})
        names = [self.write("notes.md", ""), self.write("package.json", '{"name": "x"}'), "configs/llama2-7b.yaml"]
        for changed, status in [(names, 0), (names + ["configs/faulty.sh"], 1)]:
            self.shell(" ".join([hook["entry"], *filter(re.compile(hook["files"]).search, changed)]), status)
        self.shell(f"{fixing['entry']} configs/faulty.sh package.json", 1)
        self.assertIn("--sequence-parallel ", (self.folder / "configs/faulty.sh").read_text())

    def test_the_pipelines(self):
        (self.folder / "tools").symlink_to(Path(PROGRAM).parent)
        step = yaml.safe_load(block("docs/ci.md", "runs-on"))["jobs"]["trainplan"]["steps"][-1]
        self.assertIn("::error file=configs/faulty.sh,line=6", self.shell(step["run"], 1))
        job = yaml.safe_load(block("docs/ci.md", "artifacts"))["trainplan"]
        self.assertIn("4 errors", self.shell("\n".join(job["script"]), 1))
        report = ElementTree.parse(self.folder / job["artifacts"]["reports"]["junit"])
        self.assertEqual(len(report.findall(".//testcase[failure]")), 1)

    @unittest.skipUnless(os.environ.get("TRAINPLAN_RUNS_DOUBLE"), "needs the test double, and takes long if sanitized")
    def test_the_injected_fault(self):
        (self.folder / "build").symlink_to(BUILD)
        self.assertIn("rank 5", self.shell(block("docs/verify.md", "CANN_DOUBLE_FAULT"), 1))

    @unittest.skipUnless(os.environ.get("TRAINPLAN_RUNS_MPI"), "needs Open MPI and the test double")
    def test_verify_under_mpi(self):
        self.write("hosts", "localhost slots=4\n")
        grid = "--tensor-model-parallel-size 4 --tp-2d --tp-x 2 --tp-y 2 --context-parallel-algo ulysses_cp_algo"
        self.trainplan("plan", "-o", "plan.json", self.write("a.sh", script(grid)))
        report = self.shell(block("docs/verify.md", "mpirun"), 0, ASCEND_HOME_PATH=str(BUILD / "cann/split"),
                            CANN_DOUBLE_DEVICES="4", OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1",
                            OMPI_MCA_hwloc_base_binding_policy="none", OMPI_MCA_mpi_yield_when_idle="1",
                            OMPI_MCA_btl="self,vader", OMPI_MCA_pml="ob1")
        self.assertIn("verified on ascend", report)


if __name__ == "__main__":
    unittest.main()
