"""Planted secrets appear in no output, and hiding them never changes the job."""

import json
import random
import string
import subprocess
import unittest

from harness import FLAGS, PROGRAM, CommandTest, script

CHECK_FORMATS = ("text", "line", "json", "sarif", "github", "junit")
PLAN_FORMATS = ("json", "text", "html", "shell")
TWICE = "--seed 1 --seed 2"

# Each % is a secret. The lines are put beside a finding, so that an excerpt shows them.
STATEMENTS = [
    "export OBS_AK=% OBS_SK=% accessKey=%", "PGPASSWORD='% %'", 'local_secret="%"', "export HF_TOKEN2=%",
    "export DB_PASS=%", "export WANDB_APIKEY=%", "export SLACK_WEBHOOK_URL=https://hooks.example/%",
    ": ${API_TOKEN:=%}", "export GH_PAT=${GH_PAT:-%}", "A=${HF_TOKEN:-%}", "export HF_TOKEN＝%", "HF_TOKEN = %",
    "export https_proxy=http://me:%@proxy:80", "export http_proxy=me:%@proxy:80", "export U='ftp://me:%/#@%@h/x'",
    "export U='https://h/x?a=1&access_token=%&b=2'", "export U='https://h/x?X-Amz-Signature=%'",
    "export U=https://open.feishu.cn/open-apis/bot/v2/hook/%", "export U=https://ghp_%%%@github.com/a/b",
    "export A=hf_%%%%", "export B=sk-%%%", "export OPTS='--hf-token % -v'", "export J='{\"api_key\": \"%\"}'",
    "sshpass -p % ssh n1 true", "sshpass -v -p'%' ssh n1 true", "docker login -u me -p % hub", "wandb login %",
    "curl -u me:% h", "curl -H 'Authorization: Bearer %' h", 'curl -H "X-Api-Key: %" h', "mysql -ume -p%",
    "hf auth login --token %", "echo % | docker login --password-stdin", 'ssh n1 "export TOKEN=\\"%\\"; true"',
    "if false; then AUTH_TOKEN=%; fi", "export MYAPIKEY=% SECRETACCESSKEY=% SECRETID=% OBSAK=% SMTPPASS=% PSWD=%",
    "export WEB_HOOK_URL=https://h/% AWSCREDENTIALS=%", "export DB_PASSWORD=/%", "export A=xoxs-%%",
    "DB_PASSWORD=%' '%", "DB_PASSWORD='%'\"%\"", "API_KEYS=(% %)", "sshpass -P 'word:' -p % ssh n1 true",
    "sshpass\t-vp\t% ssh n1 true", "wandb login --host http://h %", "true # password: %",
]
# A statement, and words of the job that take its secret.
FLOWS = [
    ("", "--load s3://id:%@bucket/x"), ("", "--load=https://h/x?token=%"), ("", "--tensorboard-dir hf_%%%%"),
    ("export HF_TOKEN=%", "--load /a/$HF_TOKEN/b"), ("HF_TOKEN=%", "--tensorboard-dir x${HF_TOKEN}y"),
    ("A=%; MY_SECRET=$A; B=/a/$MY_SECRET", "--load $B"), ("DB_PASS=%; export DSN=db/$DB_PASS", ""),
    ("read -r PASSWORD <<< %", "--tensorboard-dir $PASSWORD"), ("TOKEN=%; A=$TOKEN; TOKEN=%", "--load /$A/$TOKEN"),
    ("API_KEYS=(% %)", "--load /a/${API_KEYS[1]}"), ("export MY_KEY=%", "--load /a/$MY_KEY/$UNSET/b"),
    ("PASSWORD=%; A=(--load /a/$(echo $PASSWORD))", '"${A[@]}"'), ("export TOKEN=%", "--load $HOME/$TOKEN"),
    ("API_KEY=%", f"--load /{'long/' * 10}abcd$API_KEY"),
]
YAML = ("stack: megatron\ncluster: {world_size: 8}\nargs:\n" +
        "".join(f"  {flag.split()[0]}: {(flag.split() + ['true'])[1]}\n" for flag in FLAGS.split("--")[1:]))
YAML_ENDINGS = [
    "env:\n  HF_TOKEN: %\n  HF_TOKEN: %", 'env: {A: [1], accessKey: "%", DB_PASS: %}', 'env:\n  HF_TOKEN: "%',
    "env:\n  HF_TOKEN: *%", "env:\n  HF_TOKEN=%", "env:\n  HF_TOKEN：%\n  B: 1", "env:\n  HF_TOKEN:\u00a0%",
    "env:\n  OBS_SK: |\n    %\n    %\n  OBS_SK: >\n    %", "HF_TOKEN: %", "env:\n  - HF_TOKEN=%", "env: HF_TOKEN=%",
    "  obs_key: %", "  api_keys: [%, %]", "  load: s3://id:%@b/x\n  load: s3://id:%@b/y", "  seed: ${SEED_TOKEN:-%}",
    "env:\n  TOKEN: '% %' # note\n  TOKEN: % %", "env:\n  - {name: HF_TOKEN, value: %}", "env:\n  HF_TOKEN: “%”",
]


class SecretTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.random = random.Random(1)
        self.planted = []

    def plant(self, template):
        """Half of the secrets look generated. The others look like a word, so only their place gives them away."""
        is_word = "%%" not in template and self.random.random() < 0.5
        while "%" in template:
            letters = "".join(self.random.choices(string.ascii_lowercase, k=7))
            self.planted.append("q" + letters if is_word else "Q7" + letters)
            template = template.replace("%", self.planted[-1], 1)
        return template

    def output(self, *words, stdin=""):
        done = subprocess.run([PROGRAM, *words], cwd=self.folder, input=stdin, capture_output=True, encoding="utf-8")
        self.assertIn(done.returncode, (0, 1, 2), done.stderr)
        shown = done.stdout + done.stderr
        # Even the start of one, which a shortened message could leave.
        leaks = [line for line in shown.splitlines() if any(secret[:5] in line for secret in self.planted)]
        self.assertFalse([line[-200:] for line in leaks], words)
        return shown

    def check_all_formats(self, *words):
        return [self.output("check", "--format", form, *words) for form in CHECK_FORMATS][0]

    def plan_all_formats(self, *words):
        return [self.output("plan", "--format", form, *words) for form in PLAN_FORMATS][0]


class NoOutputShowsOne(SecretTest):
    def test_statements_beside_a_finding(self):
        for index, statement in enumerate(STATEMENTS * 2):
            self.write(f"tree/{index}.sh", script("--seed $S", f"S=x; {self.plant(statement)}"))
        shown = self.check_all_formats("tree")
        excerpts = [line for line in shown.splitlines() if line.startswith("   2 | S=x; ")]
        self.assertGreaterEqual(len(excerpts), 2 * len(STATEMENTS))
        self.output("check", "--write-baseline", "/dev/stdout", "--format", "line", "tree")

    def test_exported_variables_in_plans(self):
        exports = [statement for statement in STATEMENTS if statement.startswith("export") and "＝" not in statement]
        for index, statement in enumerate(exports):
            self.write("a.sh", script(TWICE, self.plant(statement)))
            self.assertIn('"schema_version"', self.output("plan", "a.sh"))
            self.output("plan", "--format", PLAN_FORMATS[1 + index % 3], "a.sh")

    def test_secrets_that_reach_the_words_of_the_job(self):
        for index, (statement, words) in enumerate(FLOWS * 3):
            statement, words = self.plant(f"{statement}\n{words}").split("\n")
            self.write(f"tree/{index}.sh", script(f"{words} {TWICE}", statement))
            self.write(f"tree/{index}-bad.sh", script(words.replace("--load", "--seed"), statement))
            self.assertIn('"schema_version"', self.output("plan", f"tree/{index}.sh"))
            self.output("plan", "--format", PLAN_FORMATS[1 + index % 3], f"tree/{index}.sh")
        self.check_all_formats("--check-paths", "tree")

    def test_sourced_files_arguments_and_the_command_line(self):
        self.write("plain.sh", script())
        for _ in range(3):
            self.write("site.sh", self.plant("SITE_TOKEN=%"))
            self.write("a.sh", script("--load /$SITE_TOKEN/$MY_PASS/$GIVEN_KEY", ". ./site.sh; MY_PASS=$1"))
            options = self.plant("--arg % --env GIVEN_KEY=% --env all_proxy=socks5://a:%@b").split()
            flags = self.plant(f"-- --tensorboard-dir https://a:%@b {TWICE}").split()
            flags += ["--data-cache-path", f"run-{self.planted[-3]}"]
            self.assertIn("/${SITE_TOKEN}/${MY_PASS}/${GIVEN_KEY}", self.plan_all_formats(*options, "a.sh", *flags))
            self.check_all_formats(*options, "a.sh", *flags, *self.plant("--hf-token % --db_password=%").split())
            for form in ("text", "json"):
                self.assertIn("tensorboard_dir", self.output("diff", "--format", form, *options, "a.sh", *flags))
            self.output("diff", *options, "plain.sh", "a.sh")
        for form in ("text", "json"):
            self.output("fit", "--format", form, "--device-memory", "64GiB", "--top", "1", *options, "a.sh", *flags)

    def test_configs_and_flag_files(self):
        for index, ending in enumerate(YAML_ENDINGS * 2):
            self.write(f"tree/{index}.yaml", YAML + self.plant(ending) + "\n")
        self.write("tree/a.json", self.plant('{"args": {"num_layers": "x", "hidden_size": 8, "hf_token": "%"}, '
                                             '"env": {"OBS_SK": "%"}}'))
        self.write("tree/a.flags", self.plant(f"{FLAGS}\n--hf-token % --wandb-key=% --api-key\n% --bogus\n"))
        self.check_all_formats("tree")
        self.write("a.yaml", self.plant("env: {DB_PASS: &p %, P: 'http://a:%@b'}\n" + YAML + "  tensorboard_dir: *p\n"))
        self.assertIn('"tensorboard_dir": "${DB_PASS}"', self.plan_all_formats("a.yaml"))

    def test_a_forks_declared_flags(self):
        self.write(".trainplan.yaml", "extra_flags: {--hf-token: str, --db-password: int}\n")
        self.planted.append("73519")
        self.write("a.sh", script(self.plant("--hf-token % --db-password 73519")))
        self.assertIn('"db_password": "${DB_PASSWORD}"', self.plan_all_formats("a.sh"))

    def test_complaints(self):
        self.write("a.sh", script())
        for words in ("check https://me:%@host/a.sh", "check --format json a.sh HF_TOKEN=%", "HF_TOKEN=% check",
                      "check --hf-token=% a.sh", "check --stack hf_%%%% a.sh", "diff a.sh s3://a:%@b/plan.json",
                      f"check --world-size https://{'u' * 45}:%@host a.sh"):
            self.assertIn("trainplan: ", self.output(*self.plant(words).split()))

    def test_a_stored_plan_that_holds_some(self):
        self.write("a.sh", script())
        plan = self.plan("a.sh")
        plan["launch"]["env"].update(json.loads(self.plant('{"OBS_SK": "%", "https_proxy": "http://a:%@b"}')))
        plan["args"]["load"] = self.plant("s3://a:%@b/c")
        self.write("old.json", json.dumps(plan))
        for form in ("text", "json"):
            self.assertIn("OBS_SK", self.output("diff", "--format", form, "old.json", "a.sh"))

    def test_the_text_of_a_fix(self):
        for index, words in enumerate(("—load s3://a:%@b", "--load “s3://a:%@b”", "--hf-token “%”", "--laod=/$TOKEN",
                                       "--hf-token=%\u00a0--seed 1", "--load s3://a:%@b，c") * 2):
            self.write(f"tree/{index}.sh", self.plant(script(words, "TOKEN=%")))
        self.check_all_formats("tree")


class TheJobStaysTheSame(SecretTest):
    def started(self, text, **env):
        """The words and the proxy that torchrun gets."""
        self.write("bin/torchrun", '#!/bin/sh\nprintf "%s\\n" "$https_proxy" "$@"\n')
        (self.folder / "bin/torchrun").chmod(0o755)
        return subprocess.run(["bash", "-c", text], env={"PATH": f"{self.folder}/bin:/usr/bin:/bin", **env},
                              cwd=self.folder, capture_output=True, encoding="utf-8")

    def test_what_is_no_secret_is_carried_over(self):
        plain = {"TEXT_KEY": "text", "TOKENIZER_PATH": "/m/Qwen3-8B", "MAX_TOKENS": "4096", "NUM_PASSES": "3",
                 "HF_TOKEN_PATH": "token", "USE_AUTH_TOKEN": "true", "REPO": "git@host:a/b", "U": "ssh://me@h:22/a@b",
                 "IMAGE": "torch:2@sha256:ab12", "EOS_TOKEN": "<|im_end|>", "SSH_KEY": "/root/.ssh/id_rsa",
                 "TASK": "sk-learn-baseline-second-try", "BYPASS": "cache", "REV": "0123456789abcdef" * 2,
                 "MODEL_KEY": "Qwen3-8B", "TRAIN_TOKEN": "1000B", "SSH_AUTH_SOCK": "/tmp/ssh-AbC/agent"}
        exports = "export " + " ".join(f"{name}='{value}'" for name, value in plain.items())
        self.write("a.sh", script("--load /ckpt/context-run/text", exports))
        launch = self.plan("a.sh")["launch"]
        self.assertEqual((launch["inherit_env"], launch["argv"][-1]), ([], "/ckpt/context-run/text"))
        self.assertLessEqual(plain.items(), launch["env"].items())

    def test_an_excerpt_shows_what_is_no_secret(self):
        for line in ('export HF_TOKEN="${TOKEN}" K=$KEY PWD=/a', "API_KEY=$(cat key.txt) ssh -p 22 me@h",
                     "sshpass -e ssh -p 2222 h; sshpass -p $PASS ssh h", 'U="https://$USER:${PASS}@h"',
                     ': "${HF_TOKEN:?set it}"; echo "no token: sorry"', "SSH_KEY=$HOME/.ssh/id_rsa"):
            self.assertIn(line, self.output("check", "-", stdin=script("--seed $S", f"S=x; true || {{ {line}; }}")))

    def test_an_ordinary_password_is_replaced_only_where_it_went(self):
        self.write("a.sh", script("--load /test/latest --tensorboard-dir $DB_PASS --data-cache-path a${DB_PASS}",
                                  "export DB_PASS=test API_KEY=4096"))
        plan = self.plan("a.sh")
        self.assertEqual(plan["launch"]["argv"][-5::2], ["/test/latest", "${DB_PASS}", "a${DB_PASS}"])
        self.assertEqual(plan["args"]["seq_length"], 4096)

    def test_variables_of_loops_and_look_ups_are_no_secrets(self):
        self.write("a.sh", script("--$key 5 $token 2 --load /$SIZE_KEY/$pass",
                                  "key=seed; token=--log-interval; SIZE_KEY=small; for pass in warm; do :; done"))
        words = self.plan("a.sh")["launch"]["argv"]
        self.assertEqual(words[-6:], "--seed 5 --log-interval 2 --load /small/warm".split())

    def test_the_node_supplies_each_secret_or_the_script_stops(self):
        original = script("--load 's3://id:o$ne@bucket/x' --tensorboard-dir s3://id:two@bucket/$TOKEN",
                          "TOKEN=three; export https_proxy=http://me:four@proxy.example:80")
        self.write("a.sh", original)
        planned = self.trainplan("plan", "--format", "shell", "a.sh").stdout
        secrets = {"PASSWORD_FOR_BUCKET": "o$ne", "PASSWORD_FOR_BUCKET_2": "two", "TOKEN": "three",
                   "PASSWORD_FOR_PROXY_EXAMPLE": "four"}
        words, expected = (self.started(text, **secrets).stdout.splitlines() for text in (planned, original))
        self.assertEqual((words[0], words[-4:]), (expected[0], expected[-4:]))
        for name in secrets:
            done = self.started(planned, **{other: value for other, value in secrets.items() if other != name})
            self.assertEqual((done.returncode != 0, done.stdout), (True, ""))
            self.assertIn(f"{name}: ", done.stderr)


if __name__ == "__main__":
    unittest.main()
