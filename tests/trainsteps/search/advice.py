"""What trainplan tells its users to run, in tiny forms: good examples, fixes and the proposals of `fit`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from random import Random

from ..case import Case, Json
from .compose import after_first_launch, compose
from .generator import Generator, names_of
from .program import Program

EXAMPLE_BASE = """WORLD_SIZE={} --num-layers {} --global-batch-size {} --hidden-size {} --seq-length {} --train-iters {}
    --max-position-embeddings 4096 --num-attention-heads 16 --eval-interval 1000 --lr 1e-4 --exit-interval 3
    without --ffn-hidden-size"""
EXAMPLE_SIZES = [(*sizes, iterations) for sizes in (
    (1, 2, 2, 128, 64), (1, 8, 8, 128, 64), (2, 4, 4, 128, 64), (2, 8, 8, 128, 64), (1, 2, 2, 1024, 64),
    (1, 2, 1, 128, 2048), (4, 8, 8, 128, 64), (2, 2, 2, 128, 2048), (8, 8, 32, 128, 64), (8, 8, 32, 1024, 4096),
) for iterations in (2, 100)]
"""Devices, layers, batch, width, length and iterations. Only the short job reaches its last evaluation. The last sizes
are those that the examples were written for, and too large to run."""
FIXTURES = {"--data-path": "corpus", "--train-data-path": "corpus", "--valid-data-path": "a", "--test-data-path": "b",
            "--data-args-path": "blend.txt", "--tokenizer-name-or-path": "hf", "--tokenizer-model": "hf"}
SAMPLE_FIXTURES = {"--is-pairwise-dataset": "pairs", "--is-instruction-dataset": "alpaca"}
EXAMPLE_NEEDS = {"|".join(SAMPLE_FIXTURES): "--seq-length 128",
                 "--load out": "--save out --save-interval 2 --train-iters 3",
                 "--skip-train": "--eval-iters 1",
                 "--deterministic-mode": "NCCL_ALGO=Ring",
                 "--fine-grained-activation-offloading": "NVTE_CPU_OFFLOAD_V1=1",
                 "--enable-dsa-indexer": "--kv-channels 64",
                 "--fp16": "--initial-loss-scale 1",
                 "fsdp|--overlap-moe-expert-parallel-comm": "CUDA_DEVICE_MAX_CONNECTIONS=8"}
"""What an example that matches takes for granted: room for the samples, an earlier run, a settled loss scale, the
variables that its plan exports, and heads of a real size."""

TIGHT_MEMORY = (0.999, 0.99, 0.9, 1.5)
"""Multiples of a job's own peak, so that proposals have to save memory in different ways."""


def examples_in(reference: str) -> Iterator[tuple[str, str, str]]:
    """Each rule's name, with the bad and the good example in flags of each variant."""
    for section in reference.split("\n### ")[1:]:
        for bad, good in re.findall(r"^- bad: `(.*)`\n- good: `(.*)`$", section, re.MULTILINE):
            yield section.partition("\n")[0], bad, good


def _small(stack: str, example: str, sizes: tuple[int, ...]) -> Case:
    for flag, fixture in FIXTURES.items():
        if flag == "--data-path":
            fixture = next((data for switch, data in SAMPLE_FIXTURES.items() if switch in example), fixture)
        example = re.sub(rf"{flag} [a-z./][\w./-]*(?= --| without|$)", f"{flag} {fixture}", example)
    needs = [words for pattern, words in EXAMPLE_NEEDS.items() if re.search(pattern, example)]
    return compose(stack, [], EXAMPLE_BASE.format(*sizes), *needs, example)


def _of_example(stack: str, program: Program, rule: str, bad_example: str, good_example: str) -> Iterator[Json]:
    def finding_at(sizes: tuple[int, ...]) -> Json | None:
        return next((it for it in program.findings(_small(stack, bad_example, sizes)) if it["rule"] == rule), None)

    if not (finding_at(EXAMPLE_SIZES[0]) or finding_at(EXAMPLE_SIZES[-1])):
        return

    def is_alone(sizes: tuple[int, ...]) -> bool:
        return all(found["rule"] == rule for found in program.obstacles(_small(stack, bad_example, sizes)))

    usable = [sizes for sizes in EXAMPLE_SIZES[:-2]
              if finding_at(sizes) and not program.obstacles(_small(stack, good_example, sizes))]
    for sizes in sorted(usable, key=is_alone, reverse=True)[:1]:
        bad = _small(stack, bad_example, sizes)
        yield {"id": f"good/{rule}", **_small(stack, good_example, sizes).as_json()}
        if (fixed := program.fixed(bad, rule)) and not program.obstacles(fixed := after_first_launch(fixed)):
            yield {"id": f"fixed/{rule}", **fixed.as_json()}
        if is_alone(sizes) and program.obstacles(bad):
            yield {"id": f"bad/{rule}", "rule": rule, **bad.as_json()}


def of_rules(stack: str, program: Program, rules: Collection[str] = ()) -> Iterator[Json]:
    """For these rules, or all that the release has: the good example, the bad one after its fix, and the bad one if
    it should fail. No job comes twice."""
    seen = set()
    for example in examples_in(program.output("reference", "rules")):
        for row in _of_example(stack, program, *example) if not rules or example[0] in rules else ():
            flags = sorted(" ".join(["", *row["argv"]]).split(" --"))
            if (job := repr(row | {"id": "", "argv": flags})) not in seen:
                seen.add(job)
                yield row


def of_fit(stack: str, program: Program, seed: int) -> Iterator[Json]:
    """Proposals for jobs that the generator draws."""
    random = Random(seed)
    device = ["--device", "H100" if stack.startswith("megatron@") else "Ascend910B1", "--memory-margin", "0",
              "--tokenizer-size", "128"]
    for features in Generator(stack, program, seed):
        job = compose(stack, features)
        if job.after or not 1 < job.world_size <= 4:
            continue
        report = program.ask("fit", job, *device, "--", *job.argv)
        if not report["current"]:
            continue
        reserved = report["device"]["memory_bytes"] - report["current"]["usable_bytes"]
        memory = reserved + int(report["current"]["memory"]["peak_bytes"] * random.choice(TIGHT_MEMORY))
        proposals = program.ask("fit", job, *device, "--device-memory", f"{memory / 2**20}MiB", "--", *job.argv)
        for proposal in proposals["proposals"]:
            changes = " ".join(f"{change['flag']}={change['to']}" for change in proposal["changes"])
            yield {"id": f"fit/{' '.join(names_of(features))}: {changes}",
                   **replace(job, argv=proposal["argv"], env=job.env | proposal["env"]).as_json()}
