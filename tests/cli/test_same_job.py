"""A planned script must start the job that the original starts. Both are run by bash, with stand-ins for launchers."""

import os
import shutil
import subprocess
import unittest
from pathlib import Path

from harness import FLAGS, PROGRAM, ROOT, CommandTest
from launch_generator import generate

SEEDS = range(int(os.environ.get("FIRST_SEED", "0")), int(os.environ.get("LAUNCH_SEEDS", "120")))
NODES = [
    {},
    {"NODE_RANK": "1", "RANK": "1", "SLURM_PROCID": "1", "MASTER_ADDR": "far", "PYTHONPATH": "/site", "HOST": "n1"},
    {"NODE_RANK": "2", "RANK": "2", "SITE": "a  b", "NOTE": "it's *", "NCCL_DEBUG": "INFO", "HOST": "n2"},
]
RECORDER = r"""#!/bin/sh
{ printf '%s\0' "${0##*/}" "$@" '|' "$(pwd)" "$(ulimit -S -n)" "$(umask)" '|'; env -0; printf '\1'; } >>"$RECORD"
"""
STAND_INS = {
    **dict.fromkeys(["torchrun", "msrun", "deepspeed", "python", "python3"], RECORDER),
    "srun": '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do SRUN="$SRUN $1"; shift; done\nexport SRUN\nexec "$@"\n',
    "hostname": '#!/bin/sh\necho "${HOST:-n0}"\n',
    "scontrol": "#!/bin/sh\necho n0\n",
    "date": "#!/bin/sh\necho today\n",
}
# conda is a function that the user's shell exports.
CONDA = {"BASH_FUNC_conda%%": '() { export CONDA_PREFIX=/envs/$2 PYTHONPATH=/envs/$2:$PYTHONPATH; }'}
HEAD = f"#!/bin/bash\nexport CUDA_DEVICE_MAX_CONNECTIONS=1\nM='{FLAGS}'\n"
RUN = "torchrun --nproc_per_node 8 pretrain_gpt.py $M"
TWO_NODES = "torchrun --nnodes 2 --nproc_per_node 4"
# The flags are not what is tested here.
LENIENT = ["--stack", "mindspeed-llm", "--ignore", "input,parse,validate,model,train"]


class SameJobTest(CommandTest):
    def setUp(self):
        super().setUp()
        for name, text in STAND_INS.items():
            (self.folder / self.write(f"bin/{name}", text)).chmod(0o755)

    def jobs(self, command, node):
        """What each started launcher got: its words, its folder and limits, and its environment."""
        for made in ("work", "logs"):
            shutil.rmtree(self.folder / made, ignore_errors=True)
        record = self.folder / self.write("record", "")
        path = f"{self.folder}/bin:{Path(PROGRAM).parent}:/usr/bin:/bin"
        subprocess.run(command, cwd=self.folder, env={"PATH": path, "RECORD": str(record), **CONDA, **node}, timeout=60,
                       stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        jobs = []
        for text in record.read_text().split("\1")[:-1]:
            words, place, env = (part.split("\0") for part in text.rstrip("\0").split("\0|\0"))
            variables = dict(one.split("=", 1) for one in env)
            jobs.append((words, place, {name: value for name, value in variables.items()
                                        if name not in ("_", "SHLVL", "OLDPWD", *CONDA)}))
        return jobs

    def planned(self, name, *options):
        script = self.trainplan("plan", "--format", "shell", *LENIENT, name, *options).stdout
        return self.write("planned.sh", script), script

    def assert_same_job(self, name, *options, arguments=(), nodes=NODES, pick=slice(None)):
        planned, script = self.planned(name, *options)
        for node in nodes:
            original = self.jobs(["bash", name, *arguments], node)[pick]
            self.assertEqual(self.jobs(["bash", planned], node), original, f"{node}\n{script}")
            self.assertTrue(original or node, "the script starts nothing")
        return script

    def assert_true_parts(self, name):
        """The JSON plan's parts give the job of a node that sets nothing but its rank. Returns whether it has them."""
        launch = self.plan(*LENIENT, name)["launch"]
        if launch["launcher"] is None or None in launch["argv"]:
            return False
        (words, place, env), = self.jobs(["bash", name], {})
        rank = [launch["node_rank_option"], "0"] if launch["node_rank_option"] in words else []
        (got, got_place, got_env), = self.jobs([*launch["launcher"], *rank, launch["entry"], *launch["argv"]],
                                               launch["env"])
        entry = words.index(launch["entry"])
        self.assertEqual((sorted(got[:entry]), got[entry:], got_place, got_env),
                         (sorted(words[:entry]), words[entry:], place, env), launch)
        return True

    def words(self, name, *options, **node):
        (words, _, _), = self.jobs(["bash", self.planned(name, *options)[0]], node)
        return " ".join(words).replace(FLAGS, "FLAGS")

    def refusal(self, text, *options):
        name = self.write("a.sh", HEAD + text)
        launch = self.plan(*LENIENT, name, *options)["launch"]
        self.assertEqual((launch["script"], launch["launcher"]), (None, None))
        done = self.trainplan("plan", "--format", "shell", *LENIENT, name, *options, status=2)
        self.assertIn(launch["refusal"], done.stderr)
        return launch["refusal"]


class Properties(SameJobTest):
    def test_every_test_script(self):
        shutil.copytree(ROOT / "tests/data/scripts", self.folder / "scripts")
        shutil.copy(ROOT / "configs/mixtral-8x7b.sh", self.folder / "scripts")
        names = [f"scripts/{path.name}" for path in sorted((self.folder / "scripts").glob("*.sh"))]
        with_parts = 0
        for name in names:
            with self.subTest(name):
                self.assert_same_job(name)
                with_parts += self.assert_true_parts(name)
        self.assertGreater(with_parts, len(names) * 3 // 4)

    def test_generated_scripts(self):
        whole = 0
        for seed in SEEDS:
            text = generate(seed)
            with self.subTest(seed=seed, script=text):
                whole += "the whole script" in self.assert_same_job(self.write("a.sh", text))
                # The parts are for a node on which commands such as mkdir succeed.
                if "mkdir work" not in text:
                    self.assert_true_parts("a.sh")
        self.assertLess(whole, len(SEEDS) / 2)


class Kinds(SameJobTest):
    def test_launchers_and_their_options_stay(self):
        for command in ["torchrun --nproc_per_node 8 -m tasks.pretrain",
                        "msrun --worker_num 8 --local_worker_num 8 pretrain_gpt.py",
                        "deepspeed --num_gpus 8 --no_local_rank pretrain_gpt.py",
                        "python -m torch.distributed.launch --use_env --nproc_per_node 8 pretrain_gpt.py",
                        "torchrun --nproc_per_node 8 --rdzv_backend c10d --rdzv_endpoint localhost:0 pretrain_gpt.py",
                        f"{TWO_NODES} --rdzv_backend etcd-v2 --rdzv_endpoint e:2379 --max_restarts 3 pretrain_gpt.py",
                        f"{TWO_NODES} --rdzv_backend c10d --rdzv_endpoint '[fd00::1]:29400' pretrain_gpt.py"]:
            with self.subTest(command):
                script = self.assert_same_job(self.write("a.sh", f"{HEAD}{command} $M | tee log\n"))
                self.assertTrue(script.startswith("#!/bin/sh\n") and "--num-layers 8" in script, script)
                self.assertTrue(self.assert_true_parts("a.sh"))

    def test_the_set_up_stays(self):
        self.write("fork/site.sh", "ulimit -S -n 99\nexport SITE=$(hostname)\n")
        text = ('conda activate train\nulimit -S -n 77\ncd "$(dirname "${BASH_SOURCE[0]}")/fork"\n. ./site.sh\n'
                f"export PYTHONPATH=/fork:$PYTHONPATH\n{RUN}")
        self.assertNotIn("whole script", self.assert_same_job(self.write("a.sh", HEAD + text)))
        self.assertTrue(self.assert_true_parts("a.sh"))
        self.assertEqual(self.jobs(["sh", "planned.sh"], {})[0][:2], self.jobs(["bash", "a.sh"], {})[0][:2])

    def test_what_follows_from_the_rank_follows_it(self):
        self.write("a.sh", HEAD + "NODE_RANK=${NODE_RANK:-0}\nexport HCCL_IF_IP=10.0.0.$((NODE_RANK + 1))\n"
                   f"{TWO_NODES} --node_rank $NODE_RANK --master_addr h0 pretrain_gpt.py $M --load tb/$NODE_RANK")
        self.assert_same_job("a.sh")
        launch = self.plan(*LENIENT, "a.sh")["launch"]
        self.assertEqual((launch["argv"][-1], "HCCL_IF_IP" in launch["env"]), (None, False))
        self.assert_same_job("a.sh", "--node-rank", "1", nodes=[{"NODE_RANK": "1"}])
        self.assertTrue(self.words("a.sh", "--node-rank", "1", NODE_RANK="0").endswith("--load tb/1"))

    def test_a_launch_that_cannot_be_taken_out_keeps_its_whole_script(self):
        for text in [f'if [ -z "$SITE" ]; then {RUN}; exit; fi\n{RUN} --seed 2', f"for try in 1 2; do {RUN}; done",
                     f"source /missing/site.env\n{RUN}", f"bash <<END\n{RUN}\nEND", f"out=$({RUN})"]:
            with self.subTest(text):
                self.assertIn("the whole script", self.assert_same_job(self.write("a.sh", HEAD + text)))

    def test_a_node_that_set_e_stops_starts_nothing(self):
        for text in ['[ "$RANK" != 1 ]', "first=$(hostname | grep n0)", 'f() { [ "$RANK" != 1 ]; }; f']:
            with self.subTest(text):
                self.assert_same_job(self.write("a.sh", f"{HEAD}set -e\n{text}\n{RUN}"))

    def test_what_only_bash_can_expand_is_left_to_it(self):
        for text in [f"{RUN} --load a.s* --save ?.s[gh]", f"files='a.s*'; {RUN} --load $files",
                     f"{RUN} --load ~root/a", f'{RUN} --load "BASH_SOURCE$SITE" --save $BASH_SOURCE$SITE',
                     f'files=(a.s?); {RUN} --load "${{files[@]}}"', f"let n=8/2*3; {RUN} --seed $n",
                     f"f() {{ {RUN} --load $FUNCNAME; }}; f",
                     f"cat > v <<'END'\n$BASH_SOURCE\nEND\n{RUN} --load \"$(cat v)$(head v)\"",
                     f"shopt -s expand_aliases\nalias torchrun='torchrun --tee 3'\n{RUN}"]:
            with self.subTest(text):
                self.assert_same_job(self.write("a.sh", HEAD + text))

    def test_the_options_on_the_first_line_stay(self):
        self.write("a.sh", HEAD.replace("bash", "bash -e") + f'[ "$RANK" != 1 ]\n{RUN}')
        planned, _ = self.planned("a.sh")
        self.assertEqual([len(self.jobs(["bash", planned], node)) for node in NODES], [1, 0, 1])
        self.write("a.sh", HEAD.replace("bash", "bash --login") + RUN)
        self.assertIn("exec bash -lc ", self.planned("a.sh")[1])
        self.assertIsNone(self.plan(*LENIENT, "a.sh")["launch"]["launcher"])

    def test_a_placeholder_must_be_filled_in(self):
        text = f"MASTER=<master_ip>\n{TWO_NODES} --node_rank 0 --master_addr $MASTER pretrain_gpt.py $M"
        self.write("a.sh", HEAD + text)
        done = self.trainplan("plan", "--format", "shell", *LENIENT, "a.sh", status=2)
        self.assertIn("<master_ip> is still to be filled in", done.stderr)
        self.assertIn("--master_addr h0 ", self.words("a.sh", "--master-addr", "h0"))

    def test_guards_and_words_with_side_effects_hold(self):
        for text in [f"set -u\nif [ -d . ]; then unused=$SITE; fi\n{RUN}", f"i=1\n{RUN} --seed $((i++)) --load $SITE$i",
                     f'[ -n "$SITE" ]\n{RUN} --seed $?']:
            with self.subTest(text):
                self.assert_same_job(self.write("a.sh", HEAD + text), nodes=NODES[1:])

    def test_a_called_script_and_arguments(self):
        self.write("inner.sh", f"{HEAD}{RUN} --seed $1 --load ${{SITE:-home}}")
        self.write("a.sh", "SEED=$1\nSITE=x$NODE_RANK bash inner.sh $SEED")
        self.assert_same_job("a.sh", "--arg", "3", arguments=["3"])

    def test_only_the_chosen_launch_starts(self):
        self.write("a.sh", HEAD + f"port=6000\nfor seed in 1 2 3; do\n port=$((port + 1))\n mkdir -p logs/$seed\n"
                   f' export PORT=$port\n {RUN} --seed $seed --load "x$SITE" | tee logs/$seed/out\ndone\n'
                   f"if [ $? -ne 0 ]; then exit; fi\nif [ -d logs ]; then {RUN} --seed 9; fi")
        for index in range(4):
            self.assert_same_job("a.sh", "--launch", str(index + 1), pick=slice(index, index + 1))
        self.assertFalse((self.folder / "logs").exists())

    def test_what_cannot_be_carried_over_is_refused(self):
        for text, reason in [(f"docker run --rm image {RUN}", "in a container"), (f"ssh n1 {RUN}", "on another host"),
                             (f"sudo -E {RUN}", "as another user"), (f'sbatch --wrap "{RUN}"', "queue")]:
            self.assertIn(reason, self.refusal(text))
        self.assertIn("as it is saved", self.refusal(f"if true; then\r\n{RUN}\r\nfi\r\n"))
        self.assertIn("changes the shell",
                      self.refusal(f"for s in 1 2; do cd d; {RUN} --seed $s; done", "--launch", "2"))

    def test_a_secret_in_the_users_code_comes_from_the_node(self):
        self.write("a.sh", HEAD + 'export WANDB_API_KEY=${WANDB_API_KEY:-Zq8LEAK1xy}\n'
                   "python login.py --hf-token 'Zq8LEAK2xy' \"$SITE\" # or --hf-token Zq8LEAK3xy\n" + RUN)
        planned, script = self.planned("a.sh")
        self.assertNotIn("LEAK", script + self.trainplan("plan", *LENIENT, "a.sh").stdout)
        secrets = {"WANDB_API_KEY": "Zq8LEAK1xy", "HF_TOKEN": "Zq8LEAK2xy"}
        self.assertEqual(self.jobs(["bash", planned], secrets), self.jobs(["bash", "a.sh"], secrets))
        self.assertEqual(self.jobs(["bash", planned], {"WANDB_API_KEY": "x"}), [])
        self.write("a.sh", f"{HEAD}cat > key <<'END'\nHF_TOKEN=Zq8LEAK1xy\nEND\n{RUN}")
        done = self.trainplan("plan", "--format", "shell", *LENIENT, "a.sh", status=2)
        self.assertIn("holds a secret, HF_TOKEN", done.stderr)


class Overrides(SameJobTest):
    def test_options_replace_the_launchers_own(self):
        self.write("a.sh", f"{HEAD}R=0\n{TWO_NODES} --node_rank=$R --master_addr h0 pretrain_gpt.py $M --load tb/$R")
        self.assertEqual(self.words("a.sh", "--nodes", "4", "--node-rank", "3", "--master-port", "7", "--entry", "b.py",
                                    "--", "--seed", "5"),
                         "torchrun --nnodes 4 --nproc_per_node 4 --node_rank 3 --master_addr h0 --master_port 7 b.py "
                         "FLAGS --load tb/3 --seed 5")
        done = self.trainplan("plan", "--format", "shell", *LENIENT, "a.sh", "--node-rank", "2", status=2)
        self.assertIn("give --node-rank 0 to 1", done.stderr)

    def test_each_launcher_is_told_in_its_own_words(self):
        for command, options, expected in [
            ("msrun --worker_num 8 --local_worker_num 8", ["--nodes", "2", "--node-rank", "1", "--master-addr", "h"],
             "msrun --worker_num 16 --local_worker_num 8 --master_addr h --node_rank 1"),
            (f"{TWO_NODES} --rdzv_backend c10d --rdzv_endpoint a:9", ["--master-addr", "fd00::1", "--node-rank", "1"],
             f"{TWO_NODES} --rdzv_backend c10d --rdzv_endpoint [fd00::1]:9"),
            ("torchrun --nproc_per_node 8", ["--nodes", "2"],
             "torchrun --nproc_per_node 8 --nnodes 2 --master_addr far --node_rank 1"),
            ("torchrun --nproc_per_node $GPUS", ["--world-size", "4"], "torchrun --nproc_per_node 4"),
        ]:
            self.write("a.sh", f"{HEAD}{command} pretrain_gpt.py $M")
            self.assertEqual(self.words("a.sh", *options, NODE_RANK="1", MASTER_ADDR="far", GPUS="4"),
                             f"{expected} pretrain_gpt.py FLAGS")

    def test_they_reach_into_texts_and_whole_scripts(self):
        command = f"{TWO_NODES} --node_rank $R --master_addr h pretrain_gpt.py $M --load x$R$SITE"
        for text in [f'c="{command}"; eval $c', f'bash -c "{command}"', f"source /missing/a.env\n{command} | tee log"]:
            self.write("a.sh", f"{HEAD}R=0\n{text}")
            self.assertEqual(self.words("a.sh", "--node-rank", "1", "--", "--save", "a b"),
                             f"{TWO_NODES} --node_rank 1 --master_addr h pretrain_gpt.py FLAGS --load x1 --save a b")

    def test_one_that_cannot_reach_the_launch_is_refused(self):
        self.assertIn("inside another command", self.refusal(f'eval "{RUN} $SITE | tee log"', "--", "--seed", "5"))
        self.assertIn("starts all the nodes", self.refusal(f"srun {TWO_NODES} pretrain_gpt.py $M", "--nodes", "4"))
        self.assertIn("no master", self.refusal(RUN.replace("torchrun", "torchrun --standalone"), "--nodes", "2"))


class Procedure(SameJobTest):
    def test_the_example_launcher_starts_each_nodes_own_rank(self):
        config = str(ROOT / "configs/mixtral-8x7b.sh")
        for node in NODES:
            self.assertEqual(self.jobs([ROOT / "scripts/launch-example", config], node),
                             self.jobs(["bash", config], node))

    def test_the_example_launcher_checks_the_inputs_that_the_node_sets(self):
        self.write("a.sh", f"{HEAD}{RUN} --tensor-model-parallel-size ${{TP:-2}}")
        self.assertEqual(len(self.jobs([ROOT / "scripts/launch-example", "a.sh"], {"TP": "4"})), 1)
        self.assertEqual(self.jobs([ROOT / "scripts/launch-example", "a.sh"], {"TP": "3"}), [])

    def test_a_configs_variables_are_expanded_on_the_node(self):
        text = (ROOT / "configs/llama2-7b.yaml").read_text().split("\nargs:")[1]
        self.write("a.yaml", "cluster:\n  nodes: 2\n  devices_per_node: 8\n  node_rank: ${NODE_RANK:-0}\n"
                   "env:\n  PYTHONPATH: /fork:$PYTHONPATH\n"
                   "args:\n  load: $SITE/ckpt\n  tensorboard_dir: tb/${NODE_RANK:-0}" + text)
        planned, _ = self.planned("a.yaml")
        node = {"NODE_RANK": "1", "MASTER_ADDR": "far", "PYTHONPATH": "/site", "SITE": "/a b"}
        (words, _, env), = self.jobs(["sh", planned], node)
        self.assertEqual([words[words.index(flag) + 1] for flag in ("--node_rank", "--load", "--tensorboard-dir")],
                         ["1", "/a b/ckpt", "tb/1"])
        self.assertEqual(env["PYTHONPATH"], "/fork:/site")
        self.assertEqual(self.jobs(["sh", planned], {**node, "SITE": ""}), [])

    def test_diff_sees_how_a_job_is_started(self):
        self.write("a.sh", f"{HEAD}export PYTHONPATH=/a:$PYTHONPATH\n{RUN} --load /a/$SITE")
        for old, new, name in [("/a:", "/b:", "setup"), ("export P", "cd /w; export P", "setup"),
                               ("torchrun", "numactl -l torchrun", "launcher"), ("/a/", "/b/", "unknown_words"),
                               ("torchrun", "torchrun --max_restarts 3", "launcher_options")]:
            self.write("b.sh", (self.folder / "a.sh").read_text().replace(old, new))
            shown = self.trainplan("diff", "--exit-code", "a.sh", "b.sh", status=1).stdout
            self.assertRegex(shown, rf"\n  {name}\b")


if __name__ == "__main__":
    unittest.main()
