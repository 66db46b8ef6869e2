"""The edits in `check --format json`, applied as a client would, and judged by bash and by Python's parsers."""

import itertools
import json
import random
import subprocess
import unittest

import yaml

from harness import FLAGS, CommandTest, script

TP = "--tensor-model-parallel-size"
GROUPS = "--group-query-attention --num-query-groups 4"
GROUPS_RULE = "query-groups-not-divisible-by-tp"
# Each has the flags that make a finding, its rule, and what the fix does to the flags. None removes one.
FAULTS = [
    (f"{GROUPS} {TP} 8", GROUPS_RULE, {TP: ["4"]}),
    ("--overlap-param-gather --use-distributed-optimizer", "param-gather-overlap-without-grad-overlap",
     {"--overlap-grad-reduce": []}),
    ("--swiglu --fp16", "fp16-with-bf16", {"--fp16": None}),
    ("--noop-layers [3,5]", "noop-layers-malformed",
     {"--noop-layers": ["3,5"]}),
    ("--sequence-paralel", "unknown-flag", {"--sequence-paralel": None, "--sequence-parallel": []}),
]


def flags_in(words):
    flags = {}
    for word in words:
        if word.startswith("--"):
            name, *values = word.split("=", 1)
            flags[name] = values
        else:
            values.append(word)
    return flags


def changed(flags, change):
    return {name: values for name, values in {**flags, **change}.items() if values is not None}


def in_groups(dice, items):
    items = list(items)
    dice.shuffle(items)
    cuts = sorted(dice.sample(range(1, len(items)), dice.randint(0, 5)))
    return [items[begin:end] for begin, end in zip([0, *cuts], [*cuts, len(items)])]


def random_script(dice, flags):
    """Spreads the flags over blocks of several styles, and some values over variables that other things use too."""
    head, blocks, uses = ["# \u8bad\u7ec3", "export CUDA_DEVICE_MAX_CONNECTIONS=1"], [], []

    def value_text(value):
        name = f"V{len(head)}"
        kind = dice.choice(["plain", "plain", "own", "default", "shared", "alias"])
        head.extend({"plain": [], "own": [f"{name}='{value}'"], "default": [f"{name}=${{{name}:-{value}}}"],
                     "shared": [f"{name}={value}", f"export USES_{name}=x${name}"],
                     "alias": [f"export OF_{name}={value}", f"export USES_{name}=x$OF_{name}",
                               f"{name}=$OF_{name}"]}[kind])
        return value if kind == "plain" else dice.choice([f"${name}", f"${{{name}}}"])

    for number, group in enumerate(in_groups(dice, flags.items())):
        sign, quote = dice.choice(" ="), dice.choice(["", "", '"'])
        words = [sign.join([name, *map(value_text, values)]) for name, values in group]
        quoted = [" ".join(quote + part + quote for part in word.split()) for word in words]
        name = f"ARGS{number}"
        block, use = dice.choice([
            (f'{name}="' + " ".join(words) + '"', f"${name}"),
            (f'{name}="\n' + "".join(f"    {word} \\\n" for word in words) + '"', f"${{{name}}}"),
            (f'export {name}="' + " \\\n\t".join(words) + '"', f"${name}"),
            ("\n".join(f'{name}+=" {word}"' for word in words), f"${name}"),
            (f"{name}=(\n" + "".join(f"  {word}  # a remark\n" for word in quoted) + ")", f'"${{{name}[@]}}"'),
            (f"{name}=(" + " ".join(quoted) + ")", f'"${{{name}[@]}}"'),
            ("", " \\\n  ".join(quoted)),
        ])
        blocks.append(block)
        uses.append(use)
    command = " \\\n  ".join(["torchrun --nproc_per_node 8 pretrain_gpt.py", *uses])
    return "\n".join([*head, *blocks, command + dice.choice(["", " | cat", " 2>&1"]), "echo --last-line\n"])


def random_config(dice, flags, separator):
    def value_of(values):
        return True if not values else int(values[0]) if values[0].isdigit() else values[0]

    groups = in_groups(dice, ((name[2:].replace("-", separator), value_of(values)) for name, values in flags.items()))
    args = {f"group{number}": dict(group) for number, group in enumerate(groups)}
    return {"cluster": {"world_size": 8}, "args": args}


def flags_of_config(config):
    return {"--" + key.replace("_", "-"): [] if value is True else [str(value)]
            for group in config["args"].values() for key, value in group.items()}


class FixTest(CommandTest):
    def finding(self, rule, *words, **options):
        configs = self.report("--stack", "mindspeed", *words, status=1, **options)["configs"]
        return next(found for found in configs[0]["diagnostics"] if found["rule"] == rule)

    def apply(self, finding, encoding="utf-8"):
        self.assertEqual(len(finding["fixes"]), 1, finding)
        for edit in reversed(finding["fixes"][0]["edits"]):
            saved = (self.folder / edit["file"]).read_bytes()
            self.write(edit["file"], saved[:edit["start"]] + edit["text"].encode(encoding) + saved[edit["end"]:])

    def text_of(self, name):
        return (self.folder / name).read_text()


class Properties(FixTest):
    def findings_of_each(self, rules):
        configs = self.report("--stack", "mindspeed", *rules, status=1)["configs"]
        self.assertEqual(len(configs), len(rules))
        findings = {(config["source"], found["rule"]): found for config in configs for found in config["diagnostics"]}
        return {name: findings[name, rule] for name, rule in rules.items()}

    def under_bash(self, name):
        """The launcher's own options, the job's flags, and the variables that no fix may change."""
        launcher = 'torchrun() { printf "%s\\n" "$@" --environment; env | grep -E "^(USES|CUDA)_" | sort; }'
        done = subprocess.run(["bash", "-c", f"set -f; {launcher}; . ./{name}"], cwd=self.folder, encoding="utf-8",
                              env={"PATH": "/usr/bin:/bin"}, capture_output=True, check=True)
        self.assertEqual(done.stderr, "")
        return flags_in(done.stdout.splitlines())

    def test_an_edited_script_gives_the_launcher_only_what_the_fix_said(self):
        dice = random.Random(1)
        cases = {f"{number}.sh": FAULTS[number % len(FAULTS)] for number in range(150)}
        for name, (extra, _, _) in cases.items():
            self.write(name, random_script(dice, flags_in(f"{FLAGS} {extra}".split())))
        for name, finding in self.findings_of_each({name: case[1] for name, case in cases.items()}).items():
            with self.subTest(script=self.text_of(name)):
                before, remarks = self.under_bash(name), self.text_of(name).count("#")
                self.apply(finding)
                self.assertEqual(self.under_bash(name), changed(before, cases[name][2]))
                self.assertEqual(self.text_of(name).count("#"), remarks)
        self.report("--stack", "mindspeed", *cases)

    def test_an_edited_config_parses_to_what_the_fix_said(self):
        dice = random.Random(2)
        cases = {}
        for number in range(150):
            extra, rule, change = FAULTS[number % len(FAULTS)]
            flags = flags_in(f"{FLAGS} {extra}".split())
            config = random_config(dice, flags, dice.choice("-_"))
            name = f"{number}.{dice.choice(['yaml', 'yaml', 'json'])}"
            if name.endswith("json"):
                text = json.dumps(config, indent=dice.choice([None, 2, "\t"]))
            else:
                style = {"default_flow_style": dice.choice([False, False, None, True]), "indent": dice.choice([2, 4])}
                text = "# \u8bad\u7ec3\n" + yaml.dump(config, sort_keys=False, **style)
            mark, encoding = dice.choice([("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"),
                                          ("\ufeff", "utf-16-be"), ("", "gbk")])
            line_end = dice.choice(["\n", "\r\n"])
            self.write(name, (mark + text.replace("\n", line_end)).encode(encoding))
            cases[name] = rule, changed(flags, change), encoding, line_end
        for name, finding in self.findings_of_each({name: case[0] for name, case in cases.items()}).items():
            _, wanted, encoding, line_end = cases[name]
            with self.subTest(saved=(self.folder / name).read_bytes()):
                self.apply(finding, encoding)
                text = (self.folder / name).read_bytes().decode(encoding).lstrip("\ufeff")
                config = json.loads(text) if name.endswith("json") else yaml.safe_load(text)
                self.assertEqual(flags_of_config(config), wanted)
                self.assertEqual(text.count(line_end), text.count("\n"))
        self.report("--stack", "mindspeed", *cases)


class Manifests(FixTest):
    def test_a_fix_in_a_manifest_is_right_or_absent(self):
        def write(words, style):
            is_list = style == "list"
            command = words if is_list else ["bash", "-c", (" \\\n  " if style == "|" else " ").join(words) + "\n"]
            pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"command": command}]}}
            self.write("jobs/pod.yaml", yaml.safe_dump(pod, default_style=None if is_list else style))

        def flags_passed():
            command = yaml.safe_load(self.text_of("jobs/pod.yaml"))["spec"]["containers"][0]["command"]
            words = command[2].replace("\\\n", "").split() if command[0] == "bash" else command
            self.assertEqual(words[:len(start)], start)
            return flags_in(words[len(start):])

        start = ["torchrun", "--nproc_per_node=8", "pretrain_gpt.py"]
        for (extra, rule, change), style in itertools.product(FAULTS, ["list", "|", ">", '"', "'"]):
            with self.subTest(extra=extra, style=style):
                words = f"{FLAGS} {extra}".split()
                write(start + words, style)
                finding = self.finding(rule, "jobs")
                if finding["fixes"] or style == "|" or rule in (GROUPS_RULE, "unknown-flag"):
                    self.apply(finding)
                    self.assertEqual(flags_passed(), changed(flags_in(words), change))


class Places(FixTest):
    def test_a_variable_that_another_flag_is_computed_from_stays(self):
        experts = "--num-experts 2 --expert-model-parallel-size $EP --sequence-parallel --disable-bias-linear"
        before = script(f"{GROUPS} {TP} $TP {experts}", "TP=8\nEP=$((16/TP))").replace("node 8", "node 8 --nnodes 2")
        finding = self.finding(GROUPS_RULE, self.write("t.sh", before))
        self.assertEqual(finding["help"], f"set {TP} 4 in place of $TP on line 5; data parallelism goes from 2 to 4")
        self.apply(finding)
        self.assertEqual(self.text_of("t.sh"), before.replace("$TP", "4"))
        self.report("t.sh")

    def test_a_variable_that_sizes_the_cluster_stays(self):
        before = script(f"{GROUPS} {TP} $TP", "GPUS=8\nTP=$GPUS").replace("node 8", "node $GPUS")
        finding = self.finding(GROUPS_RULE, self.write("t.sh", before))
        self.assertEqual(finding["help"], "set TP=4; data parallelism goes from 1 to 2")
        self.apply(finding)
        self.assertEqual(self.text_of("t.sh"), before.replace("TP=$GPUS", "TP=4"))

    def test_another_launch_changes_only_if_it_has_the_same_fault(self):
        def two_launches(second):
            return script(f"{GROUPS} {TP} $TP", "TP=8") + script(f"{second} {TP} $TP --seed 2")

        self.assertRegex(self.finding(GROUPS_RULE, self.write("t.sh", two_launches(GROUPS)))["help"], "^set TP=4;")
        self.assertRegex(self.finding(GROUPS_RULE, self.write("t.sh", two_launches("")))["help"], "in place of .TP on")
        self.assertRegex(self.finding(GROUPS_RULE, "--launch", "1", "t.sh")["help"], "in place of .TP on")
        self.write("t.sh", two_launches(GROUPS))
        self.assertRegex(self.finding(GROUPS_RULE, "--launch", "2", "t.sh")["help"], "^set TP=4;")

    def test_launches_on_the_branches_of_an_unknown_test_have_fixes(self):
        launch = script(f"{GROUPS} {TP} $TP")
        self.write("t.sh", f"TP=8\nif [ $(hostname) = a ]; then\n{launch}else\n{launch.rstrip()} --seed 2\nfi\n")
        self.apply(self.finding(GROUPS_RULE, "t.sh"))
        self.assertEqual(self.rules("t.sh"), [])

    def test_a_change_that_no_edit_can_make_alone_is_advice(self):
        looped = script(f"{TP} 8 $MORE; done", f"for MORE in '{GROUPS}' --swiglu; do")
        finding = self.finding(GROUPS_RULE, self.write("t.sh", looped))
        self.assertEqual((finding["help"].split(";")[0], finding["fixes"]), (f"run with {TP} 4", []))

    def test_a_sourced_file_and_a_base_are_edited_where_the_value_is(self):
        self.write("sizes.env", "TP=8\n")
        self.apply(self.finding(GROUPS_RULE, self.write("t.sh", script(f"{GROUPS} {TP} $TP", "source sizes.env"))))
        self.assertEqual(self.text_of("sizes.env"), "TP=4\n")
        self.write("sizes.env", "TP=8\nexport RUN=tp$TP\n")
        self.assertRegex(self.finding(GROUPS_RULE, "t.sh")["help"], f"^set {TP} 4 in place of .TP at t.sh:4;")
        self.write("base.yaml", "args:\n  fp16: true\n  bf16: true\n")
        child = self.write("t.yaml", "extends: base.yaml\nargs:\n  fp16: true\n")
        self.apply(self.finding("fp16-with-bf16", "--partial", child))
        self.assertEqual(self.text_of(child), "extends: base.yaml\nargs:\n  fp16: false\n")

    def test_standard_input_has_edits_and_the_command_line_only_help(self):
        text = script(f"{GROUPS} {TP} 8")
        edit = self.finding(GROUPS_RULE, "-", stdin=text)["fixes"][0]["edits"][0]
        self.assertEqual(edit, {"file": "-", "start": len(text) - 2, "end": len(text) - 1, "text": "4"})
        finding = self.finding(GROUPS_RULE, self.write("t.sh", script(f"{GROUPS} {TP} 2")), "--", TP, "8")
        self.assertEqual((finding["help"].split(";")[0], finding["fixes"]), (f"set {TP} 4", []))

    def test_only_a_fix_that_leaves_the_users_choices_alone_is_safe(self):
        ambiguous = ("--adam-beta 0.9", "unknown-flag", {})
        safe = [self.finding(rule, self.write("t.sh", script(extra)))["fixes"][0]["safe"]
                for extra, rule, _ in [*FAULTS, ambiguous]]
        self.assertEqual(safe, [False, True, False, False, True, False])

    def test_a_switch_that_goes_into_a_shared_file_is_not_safe(self):
        extra, rule, _ = FAULTS[1]
        self.write("common.env", f'OPTIMIZER="{extra}"\n')
        fix = self.finding(rule, self.write("t.sh", script("$OPTIMIZER", "source common.env")))["fixes"][0]
        self.assertEqual((fix["edits"][0]["file"], fix["safe"]), ("common.env", False))

    def test_no_help_or_edit_shows_a_secret(self):
        self.write("t.sh", script('--noop-layers "[$DB_PASSWORD]"', "export DB_PASSWORD=0000000000000003"))
        finding = self.finding("noop-layers-malformed", "t.sh")
        self.assertEqual((finding["help"], finding["fixes"]), ("set --noop-layers ${DB_PASSWORD}", []))
        for form in "text", "line", "json", "github", "sarif", "junit":
            done = self.trainplan("check", "--format", form, "--stack", "mindspeed", "t.sh", status=1)
            self.assertNotIn("0000000000000003", done.stdout)


if __name__ == "__main__":
    unittest.main()
