#!/usr/bin/env python3
"""Times whole processes side by side with hyperfine, and prints the tables of docs/performance.md.

It needs a Release build, and `scripts/install-packages benchmark`. The exit status is 1 if a goal is missed.
"""

import argparse
import itertools
import json
import lzma
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from lsp_client import Client

ROOT = Path(__file__).resolve().parent.parent
HUNDRED_FLAGS = ROOT / "tests/data/benchmark/hundred-flags.yaml"
LARGE_MODEL = ROOT / "configs/llama3-405b-tp2d.yaml"
DEEPSEEK_V3 = ROOT / "tests/data/models/deepseek-v3.json"
SCRIPT_COUNT = 500
EDIT_COUNT = 10_000
# Ten times the work may cost a little more than ten times as much, as larger data leaves the caches.
MOST_GROWTH = 12


@dataclass
class Cost:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        time = f"{self.seconds * 1000:.3g} ms" if self.seconds < 1 else f"{self.seconds:.3g} s"
        return f"{time}, {self.megabytes:.3g} MB"


@dataclass
class Row:
    job: str
    measured: str
    goal: str
    is_met: bool


def in_turns(rounds: int, *measures: Callable[[], Cost]) -> list[Cost]:
    """Takes turns, so that a change in the machine's speed falls on all alike."""
    columns = zip(*[[measure() for measure in measures] for _ in range(rounds)])
    return [Cost(median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs)) for costs in columns]


class Bench:
    def __init__(self, program: Path, folder: Path) -> None:
        self.program = program
        self.folder = folder

    def cost(self, words: list[object], runs: int, statuses: tuple[int, ...] = (0, 1)) -> Cost:
        """The median wall time and the peak resident memory of a command that must end with one of `statuses`."""
        command = [str(word) for word in words]
        result = self.folder / "result"
        done = subprocess.run(["time", "-q", "-f", "%M", "-o", result, *command], text=True,
                              stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        if done.returncode not in statuses:
            sys.exit(f"{shlex.join(command)[:300]} ended with status {done.returncode}:\n{done.stderr}")
        megabytes = int(result.read_text()) * 1024 / 1e6
        subprocess.run(["hyperfine", "--shell=none", "--ignore-failure", f"--warmup={runs // 10}", f"--runs={runs}",
                        "--export-json", result, shlex.join(command)], check=True, capture_output=True)
        return Cost(json.loads(result.read_text())["results"][0]["median"], megabytes)

    def trainplan(self, words: str, path: Path, flags: str = "", runs: int = 20) -> Cost:
        return self.cost([self.program, *words.split(), path, *(["--", *flags.split()] if flags else [])], runs,
                         (0, 1) if path.is_dir() else (0,))

    def copies(self, scripts: list[Path], count: int) -> Path:
        folder = self.folder / f"scripts-{count}"
        folder.mkdir(exist_ok=True)
        for index in range(count):
            (folder / f"{index:05}.sh").write_bytes(scripts[index % len(scripts)].read_bytes())
        return folder

    def start_up(self) -> Iterator[Row]:
        empty = self.folder / "empty"
        subprocess.run([os.environ.get("CXX", "g++"), "-O2", "-x", "c++", "-o", empty, "-"], input=b"int main() {}",
                       check=True)
        floor, *costs = in_turns(20, lambda: self.cost([empty], 100),
                                 lambda: self.trainplan("check --stack mindspeed@26.0.0", HUNDRED_FLAGS, runs=100),
                                 lambda: self.trainplan("plan --stack mindspeed@26.0.0", HUNDRED_FLAGS, runs=100),
                                 lambda: self.trainplan("check", HUNDRED_FLAGS, runs=100))
        yield Row("An empty C++ program", str(floor), "", True)
        for command, cost in zip(("check", "plan"), costs):
            ratio = cost.seconds / floor.seconds
            yield Row(f"`{command}`, 100 flags on 8 devices", f"{cost}; {ratio:.1f} times the empty program",
                      "4 times, 15 MB", ratio <= 4 and cost.megabytes < 15)
        yield Row("`check`, the same with no release stated", str(costs[-1]), "", True)

    def checkout(self, tree: Path) -> Iterator[Row]:
        script = tree / "examples/mcore/qwen3/pretrain_qwen3_8b_4K_ptd.sh"
        for job, path, goal in (("one script in the checkout", script, 0.03), ("the whole checkout", tree, 0.3)):
            cost = self.trainplan("check", path)
            yield Row(f"`check`, {job}", str(cost), f"{goal * 1000:.0f} ms", cost.seconds < goal)

    def folder_of(self, scripts: list[Path]) -> Iterator[Row]:
        folder = self.copies(scripts, SCRIPT_COUNT)
        theirs, ours = in_turns(3, lambda: self.cost(["shellcheck", *sorted(folder.iterdir())], 1),
                                lambda: self.trainplan("check", folder))
        ratio = theirs.seconds / ours.seconds
        yield Row(f"ShellCheck, {SCRIPT_COUNT} scripts", str(theirs), "", True)
        yield Row("`check`, the same scripts", f"{ours}; {ratio:.0f} times faster", "80 times", ratio >= 80)

    def large_jobs(self) -> Iterator[Row]:
        cost = self.on_devices(131072)
        yield Row("`plan`, 131,072 devices", str(cost), "0.3 s, 150 MB", cost.seconds < 0.3 and cost.megabytes < 150)
        cost = self.trainplan("fit --device Ascend910B3", ROOT / "configs/llama3-70b.yaml")
        yield Row("`fit`, a 70B model on 1,024 devices", str(cost), "1 s", cost.seconds < 1)
        config = self.folder / "deepseek-v3.yaml"
        subprocess.run([self.program, "init", "--stack=megatron@0.19.0", "--device=H100", "--world-size=1024",
                        "--from-scratch", "-o", config, DEEPSEEK_V3], check=True)
        cost = self.trainplan("fit --device H100 --world-size 46080", config, "--global-batch-size 184320")
        yield Row("`fit`, DeepSeek-V3 on 46,080 devices", str(cost), "2 s", cost.seconds < 2)

    def logs(self) -> Iterator[Row]:
        path = self.folder / "job.log"
        with lzma.open(ROOT / "tests/data/logs/runs.jsonl.xz") as runs, path.open("w") as log:
            text = json.loads(next(runs))["log"]
            lines = f"{text.splitlines()[-1]}\n[rank7]: INFO: another shard of the training data has been loaded\n"
            log.write(text)
            log.writelines(itertools.repeat(lines, 2**30 // len(lines)))
        yield Row("`check`, a log of 1 GiB", str(self.trainplan("check", path, runs=1)), "", True)
        path.unlink()

    def on_devices(self, count: int) -> Cost:
        return self.trainplan(f"plan --world-size {count}", LARGE_MODEL, f"--global-batch-size {count // 2}")

    def editing(self) -> Iterator[Row]:
        """Each edit puts a name in a flag's place that no earlier one had, as typing does."""
        text = (ROOT / "configs/mixtral-8x7b.sh").read_text()
        text += "".join(f"NOTE_{line}=$((TP * {line}))\n" for line in range(200 - text.count("\n")))
        client = Client([str(self.program), "server"], self.folder)
        client.request("initialize", capabilities={})
        seconds, megabytes = [], []
        for edit in range(EDIT_COUNT):
            typed = text.replace("--swiglu", f"--swiglu{edit}") if edit % 2 else text.replace("TP=", f"TP={edit % 7}")
            start = time.perf_counter()
            if not client.edit((self.folder / "job.sh").as_uri(), typed):
                sys.exit("an edit that breaks the job got no finding")
            seconds.append(time.perf_counter() - start)
            if edit + 1 in (EDIT_COUNT // 5, EDIT_COUNT):
                status = Path(f"/proc/{client.process.pid}/status").read_text()
                megabytes.append(int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)
        client.close()
        slow = sorted(seconds)[EDIT_COUNT * 99 // 100]
        yield Row("`server`, an edit of a 200-line script",
                  f"{median(seconds) * 1000:.2g} ms, and {slow * 1000:.2g} ms at the 99th percentile", "20 ms",
                  slow < 0.02)
        yield Row(f"`server`, from {EDIT_COUNT // 5:,} to {EDIT_COUNT:,} edits",
                  f"{megabytes[0]:.3g} MB, then {megabytes[1]:.3g} MB", "Flat", megabytes[1] < 1.05 * megabytes[0])

    def growth(self, scripts: list[Path]) -> Iterator[Row]:
        pairs = {
            "500 to 5,000 scripts": [self.trainplan("check", self.copies(scripts, n), runs=5) for n in (500, 5000)],
            "960 to 9,600 layers": [self.trainplan("plan", HUNDRED_FLAGS, f"--num-layers {n}") for n in (960, 9600)],
            "102,400 to 1,024,000 devices": [self.on_devices(n) for n in (102400, 1024000)],
        }
        for job, (small, large) in pairs.items():
            slower, larger = large.seconds / small.seconds, large.megabytes / small.megabytes
            yield Row(f"From {job}", f"{slower:.1f} times the time, {larger:.1f} times the memory", "About 10 times",
                      max(slower, larger) <= MOST_GROWTH)

    def refusals(self) -> Iterator[Row]:
        costs = []
        for name, text in oversized_inputs().items():
            (self.folder / name).write_text(text)
            command = "verify" if name.startswith("plan-") else "check"
            costs.append(self.cost([self.program, command, self.folder / name], 3, (1, 2)))
        worst = Cost(max(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        yield Row(f"The worst of {len(costs)} inputs past a [limit](limits.md)", str(worst), "1 s, 200 MB",
                  worst.seconds < 1 and worst.megabytes < 200)


def oversized_inputs() -> dict[str, str]:
    launch = "\ntorchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 8 --hidden-size 64"
    config = f"extends: {HUNDRED_FLAGS}\n"
    plan = '{"schema_version": 1, "stack_version": "26.0.0", '
    aliases = "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
    return {
        "size.sh": "#" * (100 << 20) + launch,
        "nesting.sh": "( " * 1_000_000 + launch,
        "calls.sh": "f() { f; }; f" + launch,
        "source.sh": 'source "$(dirname "$0")/source.sh"' + launch,
        "loop.sh": "while true; do n=$((n + 1)); done" + launch,
        "string.sh": "s=x; for n in {1..64}; do s=$s$s; done" + launch,
        "range.sh": launch + " --profile-ranks {1..999999999}",
        "words.sh": launch + " --profile-ranks" + " 1" * 1_000_000,
        "launches.sh": "for n in {1..5000}; do" + launch + " --seed $n; done",
        "size.yaml": config + "#" * (3 << 20),
        "nesting.yaml": config + "seed: " + "[" * 400_000,
        "aliases.yaml": config + "x-0: &a0 [1]\n" + aliases + "profile_ranks: *a9",
        "keys.yaml": config + "".join(f"key_{n}: 1\n" for n in range(30_000)),
        "extends.yaml": "extends: extends.yaml\nnum_layers: 8",
        "expression.yaml": config + "num_experts: 8\nmoe_layer_freq: '[1] * 999999999'",
        "layers.yaml": config + "num_layers: 1600000000",
        "devices.yaml": config + "cluster: {nodes: 1000000, devices_per_node: 1000}",
        "plan-size.json": plan + " " * (100 << 20),
        "plan-values.json": plan + '"stages": [' + "0," * (45 << 20),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/trainplan")
    parser.add_argument("--scripts", type=Path, default=ROOT / "configs", metavar="FOLDER",
                        help=f"launch scripts, of which the first {SCRIPT_COUNT} are taken; fewer are repeated")
    parser.add_argument("--checkout", type=Path, metavar="FOLDER",
                        help="a checkout of MindSpeed-LLM, to time its reading")
    options = parser.parse_args()
    scripts = sorted(options.scripts.rglob("*.sh"))[:SCRIPT_COUNT]
    if not scripts:
        parser.error(f"{options.scripts} holds no .sh file")

    all_met = True
    print("| Job | Measured | Goal |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.program.resolve(), Path(folder))
        for rows in (bench.start_up(), bench.checkout(options.checkout) if options.checkout else (),
                     bench.folder_of(scripts), bench.large_jobs(), bench.logs(), bench.editing(),
                     bench.growth(scripts), bench.refusals()):
            for row in rows:
                print(f"| {row.job} | {row.measured} | {row.goal}{'' if row.is_met else ': MISSED'} |", flush=True)
                all_met = all_met and row.is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
