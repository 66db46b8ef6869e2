"""Launch scripts that mix what is the same on every node with what is not."""

import random

from harness import FLAGS

NAMES = ["A", "B", "C", "D"]
# Nodes set some of these, and leave others unset.
INPUTS = ["${NODE_RANK:-0}", "$NODE_RANK", "${SITE:-home}", "${SITE-}", "${NOTE:+noted}", "$(hostname)", "${#NOTE}",
          "$((${NODE_RANK:-0} + 1))", "$(basename \"$PWD\")", "`hostname | tr a-z A-Z`", "${1:-first}"]
TESTS = ['[ "${NODE_RANK:-0}" = 0 ]', '[ -n "${SITE:-}" ]', '[[ $(hostname) == *1 ]]', "[ -d work ]", "true", "false",
         '[ "$A" = "$B" ]', '(( ${#C} > 2 ))', "mkdir work 2>/dev/null"]


class Generator:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.functions = []

    def pick(self, *choices):
        return self.chance.choice(choices)

    def value(self):
        parts = [self.pick("x", "7", "a b", "/p", "${%s}" % self.pick(*NAMES), "${L[0]:-}", self.pick(*INPUTS))
                 for _ in range(self.chance.randint(1, 2))]
        return '"' + "".join(parts) + '"'

    def block(self, depth):
        return "\n".join(self.statement(depth + 1) for _ in range(self.chance.randint(1, 3)))

    def statement(self, depth=0):
        name = self.pick(*NAMES)
        simple = [
            lambda: f"{name}={self.value()}", lambda: f"{name}={self.value()}", lambda: f"{name}+={self.value()}",
            lambda: f"export {name}={self.value()}", lambda: f"export {name}", lambda: f"export -n {name}",
            lambda: f"unset {name}; {name}=", lambda: f': "${{SITE:={self.pick("x", "y")}}}"',
            lambda: f"L+=({self.value()})", lambda: f"L=({self.value()} ${name})", lambda: f"L[1]={self.value()}",
            lambda: f"export PYTHONPATH={self.value()}:$PYTHONPATH", lambda: f"PATH=/{self.pick('a', 'b')}:$PATH",
            lambda: f"{self.pick('MASTER_ADDR', 'NCCL_DEBUG')}={self.value()}", lambda: f"echo {self.value()}",
            lambda: "mkdir -p work && cd work", lambda: f"ulimit -S -n {self.pick(100, 200)}", lambda: "umask 027",
            lambda: "source /usr/local/missing/set_env.sh 2>/dev/null", lambda: "conda activate train",
            lambda: f"{self.pick(*TESTS)} && {name}={self.value()}",
            lambda: f"{self.pick(*TESTS)} || export {name}={self.value()}",
            lambda: f"{self.pick(*TESTS)}\n{name}=$?", lambda: f"echo {self.value()} > note; {name}=$(cat note)",
            lambda: f"read -r {name} <<END\n{self.value()}\nEND", lambda: f"set -- {self.value()} two",
            lambda: "shift", lambda: f"set -a; {name}={self.value()}; set +a",
            lambda: f"{self.pick(*self.functions, ':')} {self.value()}",
        ]
        compound = [
            lambda: f"if {self.pick(*TESTS)}; then\n{self.block(depth)}\nelse\n{self.block(depth)}\nfi",
            lambda: f"if {self.pick(*TESTS)}; then\n{self.block(depth)}\nfi",
            lambda: f"for {name} in {self.value()} two; do\n{self.block(depth)}\ndone",
            lambda: f"case {self.value()} in\n*1*) {self.block(depth)}\n;;\n*) {self.block(depth)}\n;;\nesac",
            lambda: f"(\n{self.block(depth)}\n)",
        ]
        return self.pick(*simple, *(compound * 2 if depth < 2 else []))()

    def function(self):
        name = f"f{len(self.functions)}"
        code = f"{name}() {{\nlocal {self.pick(*NAMES)}=$1\n{self.block(1)}\n}}"
        self.functions.append(name)
        return code

    def launch(self):
        options = self.pick("--nnodes 3 --nproc_per_node 4 --node_rank ${NODE_RANK:-0} --master_addr n0",
                            "--nnodes=1 --nproc_per_node=4 --rdzv_backend c10d --rdzv_endpoint localhost:0")
        front = self.pick("", "", "exec ", "nohup ", f"E={self.value()} ", f"env E={self.value()} ")
        command = (f"{front}torchrun {options} pretrain_gpt.py $M --load p{self.value()} "
                   f"--wandb-exp-name \"w${self.pick(*NAMES)}${{L[*]}}\"")
        for _ in range(self.chance.randint(0, 2)):
            local = f"local {self.pick(*NAMES)}={self.value()}"
            name = f"start{self.chance.randrange(10 ** 6)}"
            arguments = self.pick(self.value(), '"$@"')
            command = self.pick(
                f"{{\n{self.block(1)}\n{command}\n}} | cat", f"(\n{self.block(1)}\n{command}\n)",
                f"{name}() {{\n{local}\n{self.block(1)}\n{command}\n}}\n{name} {arguments}",
                f"if {self.pick('true', '[ -d . ]')}; then\n{self.block(1)}\n{command}\nfi",
                f"for D in {self.value()}; do\n{command}\ndone", f"cd . && {{\n{command}\n}}",
                "eval '" + command.replace("'", "'\\''") + "'")
        return command

    def script(self):
        lines = ["#!/bin/bash", "export CUDA_DEVICE_MAX_CONNECTIONS=1", f"M='{FLAGS}'", "A=1 B=2 C=3 D=4; L=(l)"]
        lines += [self.function() for _ in range(self.chance.randint(0, 2))]
        lines += [self.statement() for _ in range(self.chance.randint(2, 8))]
        return "\n".join([*lines, self.launch(), ""])


def generate(seed):
    return Generator(seed).script()
