"""What trainplan tells its users to run, in tiny forms: good examples, fixes and the proposals of `fit`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from ..case import Case, Json
from .compose import compose
from .generator import Generator, names_of
from .program import Program

EXAMPLE_BASE = "--num-attention-heads 16 --train-iters 100 --eval-interval 1000 --lr 1e-4 --exit-interval 2"
EXAMPLE_SIZES = [(1, 2, 2, 128), (2, 4, 4, 128), (2, 8, 8, 128), (4, 8, 8, 128), (8, 8, 32, 128), (8, 8, 32, 1024)]
"""Devices, layers, batch and width, up to those of the config that the examples were written for."""
FIXTURES = {"--data-path": "corpus", "--train-data-path": "corpus", "--valid-data-path": "a", "--test-data-path": "b",
            "--data-args-path": "blend.txt", "--tokenizer-name-or-path": "hf", "--tokenizer-model": "hf"}

TIGHT_MEMORY = (0.999, 0.99, 0.9, 1.5)
"""Multiples of a job's own peak, so that proposals have to save memory in different ways."""


def examples_in(reference: str) -> Iterator[tuple[str, str, str]]:
    """Each rule's name, with the bad and the good example in flags of each variant."""
    for section in reference.split("\n### ")[1:]:
        for bad, good in re.findall(r"^- bad: `(.*)`\n- good: `(.*)`$", section, re.MULTILINE):
            yield section.partition("\n")[0], bad, good


def _small(stack: str, example: str, sizes: tuple[int, ...]) -> Case:
    base = "WORLD_SIZE={} --num-layers {} --global-batch-size {} --hidden-size {} ".format(*sizes) + EXAMPLE_BASE
    for flag, fixture in FIXTURES.items():
        fixture = "alpaca" if flag == "--data-path" and "--is-instruction-dataset" in example else fixture
        example = re.sub(rf"{flag} [a-z./][\w./-]*(?= --| without|$)", f"{flag} {fixture}", example)
    return compose(stack, [], base + " without --ffn-hidden-size", example)


def of_rules(stack: str, program: Program) -> Iterator[Json]:
    """For each rule that the release has: the good example, the bad one after its fix, and the bad one."""
    for rule, bad_example, good_example in examples_in(program.output("reference", "rules")):
        def shows_rule(sizes: tuple[int, ...]) -> bool:
            return (any(found["rule"] == rule for found in program.findings(_small(stack, bad_example, sizes)))
                    and not program.obstacles(_small(stack, good_example, sizes)))

        if not (shows_rule(EXAMPLE_SIZES[-1]) or shows_rule(EXAMPLE_SIZES[0])):
            continue
        sizes = next(filter(shows_rule, EXAMPLE_SIZES))
        bad, good = _small(stack, bad_example, sizes), _small(stack, good_example, sizes)
        yield {"id": f"good/{rule}", **good.as_json()}
        if (fixed := program.fixed(bad, rule)) and not program.obstacles(fixed):
            yield {"id": f"fixed/{rule}", **fixed.as_json()}
        if [found["rule"] for found in program.obstacles(bad)] == [rule]:
            yield {"id": f"bad/{rule}", "rule": rule, **bad.as_json()}


def of_fit(stack: str, program: Program, seed: int) -> Iterator[Json]:
    """Proposals for jobs that the generator draws."""
    random = Random(seed)
    device = ["--device", "H100" if stack.startswith("megatron@") else "Ascend910B1", "--memory-margin", "0"]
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
