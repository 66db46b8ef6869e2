"""Changes a config at random."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from random import Random

from cases.catalogue import Catalogue, is_on_0_12
from cases.config import CONNECTIONS, Config, Json, Words
from cases.statements import constants_in

# What these arguments do lies in a file, a service or a package that has no stand-in.
LEFT_ALONE = """retro_ heterogeneous yaml_cfg result_rejected use_checkpoint_args use_mp_args ckpt_convert
    non_persistent replication (mtp_|mla_|model_)?spec$ local_rank config_logger_dir nccl_communicator lazy_mpu
    enable_msc te_precision_config_file (use_)?kitchen export_ inprocess_ logits_load fault_inj auto_settings dist_train
    ai_framework layerzero fsdp2_config enable_(high_avail|hbmfault|worker_reboot|elastic|hf2mg|mg2hf) aiqos smart_swap
    npu_datadump""".split()
# These are for other entry scripts.
LEFT_ALONE_ON_0_12 = "encoder_(pipeline|tensor) pipeline_model_parallel_split is_hybrid hybrid_".split()
# The variable that a flag insists on.
VARIABLES = {"--deterministic-mode": ("NCCL_ALGO", "Ring"),
             "--fine-grained-activation-offloading": ("NVTE_CPU_OFFLOAD_V1", "1")}
INTEGERS = [0, 1, 1, 2, 2, 2, 3, 4, 4, 8, 16, 64, 128, -1]
FLOATS = [0.0, 0.1, 0.5, 1.0, 1.5, -0.5, 2.0]


def listed_values() -> dict[str, list[str]]:
    values: dict[str, list[str]] = defaultdict(list)
    for line in Path(__file__).with_name("values.txt").read_text(encoding="utf-8").splitlines():
        dests, _, words = line.partition("#")[0].partition(":")
        for dest in dests.split():
            values[dest] += shlex.split(words)
    return dict(values)


class Mutator:
    def __init__(self, catalogue: Catalogue, paths: Iterable[str], random: Random) -> None:
        """The constants that the files at `paths` compare an argument with become values to try."""
        self.catalogue = catalogue
        self.random = random
        self.listed = listed_values()
        self.left_alone = re.compile("|".join(LEFT_ALONE + LEFT_ALONE_ON_0_12 * is_on_0_12(catalogue.stack)))
        self.constants: dict[str, list[object]] = defaultdict(list)
        for path in paths:
            for words, constants in constants_in(path):
                for dest in catalogue.dests_behind(words):
                    self.constants[dest] += [value for value in constants if value not in catalogue.by_dest]

    def candidates(self, flag: Json) -> list[object]:
        constants = self.constants[flag["dest"]]
        if "choices" in flag:
            return [choice for choice in flag["choices"] if choice is not None]
        if flag["type"] == "int":
            return [*(value + step for value in constants if type(value) is int for step in (0, 1)), *INTEGERS]
        if flag["type"] == "float":
            return [*FLOATS]
        return [value for value in constants if isinstance(value, str) and len(value.split()) == 1] or ["work/x"]

    def words_for(self, flag: Json) -> Words:
        if "sets" in flag:
            return ()
        if flag["dest"] in self.listed and ("choices" not in flag or self.random.random() < 0.5):
            value = self.random.choice(self.listed[flag["dest"]])
            return tuple(value.split()) if "nargs" in flag else (value,)
        count = flag["nargs"] if isinstance(flag.get("nargs"), int) else 1
        return tuple(map(str, self.random.choices(self.candidates(flag), k=count)))

    def mutated(self, config: Config, dests: Iterable[str]) -> Config:
        changes: dict[str, Words | None] = {}
        for dest in dests:
            if not self.left_alone.match(dest):
                flag = self.random.choice(self.catalogue.by_dest[dest])
                name = flag["names"][0]
                goes = name in config.flags and self.random.random() < (0.65 if "sets" in flag else 0.12)
                changes[name] = None if goes else self.words_for(flag)
        env = {**config.env, **dict(VARIABLES[name] for name in changes if name in VARIABLES)}
        if any("fsdp" in name for name in changes) or self.random.random() < 0.01:
            env[CONNECTIONS] = self.random.choice("188")
        return replace(config.changed(changes), env=env)
