"""Holds trainplan to what torchrun 2.7 takes and refuses.

If TORCH_PYTHON names a Python with PyTorch 2, torchrun's own parser also judges these tables and generated launches.
"""

import json
import os
import random
import shlex
import subprocess
import unittest
from pathlib import Path

from harness import FLAGS, CommandTest

LAUNCHES = int(os.environ.get("TORCHRUN_LAUNCHES", "1000"))
NEEDS_TORCH = unittest.skipUnless(os.environ.get("TORCH_PYTHON"), "TORCH_PYTHON is not set")
# For each option, values that torchrun takes and values that it does not. A switch has neither.
OPTIONS = {
    "nnodes": (["1", "2", "2:2", "1:4", " 2", "0_2", "+2"], ["0", "4:2", "2:", "1:2:3", "two", "2.0", "2-2", ""]),
    "nproc-per-node": (["1", "4", "8", "08", "auto", "cpu"], ["0", "-1", "0,1", "all", "8.0", "AUTO", "2:2", ""]),
    "node-rank": (["0", "00"], ["x", "0.0", ""]),
    "master-addr": (["n0", "10.0.0.1", "[fd00::1]", "fd00::1", "a_b.c-d"], ["tcp://n0", "n0,n1", "n0 n1", ""]),
    "master-port": (["29500", "65535", "6_000"], ["65536", "-1", "29500x", "1e3"]),
    "rdzv-backend": (["static", "c10d"], ["C10d", "c10", "nccl", ""]),
    "rdzv-endpoint": (["n0:29400", "n0", "[fd00::1]:80", "[fd00::1]", ""], ["n0:", ":80", "n0:x", "n0:65536", "a/b:1"]),
    "rdzv-id": (["7", "-7", "a b"], ["-x"]),
    "rdzv-conf": (["timeout=9", "a=1, b=2", ""], ["timeout", "a=", "=1", "a=1,"]),
    "max-restarts": (["0", "3"], ["-1", "1.5"]),
    "monitor-interval": (["5", ".1", "1e1"], ["0", "-1", "5s"]),
    "start-method": (["spawn", "fork"], ["thread"]),
    "tee": (["3", "0:1,1:2"], ["4", "all", "0:4"]),
    "redirects": (["0", "1:3"], ["1,2"]),
    "role": (["worker"], []),
    "log-dir": (["logs"], []),
    "local-addr": (["n1"], []),
    "standalone": ([], []),
    "no-python": ([], []),
}
TAKEN = ["-t3", "-r 1", "--nno 1", "--nproc_p 2", "--nproc-p=2", "--master_a n0", "--stand", "--nnodes 0 --nnodes 1"]
REFUSED = ["--use_env", "--num_gpus=8", "--worker_num=8", "--nodes=2", "--NNODES=2", "-u", "--bf16", "--nproc 2",
           "--nproc_per-node=8", "--standalone=1", "-nnodes 2", "-master_addr n0", "--master n0", "--node 0",
           "--node_rank x --node_rank 0", "--master_addr --nnodes 1", "--rdzv_endpoint n0"]


def variable_for(name):
    return "PET_" + name.upper().replace("-", "_")


def tabled_launches():
    """Each is its variables, its words, and whether torchrun takes it."""
    for name, (good, bad) in OPTIONS.items():
        before = ["--rdzv-backend", "c10d"] if name == "rdzv-endpoint" else []
        for value in good + bad:
            yield {}, before + [f"--{name}", value], value in good
            # argparse looks for a leading dash and compares with an option's choices only on the command line.
            yield {variable_for(name): value}, before, value in good or name in ("rdzv-id", "start-method")
    for words in TAKEN + REFUSED:
        yield {}, words.split(), words in TAKEN
    yield {"PET_NODE_RANK": "x"}, ["--node_rank", "0"], True
    yield {"PET_STANDALONE": "true"}, [], False


def generate(chance):
    variables, words = {}, []
    for name in chance.sample(sorted(OPTIONS), chance.randint(1, 4)) + chance.choices(sorted(OPTIONS)):
        good, bad = OPTIONS[name]
        value = chance.choice(bad if bad and chance.random() < 0.1 else good) if good else None
        spelling = "--" + (name if chance.random() < 0.5 else name.replace("-", "_"))
        # Whether --local- fits one option depends on the release, so trainplan lets it pass.
        if chance.random() < 0.15 and name != "local-addr":
            spelling = spelling[:chance.randint(3, len(spelling))]
        if chance.random() < 0.15:
            variables[variable_for(name)] = chance.choice("01x") if value is None else value
        elif value is None or chance.random() < 0.02:
            words.append(spelling)
        else:
            words += [spelling, value] if chance.random() < 0.5 else [f"{spelling}={value}"]
    if chance.random() < 0.1:
        words = chance.choice(TAKEN + REFUSED).split() + words
    return variables, words


def command_of(variables, words):
    return shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), "torchrun", *words])


def is_refused(config):
    # A standalone launcher that waits for other nodes gets past the parser, and hangs.
    return any(found["severity"] == "error" and found["rule"].startswith("launcher-") and
               "no other node can join" not in found["message"] for found in config["diagnostics"])


class Torchrun(CommandTest):
    def check_all(self, launches):
        for number, (variables, words, *_) in enumerate(launches):
            self.write(f"jobs/{number:06}.sh", f"{command_of(variables, words)} pretrain_gpt.py {FLAGS}\n")
        done = self.trainplan("check", "--format", "json", "--stack", "megatron", "jobs", status=1)
        configs = json.loads(done.stdout)["configs"]
        self.assertEqual(len(configs), len(launches))
        return configs

    def ask_torchrun(self, launches):
        cases = [(variables, [*words, "pretrain_gpt.py", *FLAGS.split()]) for variables, words, *_ in launches]
        done = subprocess.run([os.environ["TORCH_PYTHON"], Path(__file__).with_name("torchrun_oracle.py")],
                              input=json.dumps(cases), cwd=self.folder, env={**os.environ, "TMPDIR": str(self.folder)},
                              stdout=subprocess.PIPE, encoding="utf-8", check=True)
        return json.loads(done.stdout)

    def test_errors_are_those_of_the_tables(self):
        launches = list(tabled_launches())
        for (variables, words, is_taken), config in zip(launches, self.check_all(launches)):
            with self.subTest(command_of(variables, words)):
                self.assertEqual(is_refused(config), not is_taken)

    @NEEDS_TORCH
    def test_tables_are_those_of_torchrun(self):
        launches = list(tabled_launches())
        for (variables, words, is_taken), verdict in zip(launches, self.ask_torchrun(launches)):
            with self.subTest(command_of(variables, words)):
                self.assertEqual(verdict is not None, is_taken)

    @NEEDS_TORCH
    def test_errors_and_sizes_of_generated_launches_are_those_of_torchrun(self):
        chance = random.Random(1)
        launches = [generate(chance) for _ in range(LAUNCHES)]
        for launch, verdict, config in zip(launches, self.ask_torchrun(launches), self.check_all(launches)):
            with self.subTest(command_of(*launch)):
                self.assertEqual(is_refused(config), verdict is None)
                if verdict is not None:
                    self.assertEqual(config["world_size"], verdict["world_size"])


if __name__ == "__main__":
    unittest.main()
