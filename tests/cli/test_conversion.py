"""Converters and preprocessors: their own flags, and how they pair with jobs."""

import json
import subprocess
import unittest

from harness import PROGRAM, CommandTest, validate

LLM = ("--stack", "mindspeed-llm")
JOB = ("export CUDA_DEVICE_MAX_CONNECTIONS=1\n"
       "torchrun --nproc_per_node 8 posttrain_gpt.py --use-mcore-models --transformer-impl local --use-flash-attn \\\n"
       "  --num-layers 8 --hidden-size 1024 --num-attention-heads 16 --seq-length 4096 --bf16 --swiglu \\\n"
       "  --max-position-embeddings 4096 --micro-batch-size 1 --global-batch-size 32 --train-iters 100 --lr 1e-4 \\\n"
       "  --hidden-dropout 0 --attention-dropout 0 --disable-bias-linear --padded-vocab-size 32000 --eval-iters 0 \\\n"
       "  --tokenizer-type PretrainedFromHF --tokenizer-name-or-path hf/qwen3-8b --split 100,0,0 --stage sft \\\n"
       "  --finetune --is-instruction-dataset --use-rotary-position-embeddings --data-path out/chat "
       "--load out/weights ")
CONVERT = "python convert_ckpt_v2.py --load-dir hf/qwen3-8b --save-dir ./out/weights/ "
OLD_CONVERT = ("python convert_ckpt.py --model-type GPT --load-model-type hf --save-model-type mg --load-dir hf "
               "--save-dir out/weights --tokenizer-model hf/tokenizer.json ")
MEGATRON_CONVERT = "python tools/checkpoint/convert.py --model-type GPT --saver core --load-dir a --save-dir b "
PREPROCESS = "python preprocess_data.py --input a.json --output-prefix out/chat --tokenizer-name-or-path hf/qwen3-8b "
CHAT = PREPROCESS + "--handler-name AlpacaStyleInstructionHandler --prompt-type qwen3 "
PP2, TO_PP2 = "--pipeline-model-parallel-size 2 ", "--target-pipeline-parallel-size 2 "
TP2, TO_TP2 = "--tensor-model-parallel-size 2 --sequence-parallel ", "--target-tensor-parallel-size 2 "
MOE = "--num-experts 8 --moe-token-dispatcher-type alltoall_seq "
CHUNK = "--num-layers-per-virtual-pipeline-stage "
FORK = """import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--load-dir", required=True)
parser.add_argument("--save-dir", required=True)
parser.add_argument("--save-model-type", default="mg")
parser.add_argument("--model-type-hf", choices=["ours"])
parser.add_argument("--target-tensor-parallel-size", type=int, default=2)
parser.add_argument("--fuse", action="store_true")
args = parser.parse_args()
"""


class ConversionTest(CommandTest):
    def findings(self, *words, stdin=""):
        """Those of tools and of pairs, whatever else is wrong with the job."""
        done = subprocess.run([PROGRAM, "check", "--format", "json", *words], cwd=self.folder, input=stdin,
                              capture_output=True, encoding="utf-8", timeout=120)
        self.assertIn(done.returncode, (0, 1), done.stderr)
        configs = validate(json.loads(done.stdout), "check-report")["configs"]
        return [found for config in configs for found in config["diagnostics"]
                if config["kind"] == "tool" or found["rule"].startswith(("converted-", "preprocessed-"))]

    def verdicts(self, *words, **options):
        return [f"{found['severity']} {found['rule']}" for found in self.findings(*words, **options)]

    def apply(self, fix):
        for edit in reversed(fix["edits"]):
            text = (self.folder / edit["file"]).read_bytes()
            self.write(edit["file"], text[:edit["start"]] + edit["text"].encode() + text[edit["end"]:])


class OwnFlags(ConversionTest):
    def test_each_parser_has_its_own_habits(self):
        for stack, command, expected in (
            ("mindspeed-llm@26.0.0", CONVERT + "--target-pipeline-paralel-size 2", ["warning tool-flag-ignored"]),
            ("mindspeed-llm@26.1.0", CONVERT + "--target-pipeline-paralel-size 2", ["error unknown-flag"]),
            ("mindspeed-llm@26.0.0", CONVERT + "--use-mcore-models", ["note tool-flag-ignored"]),
            ("mindspeed-llm@26.0.0", CONVERT + "--noop-layers 6 7", ["warning tool-flag-ignored"]),
            ("mindspeed-llm@26.1.0", CONVERT + "--target-pipeline 2", []),
            ("mindspeed-llm@26.0.0", CONVERT + "--target 2", ["error unknown-flag"]),
            ("mindspeed-llm@26.0.0", CONVERT + "--model-type GPT", ["error invalid-choice"]),
            ("mindspeed-llm@2.2.0", CONVERT + "--model-type-hf phi3.5", ["error invalid-choice"]),
            ("mindspeed-llm", CONVERT + "--model-type-hf deepseek4", []),
            ("mindspeed-llm", OLD_CONVERT, []),
            ("mindspeed-llm", OLD_CONVERT + "--target-pipeline 2", ["error unknown-flag"]),
            ("mindspeed-llm", OLD_CONVERT + "--lora-r 8", ["error unknown-flag"]),
            ("mindspeed-llm", OLD_CONVERT + "--w-pack False", ["warning false-read-as-true"]),
            ("mindspeed-llm", OLD_CONVERT + "--target-tensor-parallel-size $TP", []),
            ("mindspeed-llm", OLD_CONVERT + "\n  --target-tensor-parallel-size 2", ["error lost-backslash"]),
            ("mindspeed-llm", CONVERT + "--num-layer-list 4,4,", ["error converter-layer-list-invalid"]),
            ("mindspeed-llm", CONVERT + "--model-type-hf mamba2 --load-model-type mg", []),
            ("mindspeed-llm", PREPROCESS + "--neat-pack", ["error preprocessor-packing-invalid"]),
            ("mindspeed-llm", CHAT + "--handler-name Alpaca",
             ["warning flag-repeated", "error preprocessor-handler-unknown"]),
            ("megatron@0.17.1", MEGATRON_CONVERT + "--loader legacy", []),
            ("megatron@0.18.2", MEGATRON_CONVERT + "--loader legacy", ["error converter-plugin-missing"]),
            ("megatron@0.19.0", MEGATRON_CONVERT + "--loader mixtral_hf", ["error tool-flag-missing"]),
            ("megatron@0.19.0", MEGATRON_CONVERT + "--loader mcore --tokenizer-model a", ["error unknown-flag"]),
            ("megatron@0.19.0", MEGATRON_CONVERT + "--loader ours --our-flag", ["warning converter-plugin-missing"]),
        ):
            with self.subTest(stack=stack, command=command):
                self.assertEqual(self.verdicts("--stack", stack, self.write("a.sh", command + "\n")), expected)

    def test_without_a_stated_stack_only_a_slip_is_an_error(self):
        self.assertEqual(self.verdicts(self.write("a.sh", OLD_CONVERT + "--ours --yours 1\n")),
                         ["warning flag-unknown-to-stock"])
        [slip] = self.findings(self.write("a.sh", OLD_CONVERT + "--tensor-model-parallel-size 2\n"))
        self.assertEqual(slip["severity"], "error")
        self.apply(slip["fixes"][0])
        self.assertEqual((self.folder / "a.sh").read_text(), OLD_CONVERT + "--target-tensor-parallel-size 2\n")
        self.assertEqual(self.verdicts(self.write("a.sh", CONVERT + "--noop-layers 7\n")), [])

    def test_a_checkouts_own_converter_has_its_own_flags(self):
        self.write("convert_ckpt_v2.py", FORK)
        self.assertEqual(self.verdicts(*LLM, self.write("a.sh", CONVERT + "--fuse --model-type-hf ours\n")), [])
        self.assertEqual(self.verdicts(*LLM, self.write("a.sh", CONVERT + "--mla-mm-split\n")), ["error unknown-flag"])
        self.assertEqual(self.verdicts(*LLM, self.write("a.sh", CONVERT + "\n" + JOB + TP2)), [])
        self.assertEqual(self.verdicts(*LLM, self.write("a.sh", CONVERT + "\n" + JOB)),
                         ["warning converted-layout-differs"])

    def test_another_projects_script_of_that_name_is_no_tool(self):
        self.write("preprocess_data.py", "import argparse\nargparse.ArgumentParser().add_argument('--out')\n")
        self.assertIn("no training launch", self.trainplan("check", self.write("a.sh", CHAT), status=2).stderr)

    def test_saved_forms_and_the_command_line(self):
        self.assertEqual(self.verdicts(self.write("a.sh", CONVERT + "\\\r\n" + TO_PP2 + "\r\n")),
                         ["error crlf-line-ends"])
        self.assertEqual(self.verdicts(*LLM, "--", *(CONVERT + "--moe-tp-extend-ep").split()),
                         ["error converter-expert-sizes-conflict"])

    def test_a_long_loop_keeps_its_launch_and_tells_a_mistake_once(self):
        loop = "for n in {1..2000}; do\n" + PREPROCESS.replace("chat", "$n") + "--neat-pack\ndone\n"
        self.assertEqual(self.verdicts(*LLM, self.write("a.sh", loop + JOB)), ["error preprocessor-packing-invalid"])


class Pairs(ConversionTest):
    def test_what_must_agree(self):
        layout, stages, weights = "converted-layout-differs", "converted-stages-differ", "converted-weights-differ"
        packed, separated = "--pack --seq-length 4096 ", "--reset-attention-mask "
        for tool, job, expected in (
            (CONVERT + TO_PP2 + TO_TP2, PP2 + TP2, []),
            (CONVERT, TP2, [f"error {layout}"]),
            (OLD_CONVERT + TO_PP2, "", [f"error {layout}"]),
            (OLD_CONVERT + TO_PP2 + "--ckpt-format torch_dist", "", []),
            (CONVERT + "--target-pipeline-parallel-size 4", PP2, [f"error {layout}"]),
            (CONVERT + "--target-pipeline-parallel-size 4", PP2 + "--load-checkpoint-loosely", [f"warning {layout}"]),
            (CONVERT + "--target-pipeline-parallel-size $(cat pp)", PP2, []),
            (CONVERT, MOE + "--expert-model-parallel-size 2", [f"error {layout}"]),
            (CONVERT + TO_TP2 + "--expert-tensor-parallel-size 1", MOE + TP2, [f"error {layout}"]),
            (CONVERT + TO_PP2 + CHUNK + "2", PP2 + CHUNK + "2", []),
            (CONVERT + TO_PP2 + CHUNK + "2", PP2 + "--num-virtual-stages-per-pipeline-rank 2", []),
            (CONVERT + TO_PP2 + CHUNK + "1", PP2 + CHUNK + "2", [f"error {stages}"]),
            (CONVERT + TO_PP2 + "--num-layer-list 4,4", PP2, []),
            (CONVERT + TO_PP2 + "--num-layer-list 3,5", PP2 + "--num-layer-list 3,5", []),
            (CONVERT + TO_PP2, PP2 + "--num-layer-list 3,5", [f"error {stages}"]),
            (CONVERT + TO_PP2 + "--noop-layers 7,0", PP2 + "--noop-layers 0,7", []),
            (CONVERT + TO_PP2 + "--noop-layers 6,7", PP2 + "--noop-layers 0,7", [f"error {stages}"]),
            (CONVERT + TO_PP2 + "--schedules-method dualpipev", PP2, [f"error {stages}"]),
            (CONVERT + "--num-layers 4", "", [f"error {stages}"]),
            (CONVERT + "--moe-grouped-gemm --mla-mm-split", "", []),
            (CONVERT + "--moe-grouped-gemm", MOE, [f"error {weights}"]),
            (CONVERT + TO_TP2 + "--moe-tp-extend-ep", MOE + TP2, [f"warning {weights}"]),
            (CONVERT + "--mtp-num-layers 1", "", [f"error {weights}"]),
            (CONVERT + TO_PP2 + "--load-model-type mg --save-model-type hf", "", []),
            (CHAT, "--prompt-type qwen3", []),
            (CHAT, "--prompt-type llama3", ["warning preprocessed-prompt-type-differs"]),
            (CHAT.replace("qwen3-8b", "Qwen3-32B-Base/"), "", []),
            (CHAT.replace("qwen3-8b", "llama3-8b"), "", ["warning preprocessed-tokenizer-differs"]),
            (CHAT.replace("qwen3-8b", "Qwen2.5-0.5B"), "", []),
            (PREPROCESS, "", ["error preprocessed-data-not-found"]),
            (CHAT.replace("Instruction", "Pairwise"), "", ["error preprocessed-data-not-found"]),
            (CHAT + packed, separated, []),
            (CHAT + packed, "", ["warning preprocessed-packing-differs"]),
            (CHAT, separated, ["warning preprocessed-packing-differs"]),
            (CHAT + packed, separated + "--neat-pack", ["warning preprocessed-packing-differs"]),
            (CHAT + "--pack --seq-length 8192", separated, ["warning preprocessed-packing-differs"]),
        ):
            with self.subTest(tool=tool, job=job):
                self.write("prepare.sh", tool + "\n")
                self.write("tune.sh", JOB + job + "\n")
                self.assertEqual(self.verdicts(*LLM, "."), expected)

    def test_both_places_are_shown_and_either_fix_mends_it(self):
        for index, file in enumerate(("./convert.sh", "./tune.sh")):
            self.write("convert.sh", "PP=4\n" + CONVERT + "--target-pipeline-parallel-size $PP\n")
            self.write("tune.sh", JOB + PP2 + "\n")
            [found] = self.findings(*LLM, ".")
            self.assertEqual(found["location"]["file"], "./tune.sh")
            places = [(label["location"]["file"], label["location"]["line"]) for label in found["related"]]
            self.assertIn(("./convert.sh", 1), places)
            self.assertEqual(found["fixes"][index]["edits"][0]["file"], file)
            self.apply(found["fixes"][index])
            self.assertEqual(self.findings(*LLM, "."), [])

    def test_a_converter_that_serves_other_jobs_is_not_edited(self):
        self.write("convert.sh", CONVERT + "\n")
        self.write("a.sh", JOB + "\n")
        self.write("b.sh", JOB + PP2 + "\n")
        [found] = self.findings(*LLM, ".")
        self.assertEqual({edit["file"] for fix in found["fixes"] for edit in fix["edits"]}, {"./b.sh"})

    def test_which_writers_count(self):
        wrong, right, other = CONVERT + TO_PP2 + "\n", CONVERT + "\n", CONVERT + TO_TP2 + "\n"
        error, warning = ["error converted-layout-differs"], ["warning converted-layout-differs"]
        template = JOB.replace("out/weights", '"your model ckpt path"')
        for number, (files, expected) in enumerate((
            ({"a.sh": wrong + JOB}, error),
            ({"a.sh": JOB + "\n" + wrong}, []),
            ({"a.sh": wrong + JOB, "b.sh": right}, error),
            ({"a.sh": "if [ ! -d out ]; then\n" + wrong + "fi\n" + JOB}, warning),
            ({"a.sh": wrong, "b.sh": right, "job.sh": JOB}, []),
            ({"a.sh": wrong, "b.sh": other, "job.sh": JOB}, warning),
            ({"x/a.sh": wrong, "job.sh": JOB}, warning),
            ({"x/a.sh": wrong, "y/a.sh": other, "job.sh": JOB}, []),
            ({"x/a.sh": wrong.replace("./out", "/out"), "job.sh": JOB.replace("load out", "load /out")}, error),
            ({"x/a.sh": wrong, "x/LICENSE": "", "job.sh": JOB}, []),
            ({"a.sh": "cd elsewhere\n" + wrong, "job.sh": JOB}, []),
            ({"a.sh": wrong.replace("./out/weights/", '"your model ckpt path"'), "job.sh": template}, []),
            ({"a.sh": wrong, "job.sh": JOB, "first.sh": JOB.replace("--load", "--save-interval 9 --save")}, []),
            ({"a.sh": wrong, "job.sh": JOB, "all.sh": "bash a.sh\nbash job.sh\n"}, error * 2),
            ({"a.sh": "# trainplan: ignore converted-layout-differs\n" + wrong, "job.sh": JOB}, []),
            ({"a.sh": wrong, "job.sh": "# trainplan: ignore-file converted-layout-differs\n" + JOB}, []),
        )):
            with self.subTest(number=number):
                for name, text in files.items():
                    self.write(f"{number}/{name}", text + "\n")
                self.assertEqual(self.verdicts(*LLM, str(number)), expected)

    def test_a_job_on_standard_input_is_paired_too(self):
        self.write("convert.sh", CONVERT + TO_PP2 + "\n")
        self.assertEqual(self.verdicts(*LLM, "convert.sh", "-", stdin="#!/bin/bash\n" + JOB + "\n"),
                         ["error converted-layout-differs"])

    def test_other_commands_see_only_the_launch(self):
        self.write("a.sh", CONVERT + TO_PP2 + "--moe-tp-extend-ep\n" + JOB + "\n")
        self.write("b.sh", JOB + "\n")
        self.assertEqual(self.plan(*LLM, "a.sh")["args"], self.plan(*LLM, "b.sh")["args"])
        self.trainplan("diff", *LLM, "a.sh", "b.sh")

    def test_reports(self):
        self.write("convert.sh", CONVERT + TO_PP2 + "--lost\n")
        self.write("tune.sh", JOB + "\n")
        self.assertEqual([config["kind"] for config in self.report(*LLM, ".", status=1)["configs"]], ["launch", "tool"])
        for form in ("text", "line", "sarif", "github", "junit"):
            output = self.trainplan("check", *LLM, "--format", form, ".", status=1).stdout
            self.assertIn("converted-layout-differs", output)
            self.assertIn("tool-flag-ignored", output)
        self.assertEqual(self.verdicts(*LLM, "--ignore", "converted-layout-differs,tool-flag-ignored", "."), [])
        self.trainplan("check", *LLM, "--write-baseline", "baseline.json", ".")
        self.assertIn("converted-layout-differs", (self.folder / "baseline.json").read_text())
        self.trainplan("check", *LLM, "--strict", "--baseline", "baseline.json", ".")
        self.assertIn("convert.py", self.trainplan("explain", "converted-layout-differs").stdout)


if __name__ == "__main__":
    unittest.main()
