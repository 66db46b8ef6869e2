"""Turns features into a tiny job."""

from __future__ import annotations

import itertools
import math
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ..case import Case
from .features import FEATURES, Feature

BASE = """CUDA_DEVICE_MAX_CONNECTIONS=1 --num-layers {layers} --hidden-size 64 --ffn-hidden-size 128
    --num-attention-heads 8 --seq-length 64 --max-position-embeddings 64 --micro-batch-size {micro_batch}
    --global-batch-size {batch} --train-iters 3 --lr 1e-3 --bf16 --tokenizer-type NullTokenizer --vocab-size 127
    --mock-data --transformer-impl local --eval-iters 0 --eval-interval 100 --log-interval 1 --num-workers 0"""


@dataclass(frozen=True)
class Sizes:
    """What features set, and what follows from it."""

    tp: int = 1
    cp: int = 1
    pp: int = 1
    dp: int = 1
    ep: int = 1
    expert_tp: int = 0
    chunks: int = 1
    chunk_layers: int = 1
    more_layers: int = 0
    mtp: int = 0
    micro_batch: int = 1
    microbatches: int = 0
    rounds: int = 1

    @property
    def world_size(self) -> int:
        return self.pp * math.lcm(self.tp * self.cp * self.dp, self.ep * (self.expert_tp or self.tp))

    def fields(self) -> dict[str, object]:
        stages = self.pp * self.chunks
        layers = max(2, stages) * self.chunk_layers + self.more_layers
        microbatch_samples = self.micro_batch * self.world_size // (self.tp * self.cp * self.pp)
        batch = microbatch_samples * (self.microbatches or max(2, self.pp) * self.rounds)
        return vars(self) | {
            "layers": layers, "last_layer": layers - 1, "microbatch_samples": microbatch_samples, "batch": batch,
            "samples": 3 * batch,
            "layer_list": ",".join(map(str, [self.chunk_layers + 1] + [self.chunk_layers] * (self.pp - 1))),
            "layout": "E" + "|".join(["t" * self.chunk_layers] * stages) + "m" * self.mtp + "L",
        }


def sizes_of(features: Collection[Feature]) -> Sizes:
    return Sizes(**{name: size for feature in features for name, size in feature.sizes.items()})


def features_of(stack: str) -> dict[str, Feature]:
    return {feature.name: feature for feature in FEATURES if stack.partition("@")[0] in feature.stacks}


def compose(stack: str, features: Collection[Feature], *more_words: str) -> Case:
    sizes = sizes_of(features)
    fields = sizes.fields()
    flags: dict[str, list[str]] = {}
    env: dict[str, str] = {}
    entry = Case.entry
    texts = [BASE, *(feature.words for feature in sorted(features, key=FEATURES.index))]
    for text in [*(text.format_map(fields) for text in texts), *more_words]:
        added, _, dropped = f" {text} ".partition(" without ")
        values: list[str] | None = None
        for word in shlex.split(added):
            if word.startswith("--"):
                values = flags[word] = []
            elif values is not None:
                values.append(word)
            elif "=" in word:
                env.update([word.partition("=")[::2]])
            else:
                entry = word
        flags = {name: words for name, words in flags.items() if name not in dropped.split()}
    world_size = int(env.pop("WORLD_SIZE", sizes.world_size))
    argv = [word for name, values in flags.items() for word in (name, *values)]
    return after_first_launch(Case(stack, world_size, argv, env, entry))


def after_first_launch(case: Case) -> Case:
    """A job that loads what it saves is first run for two steps."""
    def words_of(flag: str) -> list[str]:
        return case.argv[case.argv.index(flag):][:2] if flag in case.argv else []

    if not words_of("--load") or words_of("--load")[1:] != words_of("--save")[1:]:
        return case
    load = case.argv.index("--load")
    first = [word for word in case.argv[:load] + case.argv[load + 2:] if word != "--skip-train"]
    if "--exit-interval" in first:
        del first[first.index("--exit-interval"):first.index("--exit-interval") + 2]
    return replace(case, after=[[*first, "--exit-interval", "2"]])


def from_sketch(stack: str, words: Sequence[str]) -> Case:
    """Names of features, and then words as in a feature's own."""
    known = features_of(stack)
    names = list(itertools.takewhile(known.__contains__, words))
    rest = words[len(names):]
    if rest and not (rest[0].startswith("--") or rest[0].endswith(".py") or "=" in rest[0] or rest[0] == "without"):
        raise ValueError(f"{stack} has no feature {rest[0]}")
    return compose(stack, [known[name] for name in names], " ".join(rest))
