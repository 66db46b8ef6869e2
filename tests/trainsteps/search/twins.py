"""Two jobs that should compute the same, and how far apart their results are."""

from __future__ import annotations

import dataclasses
import itertools
import math

from ..case import Case, Json
from .compose import features_of, from_sketch

STEADY = """--attention-dropout 0 --hidden-dropout 0 --make-vocab-size-divisible-by 8 --lr 0.1 --adam-eps 1
    --clip-grad 1000"""
"""No layout pads the vocabulary. With this epsilon Adam's step grows with the gradient, so a wrong factor shows."""

TOLERANCES = {
    32: {"losses": 1e-5, "evaluations": 1e-5, "gradient_norms": 1e-3, "learning_rates": 0.0, "weights": 1e-3},
    16: {"losses": 5e-3, "evaluations": 5e-3, "gradient_norms": 2e-2, "learning_rates": 0.0, "weights": 0.2},
}
"""Relative, by the bits of the model's type. README.md has the differences that rounding was seen to cause."""

_ROUNDINGS = 4
"""A parameter's change is measured against no less than this many times the resolution of its type."""

_LEAST_CHANGE = 1e-4
"""Nor against less than this, since some gradients are zero but for rounding."""


def _joined(stack: str, *sketches: str) -> Case:
    """Where two sketches give a flag, the later one wins. A case is in fp32 unless it names another type."""
    names, added, dropped = [], [], []
    for sketch in sketches:
        words, _, without = f" {sketch} ".partition(" without ")
        features = list(itertools.takewhile(features_of(stack).__contains__, words.split()))
        names += features
        added.append(words.split()[len(features):])
        dropped += without.split()
    # Variables and the entry script have to come before all flags.
    heads = [list(itertools.takewhile(lambda word: not word.startswith("--"), words)) for words in added]
    flags = [word for words, head in zip(added, heads) for word in words[len(head):]]
    dropped += [] if "--bf16" in flags else ["--bf16"]
    case = from_sketch(stack, [*names, *itertools.chain(*heads), *flags, "without", *dropped])
    return dataclasses.replace(case, fixed_weights=True)


def pair_from(stack: str, line: str) -> tuple[Case, Case]:
    """`BOTH | CASE | TWIN`, each a sketch. The twin gets the case's layers and batch, which features change."""
    if line.count("|") not in (1, 2):
        raise ValueError(f"a pair is BOTH | CASE or BOTH | CASE | TWIN, and not: {line}")
    both, own, other, *_ = *line.split("|"), ""
    case = _joined(stack, STEADY, both, own)
    layers, batch = (int(case.argv[case.argv.index(flag) + 1]) for flag in ("--num-layers", "--global-batch-size"))
    if "--noop-layers" in case.argv:
        layers -= len(case.argv[case.argv.index("--noop-layers") + 1].split(","))
    return case, _joined(stack, f"{STEADY} --num-layers {layers} --global-batch-size {batch}", both, other)


def _apart(ours: list[float], theirs: list[float]) -> float:
    """Counted from the end, since a resumed job has only the last steps."""
    pairs = zip(reversed(ours), reversed(theirs))
    return max((abs(a - b) / max(abs(a), abs(b)) for a, b in pairs if a != b), default=0.0)


def _weights_apart(ours: Json | None, theirs: Json | None) -> float:
    if not ours or not theirs:
        return 1.0
    distance = max(math.dist(ours["sums"], theirs["sums"]), ours["drift"], theirs["drift"])
    size = max(math.hypot(*it["sums"]) + _ROUNDINGS * it["rounding"] for it in (ours, theirs))
    return float(distance / max(size, _LEAST_CHANGE)) if math.isfinite(distance) else 1.0


def compared(case: Case, ours: Json, theirs: Json) -> Json:
    """Of two results that trained: the largest relative difference in each figure, and those beyond rounding."""
    tolerances = TOLERANCES[16 if {"--bf16", "--fp16"} & set(case.argv) else 32]
    measured = {name: _apart(ours[name], theirs[name]) for name in tolerances if name != "weights"}
    weights = {}
    if ours["weights"] and theirs["weights"]:
        names = ours["weights"] | theirs["weights"]
        weights = {name: _weights_apart(ours["weights"].get(name), theirs["weights"].get(name)) for name in names}
        measured["weights"] = max(weights.values())
    worst = sorted((name for name in weights if weights[name] > tolerances["weights"]), key=lambda it: -weights[it])
    return {
        "differs": [name for name, value in measured.items() if value > tolerances[name]],
        "measured": {name: float(f"{value:.2g}") for name, value in measured.items()},
        "parameters": {name: round(weights[name], 3) for name in worst},
    }


def describe_comparison(comparison: Json) -> str:
    verdict = f"differs in {', '.join(comparison['differs'])}" if comparison["differs"] else "agrees"
    figures = ", ".join(f"{name} {value:g}" for name, value in comparison["measured"].items() if value)
    worst = [f"{name} {value}" for name, value in comparison["parameters"].items()]
    parameters = f"\n    {len(worst)} parameters: {', '.join(worst[:4])}" if worst else ""
    return f"{verdict} ({figures or 'exactly'}){parameters}"
