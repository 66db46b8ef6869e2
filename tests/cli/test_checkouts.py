"""Launches inside checkouts, which are made up here from the flag tables."""

import json
import re
import unittest

from harness import FLAGS, ROOT, CommandTest, script, validate

PACKAGES = {"megatron": "megatron/training/arguments.py", "mindspeed": "mindspeed/arguments.py",
            "mindspeed-llm": "mindspeed_llm/training/arguments.py"}
TITLES = {"megatron": "Megatron-LM", "mindspeed": "MindSpeed", "mindspeed-llm": "MindSpeed-LLM"}
ROWS = [row.split() for row in (ROOT / "releases/releases.txt").read_text().splitlines() if not row.startswith("#")]
OWN_FLAG = "group.add_argument('--site-queue', choices=['day', 'night'])"
SEVEN_HEADS = "--tensor-model-parallel-size 2 --num-attention-heads 7 --kv-channels 64"


def declarations(release):
    """The Python line of each flag of a release, by its spelling."""
    lines = {}
    flags = json.loads((ROOT / "releases" / release / "flags.json").read_text())["flags"]
    for path in (ROOT / "releases" / release).glob("conditional_flags.json"):
        flags += json.loads(path.read_text())
    for flag in flags:
        keywords = [f"{key}={flag[key]!r}" for key in ("dest", "nargs", "choices") if flag.get(key)]
        if "sets" in flag:
            keywords.append(f"action='store_{'true' if flag['sets'] else 'false'}'")
        elif flag.get("type"):
            keywords.append(f"type={flag['type']}")
        lines.update({name: f"group.add_argument({name!r}, {', '.join(keywords)})" for name in flag["names"]})
    return lines


class CheckoutTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.write(".git/HEAD", "")

    def checkout(self, root, release, *more, without=()):
        lines = [line for name, line in declarations(release).items() if name not in without] + list(more)
        self.write(f"{root}/{PACKAGES[release.partition('@')[0]]}",
                   "def add_flags(group):\n" + "".join(f"    {line}\n" for line in lines))

    def config(self, *words, **options):
        return self.report(*words, **options)["configs"][0]

    def release_of(self, *words):
        return (self.config(*words)["checkout"] or {}).get("release")

    def findings(self, *words, **options):
        found = self.config(*words, **options)["diagnostics"]
        return [(one["severity"], one["rule"]) for one in found if one["severity"] != "note"]


class Finding(CheckoutTest):
    def test_each_way_of_naming_a_checkout(self):
        self.checkout("code/old", "megatron@0.13.1")
        self.checkout("code/new", "megatron@0.15.3")
        self.write("code/new/pretrain_gpt.py", "import megatron")
        self.write("jobs/plain.sh", script())
        self.assertIsNone(self.release_of("jobs/plain.sh"))
        self.assertEqual(self.release_of("--source", "code/old", "jobs/plain.sh"), "Megatron-LM 0.13.1")
        self.assertEqual(self.release_of("--source", "code/old/megatron", "jobs/plain.sh"), "Megatron-LM 0.13.1")
        for text in [script(before="cd code/new"), script(before="export PYTHONPATH=$ROOT/code/new:$PYTHONPATH"),
                     script(before="cd /cluster/home/repository/code/new"),
                     script().replace("pretrain_gpt.py", "code/new/pretrain_gpt.py")]:
            with self.subTest(text):
                self.assertEqual(self.release_of(self.write("jobs/a.sh", text)), "Megatron-LM 0.15.3")
                self.assertEqual(self.release_of("--source", "code/old", "jobs/a.sh"), "Megatron-LM 0.13.1")
        self.assertEqual(self.release_of(self.write("code/old/examples/a.sh", script())), "Megatron-LM 0.13.1")
        self.write("jobs/.trainplan.yaml", "source: ../code/new")
        self.assertEqual(self.release_of("jobs/plain.sh"), "Megatron-LM 0.15.3")

    def test_a_vendored_copy_counts_if_it_is_named_or_has_no_rival(self):
        self.checkout("third_party/Megatron-LM-a", "megatron@0.13.1")
        self.write("a.sh", script())
        self.assertEqual(self.release_of("a.sh"), "Megatron-LM 0.13.1")
        self.checkout("third_party/Megatron-LM-b", "megatron@0.14.0")
        self.assertIsNone(self.release_of("a.sh"))
        self.write("a.sh", script(before="export PYTHONPATH=$SITE/Megatron-LM-b"))
        self.assertEqual(self.release_of("a.sh"), "Megatron-LM 0.14.0")

    def test_a_source_that_is_not_there_is_named(self):
        self.write("a.sh", script())
        self.assertIn("nowhere", self.trainplan("check", "--source", "nowhere", "a.sh", status=2).stderr)
        self.write(".trainplan.yaml", "source: [elsewhere]")
        self.assertIn("elsewhere", self.trainplan("check", "a.sh", status=2).stderr)

    def test_nothing_is_run_or_written(self):
        self.checkout(".", "megatron@0.12.1")
        self.write("pretrain_gpt.py", "open('ran', 'w')")
        self.write("a.sh", script())
        before = sorted(self.folder.rglob("*"))
        self.assertEqual(self.release_of("a.sh"), "Megatron-LM 0.12.1")
        self.assertEqual(sorted(self.folder.rglob("*")), before)


class Releases(CheckoutTest):
    def told(self, root):
        return json.loads(self.trainplan("reference", "checkout", root).stdout)["checkouts"][-1]["release"]

    def test_each_release_is_told_from_its_flags(self):
        for release, *_ in ROWS:
            name, _, version = release.partition("@")
            self.checkout(release, release)
            self.assertEqual(self.told(release), f"{TITLES[name]} {version}")

    def test_a_fork_is_placed_among_the_releases(self):
        old, new = declarations("megatron@0.14.0"), declarations("megatron@0.15.3")
        added = [line for name, line in new.items() if name not in old]
        self.checkout("fork", "megatron@0.14.0", OWN_FLAG)
        self.assertEqual(self.told("fork"), "a fork of Megatron-LM 0.14.0")
        self.checkout("fork", "megatron@0.14.0", *added[:len(added) // 3])
        self.assertEqual(self.told("fork"), "a fork of Megatron-LM between 0.14.0 and 0.15.3")
        self.assertEqual(self.config(self.write("fork/a.sh", script()))["releases"],
                         ["megatron@0.14.0", "megatron@0.15.3"])
        self.checkout("fork", "megatron@0.12.1", without=[name for name in old if name.startswith("--moe-")])
        self.assertEqual(self.told("fork"), "a Megatron-LM older than any known release")

    def test_a_fork_that_has_renamed_the_flags_is_read_under_their_new_names(self):
        def renamed(text):
            return re.sub("--[a-z0-9-]+", lambda flag: "--" + flag[0][2:].replace("-", "_"), text)

        self.write("megatron/arguments.py", "group = argparse.ArgumentParser()\n"
                   + renamed("\n".join(declarations("megatron@0.12.1").values())))
        self.assertEqual(self.told("."), "a Megatron-LM unlike any known release")
        self.assertEqual(self.findings(self.write("a.sh", renamed(script()))), [])
        self.assertEqual(self.findings("a.sh", "--", "--num_layers", "x"), [("warning", "invalid-value")])

    def test_older_code_is_not_held_to_a_check_that_upstream_has_changed_since(self):
        self.checkout(".", "megatron@0.12.1", without=["--fp8-recipe"])
        self.write("megatron/core/transformer/transformer_config.py",
                   "class TransformerConfig:\n  def __post_init__(self):\n"
                   "    check(self.num_moe_experts, self.add_bias_linear, self.expert_tensor_parallel_size)\n")
        self.write("megatron/core/package_info.py", "MAJOR = 0\nMINOR = 10")
        self.write("a.sh", script("--num-experts 8 --tensor-model-parallel-size 2 --sequence-parallel"))
        self.assertEqual(self.findings("a.sh"), [("warning", "moe-with-linear-bias")])

    def test_a_stated_release_outweighs_the_checkout_but_keeps_its_flags(self):
        self.checkout(".", "megatron@0.14.0", OWN_FLAG)
        config = self.config("--stack", "megatron@0.13", self.write("a.sh", script("--site-queue day")))
        self.assertEqual((config["releases"], config["diagnostics"]), (["megatron@0.13.1"], []))


class Forks(CheckoutTest):
    def setUp(self):
        super().setUp()
        self.checkout(".", "megatron@0.12.1", OWN_FLAG, "group.add_argument('--optimizer', choices=['adam', 'lion'])",
                      without=["--optimizer", "--log-throughput"])

    def test_its_new_flags_and_wider_choices_are_taken_and_named_in_the_plan(self):
        self.write("a.sh", script("--site-queue day --optimizer lion"))
        self.assertEqual(self.findings("a.sh"), [])
        self.assertEqual(self.plan("a.sh")["not_modelled"], ["--site-queue", "--optimizer"])
        self.write("a.yaml", "site_queue: day\nnum_layers: 2\nhidden_size: 64\nswiglu: true\nbf16: true")
        self.assertEqual(self.config("--partial", "a.yaml")["argv"][:2], ["--site-queue", "day"])

    def test_what_it_lacks_is_an_error(self):
        for flags, rule in [("--site-queue noon", "invalid-choice"), ("--log-throughput", "unknown-flag"),
                            ("--another-site", "unknown-flag"), ("--site-qeue day", "unknown-flag")]:
            with self.subTest(flags):
                self.assertEqual(self.findings(self.write("a.sh", script(flags)), status=1), [("error", rule)])
        self.assertEqual(self.config("a.sh", status=1)["diagnostics"][0]["help"], "did you mean --site-queue?")

    def test_a_flag_is_not_taken_for_removed_while_some_code_is_unread(self):
        self.checkout(".", "megatron@0.12.1", "from site_code import add_site_args", "add_site_args(group)",
                      without=["--log-throughput"])
        self.assertEqual(self.findings(self.write("a.sh", script("--log-throughput"))), [])
        self.assertEqual(self.findings(self.write("a.sh", script("--site-queue day"))), [("warning", "unknown-flag")])

    def test_a_rule_whose_code_it_lacks_is_unchecked(self):
        config = self.config(self.write("a.sh", script("--min-lr 1")))
        self.assertEqual(config["diagnostics"], [])
        self.assertIn("min-lr-above-lr", [rule["rule"] for rule in config["unchecked"]])

    def test_a_rule_whose_code_differs_stays_an_error_if_every_release_has_it(self):
        self.write("megatron/core/transformer/transformer_config.py",
                   "class TransformerConfig:\n  def __post_init__(self):\n"
                   "    check(self.num_attention_heads, self.tensor_model_parallel_size)\n")
        self.assertEqual(self.findings(self.write("a.sh", script()), "--", *SEVEN_HEADS.split(), status=1),
                         [("error", "heads-not-divisible-by-tp")])


class OwnCode(CheckoutTest):
    def test_an_entry_script_and_its_imports_add_flags(self):
        self.write("train.py", "import megatron\nfrom ours.flags import add_our_args")
        self.write("ours/flags.py", f"def add_our_args(group):\n  {OWN_FLAG}")
        self.write("a.sh", script("--site-queue day").replace("pretrain_gpt.py", "train.py"))
        self.assertEqual(self.findings("a.sh"), [])
        self.assertEqual(self.config("a.sh")["stack"], "megatron")
        moved = self.write("b.sh", script("--site-queue day").replace("pretrain_gpt.py", "old/place/train.py"))
        self.assertEqual(self.findings(moved), [])
        self.assertEqual(self.findings("a.sh", "--", "--site-qeue", "day", status=1), [("error", "unknown-flag")])
        self.assertIn(("error", "heads-not-divisible-by-tp"),
                      self.findings("a.sh", "--", *SEVEN_HEADS.split(), status=1))

    def test_an_own_trainer_gets_the_memory_of_a_gpt_and_is_told_so(self):
        stock = self.plan("--stack", "megatron", "--world-size", "8", "--", *FLAGS.split())
        own = self.plan("--world-size", "8", "--entry", "train.py", "--", *FLAGS.split(), "--tokenizer-type", "Ours",
                        "--vocab-size", "32001", "--site-a", "--site-b", "--site-c")
        self.assertEqual(own["stages"], stock["stages"])
        self.assertIn("train.py builds Megatron's GPT", " ".join(own["remarks"]))
        other = self.plan("--world-size", "8", "--entry", "train_vlm.py", "--", *FLAGS.split())
        self.assertIsNone(other["stages"][0]["memory"])

    def test_a_family_of_flags_that_the_code_works_out_is_a_note(self):
        self.write("train.py", "p.add_argument('--serve-tp-size')\np.add_argument('--serve-' + name)")
        self.write("a.sh", script("--serve-dp-size 2").replace("pretrain_gpt.py", "train.py"))
        self.assertEqual(self.findings("a.sh"), [])
        self.assertEqual(self.findings("a.sh", "--", "--sead", "1", status=1), [("error", "unknown-flag")])

    def test_a_forks_flag_may_take_the_scripts_argument(self):
        self.write("train.py", OWN_FLAG)
        self.write("a.sh", script("--site-queue $1").replace("pretrain_gpt.py", "train.py"))
        self.assertEqual(self.findings("a.sh"), [])
        self.assertEqual(self.findings("--arg", "noon", "a.sh", status=1), [("error", "invalid-choice")])

    def test_a_config_for_a_trainer_that_bypasses_the_parser_is_declined(self):
        keys = "num_layers: 2\nhidden_size: 64\nseq_length: 64\nswiglu: true\nadd_bias_linear: false\n"
        self.assertIn("key-is-attribute", self.rules("--partial", self.write("a.yaml", keys), status=1))
        self.write("a.yaml", keys + "bf16: true\nwork_group: a\nuser_name: b\nworkspace: c\n")
        self.assertIn("without its parser", self.trainplan("check", "a.yaml", status=2).stderr)
        self.assertIn("key-is-attribute", self.rules("--stack", "megatron", "--partial", "a.yaml", status=1))

    def test_a_placeholder_in_capitals_is_one(self):
        self.write("a.sh", script("--load $LOAD", "LOAD='PATH TO THE CHECKPOINT'"))
        self.assertEqual(self.findings("a.sh"), [("warning", "unfilled-placeholder")])

    def test_the_project_file_widens_a_stock_flag(self):
        self.write("a.sh", script("--optimizer ours"))
        self.assertEqual(self.findings("--stack", "megatron", "a.sh", status=1), [("error", "invalid-choice")])
        project = {"stack": "megatron", "source": ".", "extra_flags": {"--optimizer": "str"}}
        self.write(".trainplan.yaml", json.dumps(validate(project, "project")))
        self.assertEqual(self.findings("a.sh"), [])
        self.assertEqual(self.plan("a.sh")["not_modelled"], ["--optimizer"])

    def test_overriding_a_sourced_block_is_a_note(self):
        self.write("model.sh", "SHARED='--seed 1'")
        self.assertEqual(self.findings(self.write("a.sh", script("$SHARED --seed 2", "source model.sh"))), [])
        self.assertEqual(self.findings(self.write("a.sh", script("$SHARED --seed 2", "SHARED='--seed 1'"))),
                         [("warning", "flag-repeated")])


if __name__ == "__main__":
    unittest.main()
