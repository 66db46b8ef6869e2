"""Draws models and pipelines that mostly start, to compare layer placement, parameter counts and swapping."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from random import Random

from cases.catalogue import Catalogue
from cases.config import Config, base_config
from cases.starts import MLA, ROPE, TE, ZERO


class Shapes:
    def __init__(self, catalogue: Catalogue, random: Random) -> None:
        self.catalogue = catalogue
        self.random = random
        self.pick = random.choice

    def draw(self, count: int) -> Iterator[Config]:
        kinds = [self.model, self.model, self.pipeline]
        kinds += [self.layout] * self.has("--pipeline-model-parallel-layout")
        kinds += [self.swap] * self.has("--swap-attention")
        for _ in range(count):
            text, world_size = self.pick(kinds)()
            yield replace(base_config(self.catalogue.stack).plus(text), world_size=world_size)

    def has(self, text: str) -> bool:
        return all(word in self.catalogue.by_name for word in text.split() if word.startswith("--"))

    def some(self, chance: float, *texts: str) -> str:
        """Each text that the release has the flags for, with that chance."""
        return "".join(f" {text} " for text in texts if self.random.random() < chance and self.has(text))

    def stages(self, size: int, layers: int) -> str:
        return f" --pipeline-model-parallel-size {size} --num-layers {layers} --global-batch-size 48 "

    def noop(self, layers: int) -> str:
        chosen = sorted(self.random.sample(range(layers), self.pick([1, 2])))
        return self.some(0.4, "--noop-layers " + ",".join(map(str, chosen)))

    def layout(self) -> tuple[str, int]:
        size, mtp = self.pick([2, 2, 3, 4]), self.pick([0, 0, 0, 1, 2])
        counts = [self.pick([0, 1, 1, 2, 2, 3]) for _ in range(size * self.pick([1, 1, 2, 2, 3]))]
        counts[1] += 1
        chunks = [self.pick(["t" * count, f"t*{count}"]) if count else "" for count in counts]
        chunks[self.pick([-1, -1, -2])] += "m" * mtp
        text = self.stages(size, sum(counts) + (self.random.random() < 0.08))
        text += f"--pipeline-model-parallel-layout E{'|'.join(chunks)}{self.pick(['L', ',L'])}"
        text += f" --mtp-num-layers {mtp}{ROPE}" if mtp else ""
        text += self.some(0.5, "--untie-embeddings-and-output-weights")
        return text + self.some(0.2, TE, "--num-experts 4 --disable-bias-linear --moe-layer-freq 2"), size * 2

    def pipeline(self) -> tuple[str, int]:
        size, each = self.pick([2, 2, 3, 4]), self.pick([2, 3, 4, 6])
        first, last = " --decoder-first-pipeline-num-layers ", " --decoder-last-pipeline-num-layers "
        embedding, loss = " --account-for-embedding-in-pipeline-split", " --account-for-loss-in-pipeline-split"
        counts = [self.pick([1, 2, 3, 4]) for _ in range(size)]
        splits = [(0, ""), (-2, embedding + loss), (-1, embedding), (-1, loss), (2 - each, first + "2"),
                  (2 - each, last + "2"), (4 - 2 * each, f"{first}2{last}2"), (-each, last + "0"),
                  (sum(counts) - size * each, "--num-layer-list " + ",".join(map(str, counts))),
                  (0, "--schedules-method dualpipev --untie-embeddings-and-output-weights")]
        more, text = self.pick([split for split in splits if self.has(split[1])])
        layers = size * each + more
        text += self.pick(["", "", " --num-virtual-stages-per-pipeline-rank 2",
                           " --num-layers-per-virtual-pipeline-stage 1"])
        text += self.noop(layers) + self.some(0.15, "--mtp-num-layers 1" + ROPE)
        return self.stages(size, layers) + text, size * 2

    def swap(self) -> tuple[str, int]:
        size, each = self.pick([1, 2, 2, 3, 4]), self.pick([2, 4, 6])
        text = self.stages(size, size * each) + "--swap-attention --use-flash-attn" + self.noop(size * each)
        text += self.some(0.85, f"--recompute-num-layers {self.pick([1, 1, 2, 3, each, each + 1])}")
        text += self.some(0.5 * (size > 1), f"--num-layers-per-virtual-pipeline-stage {self.pick([1, 2])}")
        text += self.some(0.4, "--enable-recompute-layers-per-pp-rank",
                          f"--recompute-method {self.pick(['block', 'block', 'uniform'])}")
        return text + self.some(0.15, "--recompute-granularity full"), size * 2

    def model(self) -> tuple[str, int]:
        tp, pp, dp = self.pick([1, 2, 2, 4]), self.pick([1, 2]), self.pick([1, 2, 4])
        hidden = self.pick([512, 1024, 2048])
        text = self.stages(pp, self.pick([2, 4, 6])) + f"""
            --tensor-model-parallel-size {tp} --hidden-size {hidden} --ffn-hidden-size {hidden * self.pick([2, 3, 4])}
            --vocab-size {self.pick([32000, 32768, 50257, 151643])} """
        text += self.some(0.5, "--swiglu", "--untie-embeddings-and-output-weights", "--disable-bias-linear", ZERO,
                          "--normalization RMSNorm --no-persist-layer-norm", "--sequence-parallel", self.attention())
        text += self.some(0.15, TE, "--kv-channels 128", "--use-tp-pp-dp-mapping", "--qk-layernorm", "--add-qkv-bias",
                          "--make-vocab-size-divisible-by 1", "--use-flash-attn", ROPE,
                          f"--mtp-num-layers {self.pick([1, 2])}{ROPE}")
        text += self.some(0.06, "--padded-vocab-size 153600", "--softmax-type learnable", "--qk-l2-norm")
        return text + self.some(0.45, self.experts(dp)), tp * pp * dp

    def attention(self) -> str:
        if self.random.random() < 0.35:
            return MLA + ROPE + " --disable-bias-linear" + self.some(0.6, "--q-lora-rank 192")
        groups = self.pick([1, 2, 4, 8])
        return f"--group-query-attention --num-query-groups {groups}" + self.some(0.2, "--attention-output-gate")

    def experts(self, dp: int) -> str:
        text = f"""--num-experts {self.pick([4, 8, 16])} --disable-bias-linear --sequence-parallel
            --expert-model-parallel-size {min(dp, self.pick([1, 2, 4]))}
            --moe-token-dispatcher-type {self.pick(["alltoall", "alltoall", "allgather"])}"""
        shared = "--moe-shared-expert-intermediate-size 512" + self.some(0.4, "--moe-shared-expert-gate")
        text += self.some(0.4, f"--moe-ffn-hidden-size {self.pick([256, 512])}", shared)
        return text + self.some(0.2, "--expert-tensor-parallel-size 1", "--moe-layer-freq 2", "--moe-grouped-gemm",
                                "--moe-latent-size 128")
