"""A Hugging Face config.json: where `check` takes it from, and the launches that `init` writes for it."""

import json
import subprocess
import unittest

from harness import PROGRAM, ROOT, CommandTest, script

MODELS = ROOT / "tests/data/models"
COUNTS = {name: int(count) for name, count in map(str.split, (MODELS / "parameters.txt").read_text().splitlines())}
LLM = "mindspeed-llm@26.1.0"
MEGATRON = "megatron@0.19.0"
# So much memory that the search has nothing to trade.
ROOMY = ["--device-memory", "60000GiB", "--world-size", "2"]
SMALL = {"model_type": "llama", "num_hidden_layers": 8, "hidden_size": 1024, "num_attention_heads": 16,
         "intermediate_size": 4096, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "rope_theta": 500000}
AS_SMALL = ("--swiglu --disable-bias-linear --normalization RMSNorm --ffn-hidden-size 4096 --hidden-dropout 0 "
            "--position-embedding-type rope --untie-embeddings-and-output-weights --attention-dropout 0 "
            "--no-persist-layer-norm")
DIFFERS = ["model-positions-differ"]


def model(name, **changes):
    return json.dumps({**json.loads((MODELS / f"{name}.json").read_text()), **changes}, indent=1)


class CheckTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.text = json.dumps(SMALL, indent=1)
        self.write("llama/config.json", self.text)
        self.write("train.sh", script(AS_SMALL))

    def about_model(self, *words, **options):
        return [rule for rule in self.rules("--stack", "megatron", *words, **options) if "model" in rule]

    def test_a_finding_shows_both_lines_and_its_fix_clears_it(self):
        text = self.trainplan("check", "--stack", "megatron", "--model-config", "llama", "train.sh").stdout
        self.assertIn("the rope base is 10000, but the model's is 500000", text)
        self.assertIn("::: llama/config.json:9:16", text)
        self.assertIn("help: add --rotary-base 500000", text)
        mended = ["train.sh", "--", "--rotary-base", "500000"]
        self.assertEqual(self.about_model("--model-config", "llama/config.json", *mended), [])

    def test_the_project_file_names_one_model_or_one_for_each_pattern(self):
        self.write("other/train.sh", script(AS_SMALL))
        self.write("right.json", json.dumps({**SMALL, "rope_theta": 10000}))
        self.write(".trainplan.yaml", "model_config: llama\n")
        self.assertEqual(self.about_model("other/train.sh"), DIFFERS)
        self.assertEqual(self.about_model("--model-config", "right.json", "train.sh"), [])
        self.write(".trainplan.yaml", "model_config:\n  '**': right.json\n  other: llama\n")
        self.assertEqual(self.about_model("train.sh"), [])
        self.assertEqual(self.about_model("other/train.sh"), DIFFERS)
        self.write(".trainplan.yaml", "model_config: [llama]\n")
        self.assertIn("`model_config` takes", self.trainplan("check", "train.sh", status=2).stderr)

    def test_paths_lead_to_the_model_only_through_its_weights(self):
        def found(*flags):
            command = [PROGRAM, "check", "--stack", "megatron", "--check-paths", "train.sh", "--", *flags]
            done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
            self.assertIn(done.returncode, (0, 1), done.stderr)
            return DIFFERS[0] in done.stdout

        self.assertTrue(found("--load", "llama"))
        self.assertFalse(found("--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", "llama"))
        self.assertEqual(self.about_model("train.sh", "--", "--load", "llama"), [])
        self.write("llama/config.json", '{"lr": 1}')
        self.assertFalse(found("--load", "llama"))

    def test_a_file_as_windows_saves_it_gives_the_same(self):
        for encoding in ("utf-8-sig", "utf-16"):
            self.write("saved.json", self.text.replace("\n ", "\r\n\t").encode(encoding))
            self.assertEqual(self.about_model("--model-config", "saved.json", "train.sh"), DIFFERS)

    def test_a_damaged_file_is_refused_with_its_cause(self):
        causes = {self.text[:-20]: "ends too early", "": "ends too early", "[1]": "describes no language model",
                  "version https://git-lfs": "not valid JSON", "[" * 5000: "nested more than",
                  self.text + " " * 600_000: "limit",
                  self.text.replace("1024", "-1"): "bad.json:4:17: hidden_size must be"}
        for text, cause in causes.items():
            self.write("bad.json", text)
            self.assertIn(cause, self.trainplan("check", "--model-config", "bad.json", "train.sh", status=2).stderr)
        self.assertIn("config.json", self.trainplan("check", "--model-config", ".", "train.sh", status=2).stderr)


class InitTest(CommandTest):
    def init(self, stack, *words, name="job.yaml", **options):
        return self.write(name, self.trainplan("init", "--stack", stack, *words, **options).stdout)

    def test_each_family_gets_a_launch_that_matches_it_and_has_its_parameters(self):
        lacking = {(MEGATRON, "llama-tied"), (MEGATRON, "kimi-k2"), (MEGATRON, "deepseek-v2-lite")}
        for name, count in COUNTS.items():
            self.write("hf/config.json", model(name, num_nextn_predict_layers=0))
            for stack in (LLM, MEGATRON) if name != "gemma2" else (LLM,):
                with self.subTest(name=name, stack=stack):
                    plan = self.plan("--model-config", "hf", self.init(stack, *ROOMY, "hf"))
                    found = [finding["rule"] for finding in plan["diagnostics"] if finding["severity"] != "note"]
                    self.assertEqual(found, ["model-trait-not-supported"] if (stack, name) in lacking else [])
                    # That release has one more norm in each of the 27 layers.
                    extra = 27 * 2048 if (stack, name) == (MEGATRON, "deepseek-v2-lite") else 0
                    self.assertEqual(plan["total_parameters"], count + extra)

    def test_latent_attention_keeps_the_fused_rope_only_with_yarn(self):
        for changes, is_fused in (({}, True), ({"rope_scaling": None}, False)):
            self.write("hf/config.json", model("deepseek-v3", **changes))
            self.assertEqual(self.plan(self.init(MEGATRON, *ROOMY, "hf"))["args"]["apply_rope_fusion"], is_fused)

    def test_the_script_is_the_same_job_as_the_config_and_fits(self):
        self.write("my model/config.json", model("qwen3-moe"))
        job = ["--device", "Ascend910B3", "--nodes", "2", "my model"]
        config, shell = self.init(LLM, *job), self.init(LLM, "--format", "shell", *job, name="job.sh")
        plans = [self.plan("--strict", "--stack", LLM, "--device", "Ascend910B3", name) for name in (config, shell)]
        self.assertEqual(plans[0]["args"], plans[1]["args"])
        self.assertEqual(plans[1]["world_size"], 16)
        self.assertEqual(plans[1]["active_parameters"], 3_353_032_704)
        text = (self.folder / shell).read_text()
        self.assertIn(f"--target-expert-parallel-size {plans[1]['parallel']['ep']} \\", text)
        self.assertIn("--load-dir 'my model'", text)
        subprocess.run(["bash", "-n", shell], cwd=self.folder, check=True)

    def test_given_flags_stay_as_they_are(self):
        name = self.init(MEGATRON, "--from-scratch", str(MODELS / "qwen3.json"), "--", "--seq-length=2048",
                         "--tensor-model-parallel-size", "2", "--wandb-exp-name", "$a: b")
        args = self.plan(name)["args"]
        keys = ("seq_length", "tensor_model_parallel_size", "wandb_exp_name", "pretrained_checkpoint")
        self.assertEqual([args[key] for key in keys], [2048, 2, "$a: b", None])

    def test_it_says_why_it_writes_nothing(self):
        def refusal(*words, status=2):
            done = self.trainplan("init", *words, status=status)
            self.assertEqual(done.stdout, "")
            return done.stderr

        llama = str(MODELS / "llama.json")
        self.assertIn("they are in MindSpeed-LLM", refusal("--stack", MEGATRON, str(MODELS / "gemma2.json")))
        self.assertIn("'ours' is not known", refusal(self.write("ours.json", model("llama", model_type="ours"))))
        self.assertIn("no layout fits on 1 device", refusal("--device", "H100", "--world-size", "1", llama, status=1))
        self.assertIn("does not run on H100", refusal("--stack", LLM, "--device", "H100", llama))
        self.assertIn("--seq-lenght", refusal(llama, "--", "--seq-lenght", "1"))
        self.assertIn("would overwrite", refusal("-o", self.init(LLM, llama), llama))


class WholeModelTest(CommandTest):
    def test_the_count_is_the_same_on_every_layout(self):
        tied = ["--stack", "megatron", "--world-size", "8", self.write("train.sh", script("--vocab-size 32767")), "--"]
        # 32,768 words and 4,096 positions, 8 layers with biases, and the last norm.
        count = (32768 + 4096) * 1024 + 8 * (12 * 1024 * 1024 + 13 * 1024) + 2 * 1024
        for layout in ([], ["--pipeline-model-parallel-size", "4", "--tensor-model-parallel-size", "2"]):
            plan = self.plan(*tied, *layout)
            self.assertEqual((plan["total_parameters"], plan["active_parameters"]), (count, count))


if __name__ == "__main__":
    unittest.main()
