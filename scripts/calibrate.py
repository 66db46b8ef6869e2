#!/usr/bin/env python3
"""Fits the efficiencies of each family of chips to measured steps, and says how well they predict runs that they have
not seen. docs/time.md describes the runs' format and the method."""

from __future__ import annotations

import argparse
import itertools
import json
import math
import statistics
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

Run = dict[str, Any]
Vector = list[float]


class Constant(NamedTuple):
    name: str
    """As `--assume` takes it."""
    field: str
    unit_size: float
    prior: float
    """What is taken where the runs say nothing."""
    doubt: float
    """The standard deviation of the prior's logarithm."""
    most: float


CONSTANTS = (
    Constant("matmul-efficiency", "matmul", 0.01, 78, 0.15, 100),
    Constant("attention-efficiency", "attention", 0.01, 50, 0.2, 100),
    Constant("matmul-ramp", "matmul_ramp", 1, 120, 0.6, 1e4),
    Constant("memory-efficiency", "memory", 0.01, 75, 0.2, 100),
    Constant("link-efficiency", "link", 0.01, 70, 0.2, 100),
    Constant("network-efficiency", "network", 0.01, 70, 0.3, 100),
    Constant("host-efficiency", "host", 0.01, 50, 0.5, 100),
    Constant("launch", "launch", 1e-6, 20, 0.5, 1e3),
    Constant("latency", "latency", 1e-6, 20, 0.5, 1e3),
    Constant("overlap", "overlap", 0.01, 70, 0.2, 100),
    Constant("expert-imbalance", "imbalance", 0.01, 25, 0.7, 1e3),
    Constant("deterministic-attention", "determinism", 1, 1.3, 0.4, 100),
)
CHIP_FAMILIES = {"ampere": ("A100", "A800"), "hopper": ("H100", "H200", "H800"), "blackwell": ("B200", "GB200"),
                 "ascend_a2": ("Ascend910B",)}
NOISE = 0.05
"""The logarithm of an ordinary error. A run that is further off than this pulls no harder for that."""
NUDGE = 0.02
ROUNDS = 5
COVERED = 0.85
"""The share of unseen runs inside the range. It is above the promised four in five, since it comes from a sample."""
OUTPUT = Path(__file__).resolve().parent.parent / "lib/plan/device/calibration.inc"


class Estimator:
    def __init__(self, program: Path) -> None:
        self.program = program
        self.pool = ThreadPoolExecutor()

    def _error(self, run: Run, logs: Vector) -> float:
        assumed = [f"{constant.name}={min(math.exp(log), constant.most)}" for constant, log in zip(CONSTANTS, logs)]
        if "network_gb_per_second" in run:
            assumed.append(f"network-bandwidth={run['network_gb_per_second']}")
        options = {"stack": run["stack"], "device": run["device"], "world-size": run["world_size"],
                   "devices-per-node": min(run["devices_per_node"], run["world_size"]), "assume": ",".join(assumed),
                   "tokenizer-size": run.get("tokenizer_size"), "entry": run.get("entry")}
        words = [f"--{name}={value}" for name, value in options.items() if value]
        words += [f"--env={name}={value}" for name, value in run.get("env", {}).items()]
        # These jobs did train, some on releases that lack the late faults of the one that they are planned for.
        done = subprocess.run([str(self.program), "plan", "--no-config", "--ignore=train", *words, "--", *run["argv"]],
                              capture_output=True, text=True, check=False)
        if done.returncode != 0 or not (step := json.loads(done.stdout)["step"]):
            raise SystemExit(f"{run['id']} gets no estimate:\n{done.stderr}")
        return math.log(step["seconds"] / run["measured"]["step_seconds"])

    def errors(self, runs: Sequence[Run], logs: Vector) -> Vector:
        """The logarithm of estimate over measurement, with the constants that have these logarithms."""
        return list(self.pool.map(lambda run: self._error(run, logs), runs))

    def slopes(self, runs: Sequence[Run], logs: Vector, errors: Vector) -> list[Vector]:
        """For each run, how its error follows each constant."""
        columns = [self.errors(runs, [log - NUDGE * (other == index) for other, log in enumerate(logs)])
                   for index in range(len(logs))]
        return [[(error - column[row]) / NUDGE for column in columns] for row, error in enumerate(errors)]


def solve(matrix: list[Vector], right: Vector) -> Vector:
    """For a positive definite matrix, which needs no pivoting."""
    rows = [[*row, value] for row, value in zip(matrix, right)]
    for index in range(len(rows)):
        pivot = rows[index] = [value / rows[index][index] for value in rows[index]]
        rows = [row if row is pivot else [value - row[index] * own for value, own in zip(row, pivot)] for row in rows]
    return [row[-1] for row in rows]


def improved(runs: Sequence[Run], logs: Vector, errors: Vector, slopes: list[Vector]) -> Vector:
    """The best constants if the errors were linear in them, by least squares with Huber's weights."""
    sizes = Counter(run["family"] for run in runs)
    indices = range(len(logs))
    change = [0.0] * len(logs)
    is_capped = [False] * len(logs)
    for _ in range(20):
        now = [error + sum(map(math.prod, zip(row, change))) for error, row in zip(errors, slopes)]
        # Runs of one family share their errors, so a sweep of many counts for less than their number.
        weights = [1 / (NOISE * math.hypot(NOISE, error) * math.sqrt(sizes[run["family"]]))
                   for run, error in zip(runs, now)]
        pulls = [(1e8, math.log(constant.most)) if capped else (constant.doubt**-2, math.log(constant.prior))
                 for constant, capped in zip(CONSTANTS, is_capped)]
        change = solve(
            [[sum(weight * row[i] * row[j] for weight, row in zip(weights, slopes)) + (i == j) * pulls[i][0]
              for j in indices] for i in indices],
            [pulls[i][0] * (pulls[i][1] - logs[i])
             - sum(weight * row[i] * error for weight, row, error in zip(weights, slopes, errors)) for i in indices])
        is_capped = [is_capped[i] or logs[i] + change[i] > math.log(CONSTANTS[i].most) for i in indices]
    return [min(logs[i] + change[i], math.log(CONSTANTS[i].most)) for i in indices]


def fitted(estimator: Estimator, runs: Sequence[Run], rounds: int) -> Vector:
    logs = [math.log(constant.prior) for constant in CONSTANTS]
    for _ in range(rounds):
        errors = estimator.errors(runs, logs)
        logs = improved(runs, logs, errors, estimator.slopes(runs, logs, errors))
    return logs


def unseen_errors(estimator: Estimator, runs: Sequence[Run], rounds: int) -> dict[str, float]:
    """Each run's error with constants that were fitted, from the priors on, without its family."""
    found: dict[str, float] = {}
    for family in sorted({run["family"] for run in runs}):
        own = [run for run in runs if run["family"] == family]
        logs = fitted(estimator, [run for run in runs if run["family"] != family], rounds)
        found |= {run["id"]: error for run, error in zip(own, estimator.errors(own, logs))}
    return found


def spread(errors: Iterable[float]) -> float:
    ranked = sorted(abs(error) for error in errors)
    return math.exp(ranked[math.ceil(COVERED * len(ranked)) - 1])


def summary(errors: Iterable[float]) -> str:
    ranked = sorted((abs(math.expm1(error)) for error in errors), reverse=True)
    return f"{len(ranked)} | {statistics.median(ranked):.1%} | {ranked[len(ranked) // 10]:.1%}" if ranked else "0 | |"


def print_errors(title: str, runs: Sequence[Run], errors: dict[str, float]) -> None:
    print(f"\n| {title} | Count | Median | 90th percentile |\n|---|---|---|---|")
    for name, chosen in (("All", runs), ("Ascend", [run for run in runs if run["device"].startswith("Ascend")]),
                         ("With experts", [run for run in runs if "--num-experts" in run["argv"]])):
        print(f"| {name} | {summary(errors[run['id']] for run in chosen)} |")
    grids = defaultdict(list)
    for run in runs:
        if "grid" in run:
            grids[run["grid"]].append(errors[run["id"]])
    pairs = [[own - anchor for own, anchor in itertools.permutations(grid, 2)] for grid in grids.values()]
    for name, groups in (("A layout", list(grids.values())), ("A layout anchored to another", pairs)):
        print(f"| {name} | {summary(itertools.chain(*groups))} |")
        medians = [statistics.median(abs(error) for error in own) for own in groups if own]
        print(f"| The same, each grid's median | {summary(medians)} |")


def source_of(constants: dict[str, Vector], spreads: dict[str, float]) -> str:
    text = "// Written by scripts/calibrate.py.\n"
    for family, logs in constants.items():
        text += f"constexpr Efficiencies k_{family}{{\n"
        text += "".join(f"  .{constant.field} = {math.exp(log) * constant.unit_size:.3g},\n"
                        for constant, log in zip(CONSTANTS, logs))
        text += f"  .spread = {spreads[family]:.2f},\n}};\n"
    return text


def spreads_of(runs: Sequence[Run], unseen: dict[str, float]) -> dict[str, float]:
    """A family of chips has few runs, so its spread is taken halfway to that of all."""
    overall = spread(unseen.values())
    own = {family: [unseen[run["id"]] for run in runs if run["device"].startswith(chips)]
           for family, chips in CHIP_FAMILIES.items()}
    return {family: math.sqrt(overall * spread(errors or unseen.values())) for family, errors in own.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the trainplan to run")
    parser.add_argument("runs", type=Path, help="the measured runs, as JSON lines")
    parser.add_argument("--output", type=Path, default=OUTPUT, help="where the constants go")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="of Gauss and Newton's method, in each fit")
    options = parser.parse_args()
    estimator = Estimator(options.program.resolve())
    runs = [json.loads(line) for line in options.runs.read_text(encoding="utf-8").splitlines() if line.strip()]
    runs = [run for run in runs if "step_seconds" in run["measured"]
            and any(run["device"].startswith(chips) for chips in CHIP_FAMILIES.values())]
    constants: dict[str, Vector] = {}
    seen: dict[str, float] = {}
    unseen: dict[str, float] = {}
    for family, chips in CHIP_FAMILIES.items():
        own = [run for run in runs if run["device"].startswith(chips)]
        constants[family] = fitted(estimator, own, options.rounds)
        seen |= {run["id"]: error for run, error in zip(own, estimator.errors(own, constants[family]))}
        unseen |= unseen_errors(estimator, own, options.rounds)
    options.output.write_text(source_of(constants, spreads_of(runs, unseen)), encoding="utf-8")
    print_errors("Runs that the fit has seen", runs, seen)
    print_errors("Runs whose family was left out", runs, unseen)


if __name__ == "__main__":
    main()
