"""Tests the parts of the recorder that need no upstream. TRAINPLAN names the program."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from random import Random
from typing import Any

from cases.catalogue import Catalogue, dump_parser
from cases.compare import dispute, faults, findings
from cases.config import Config, Json, base_config
from cases.export import expectations
from cases.record import Rank, Stop
from cases.search import Drawn, Outcome, Screen, Search
from cases.shapes import Shapes
from cases.statements import statement_at
from probe.process import forked

PROGRAM = os.environ.get("TRAINPLAN", "build/bin/trainplan")
STACK = "megatron@0.19.0"
CATALOGUE = Catalogue(STACK)
BASE = base_config(STACK)
TOY_STACK = """\
def validate(args):
    assert args.num_layers % args.pipeline_model_parallel_size == 0
    if args.swiglu:
        args.width = 2
        if args.seed == 4711:
            raise ValueError

class Feature:
    def __init__(self):
        super().__init__("use-it")

    def validate_args(self, args):
        self.incompatible_check(args, "swiglu")
"""


def recorder(*words: str, given: str = "") -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-B", str(Path(__file__).parent), *words]
    return subprocess.run(command, input=given, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": ""})


class SearchTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = f"{folder.name}/toy.py"
        Path(self.path).write_text(TOY_STACK)
        self.toy: dict[str, Any] = {}
        exec(compile(TOY_STACK, self.path, "exec"), self.toy)

    def judge(self, config: Config) -> Outcome:
        args = argparse.Namespace(swiglu="--swiglu" in config.flags)
        for name in ("num_layers", "pipeline_model_parallel_size", "seed"):
            setattr(args, name, int(config.flags.get("--" + name.replace("_", "-"), "1")[0]))
        try:
            self.toy["validate"](args)
            return vars(args)
        except AssertionError:
            return self.path, 2
        except ValueError:
            return self.path, 6

    def draw(self, seed: int, screen: Screen | None = None) -> list[Drawn]:
        return list(Search(CATALOGUE, [self.path], self.judge, Random(seed), screen).draw([BASE], 400))

    def test_a_statement_reads_the_conditions_around_it_and_its_feature(self) -> None:
        nested, of_feature = statement_at(self.path, 6), statement_at(self.path, 13)
        assert nested and of_feature
        self.assertEqual(CATALOGUE.dests_behind(nested.reads), ["seed", "swiglu"])
        self.assertLessEqual({"use_it", "swiglu"}, of_feature.reads)
        self.assertTrue(nested.is_check and of_feature.is_check)

    def test_finds_both_sides_of_each_check(self) -> None:
        drawn = self.draw(1)
        outcomes = [self.judge(one.config) for one in drawn]
        self.assertEqual({outcome[1] if isinstance(outcome, tuple) else None for outcome in outcomes}, {None, 2, 6})
        for one in drawn:
            if self.judge(one.config) == (self.path, 6):
                self.assertIn(set(one.suspects), [{"--seed"}, {"--swiglu"}, {"--seed", "--swiglu"}])

    def test_the_seed_decides_the_draw(self) -> None:
        self.assertEqual(self.draw(1), self.draw(1))
        self.assertNotEqual(self.draw(1), self.draw(2))

    def test_a_screen_keeps_what_it_disputes(self) -> None:
        def screen(config: Config, outcome: Outcome) -> str:
            return "wrong" if isinstance(outcome, dict) and outcome["seed"] == 128 else ""

        self.assertIn(Drawn(BASE.plus("--seed 128"), ("--seed",), is_disputed=True), self.draw(1, screen))


class ShapesTest(unittest.TestCase):
    def test_shapes_have_the_flags_of_their_release_and_often_start(self) -> None:
        for stack in ("megatron@0.12.1", STACK, "mindspeed-llm@26.1.0"):
            catalogue = Catalogue(stack)
            configs = list(Shapes(catalogue, Random(1)).draw(20))
            self.assertEqual({name for config in configs for name in config.flags} - catalogue.by_name.keys(), set())
            starts = [not findings(PROGRAM, config.as_json(stack), "validate", "error") for config in configs]
            self.assertGreater(sum(starts), 8)


class DumpTest(unittest.TestCase):
    def test_dump(self) -> None:
        parser = argparse.ArgumentParser()
        group = parser.add_argument_group("demo")
        group.add_argument("--sizes", type=int, nargs="+", choices=range(2), default=[1])
        group.add_argument("--fast", action=argparse.BooleanOptionalAction)
        group.add_argument("--table", type=json.loads)
        group.add_argument("--folder", default="/home/someone")
        head = {"group": "demo", "default": None}
        self.assertEqual(json.loads(dump_parser(STACK, parser)), {"not_compared": ["folder", "table"], "flags": [
            {**head, "names": ["--sizes"], "dest": "sizes", "type": "int", "nargs": "+", "choices": [0, 1],
             "default": [1]},
            {**head, "names": ["--fast"], "dest": "fast", "sets": True},
            {**head, "names": ["--no-fast"], "dest": "fast", "sets": False},
            {**head, "names": ["--table"], "dest": "table", "type": "json"},
            {**head, "names": ["--folder"], "dest": "folder", "type": "str"}]})


def stop_in(phase: str, *reads: str, message: str = "", is_check: bool = True) -> Stop:
    return Stop(phase=phase, site="Megatron-LM/x.py:1", kind="ValueError", message=message, reads=list(reads),
                is_check=is_check, raised_upstream=True)


def validated() -> Rank:
    return {"args": {"num_layers": 2, "swiglu": False, "local_rank": 3, "data_parallel_size": 8, "rank": 0},
            "groups": {"tp": [0]}, "num_microbatches": 4}


def built() -> Rank:
    rank = validated()
    rank.update({"layers": [[0, 1]], "noop": [[]], "parameters": 99})
    return rank


class ExportTest(unittest.TestCase):
    ACCEPTED = {"verdict": "accept", "through": "validate", "args": {"data_parallel_size": 8, "num_layers": 2},
                "groups": {"tp": [0]}, "num_microbatches": 4}

    def export(self, rank: Rank, **more: object) -> list[Json]:
        record: Json = {**BASE.plus("--seed 3 --swiglu").as_json(STACK), "ranks": [rank], **more}
        return list(expectations(record, CATALOGUE))

    def test_a_built_model_is_accepted_through_model(self) -> None:
        model = {"through": "model", "layers": [[[0, 1]]], "noop": [[[]]], "parameters": [99]}
        self.assertEqual(self.export(built()), [{**self.ACCEPTED, **model}])

    def test_a_model_of_stand_ins_has_no_parameter_count(self) -> None:
        rank = built()
        rank["stand_ins"] = ["transformer_engine.layer"]
        self.assertEqual(self.export(rank), [{**self.ACCEPTED, "layers": [[[0, 1]]], "noop": [[[]]]}])

    def test_blame(self) -> None:
        def blame(stop: Stop, **more: object) -> object:
            return self.export({"stop": stop}, **more)[0]["blame"]

        self.assertEqual(blame(stop_in("config", "num_moe_experts")), ["--num-experts", "--seed", "--swiglu"])
        self.assertEqual(blame(stop_in("config", "num_moe_experts"), suspects=["--seed"]), ["--num-experts", "--seed"])
        self.assertEqual(blame(stop_in("parse", message="argument --seed: not like --other")), ["--seed"])
        self.assertEqual(blame(stop_in("validate", "CUDA_DEVICE_MAX_CONNECTIONS")), [])

    def test_a_late_stop_also_shows_that_validation_passed(self) -> None:
        rank = validated()
        rank["stop"] = stop_in("scheduler")
        refused, accepted = self.export(rank)
        self.assertEqual((refused["verdict"], refused["through"], accepted), ("reject", "train", self.ACCEPTED))

    def test_a_stop_that_rests_on_the_machine_is_left_out(self) -> None:
        for stop in stop_in("validate", message="x is not installed"), stop_in("config", "NVTE_X"), stop_in("recorder"):
            self.assertEqual(self.export({"stop": stop}), [])
        rank = validated()
        rank.update({"stop": stop_in("model", is_check=False), "stand_ins": ["apex.x"]})
        self.assertEqual(self.export(rank), [self.ACCEPTED])


class CompareTest(unittest.TestCase):
    ACCEPT = {"verdict": "accept", "through": "model", "groups": {"pp": [0, 4]}, "num_microbatches": 8,
              "layers": [[[0, 1, 2, 3]], [[4, 5, 6, 7]]]}
    REJECT = {"verdict": "reject", "through": "validate", "blame": ["--num-layers"], "upstream": "x.py:1"}

    def faults(self, flags: str, expect: Json) -> list[str]:
        config = BASE.plus(f"--pipeline-model-parallel-size 2 {flags}")
        return faults(PROGRAM, {**config.as_json(STACK), "expect": expect}, CATALOGUE)

    def test_verdicts(self) -> None:
        self.assertEqual(self.faults("--num-layers 7", self.REJECT), [])
        self.assertEqual(self.faults("", self.REJECT), ["the stack stops at x.py:1"])
        self.assertRegex(self.faults("--num-layers 7", {**self.REJECT, "blame": ["--seed"]})[0], ", not for ")
        self.assertRegex(self.faults("--num-layers 7", self.ACCEPT)[0], "^false error ")
        self.assertEqual(self.faults("--num-layers 7", {**self.REJECT, "through": "parse"}),
                         ["the stack stops at x.py:1"])

    def test_plans(self) -> None:
        self.assertEqual(self.faults("", self.ACCEPT), [])
        self.assertEqual(self.faults("", {**self.ACCEPT, "groups": {"pp": [0, 1]}, "parameters": [1, 1]})[1:],
                         ["pp group: expected [0, 1], got [0, 4]"])
        self.assertIn("bf16: expected false, got true", self.faults("", {**self.ACCEPT, "args": {}}))
        self.assertIn("bf16: expected 1, got true", self.faults("", {**self.ACCEPT, "args": {"bf16": 1}}))

    def test_disputes(self) -> None:
        broken, stop = BASE.plus("--pipeline-model-parallel-size 2 --num-layers 7"), (__file__, 0)
        self.assertEqual(dispute(PROGRAM, CATALOGUE, BASE, {"kv_channels": 64}), "")
        self.assertEqual(dispute(PROGRAM, CATALOGUE, BASE, {"kv_channels": 65}), "wrong kv_channels")
        self.assertEqual(dispute(PROGRAM, CATALOGUE, broken, stop), "")
        self.assertRegex(dispute(PROGRAM, CATALOGUE, BASE, stop), "^missed ")
        self.assertRegex(dispute(PROGRAM, CATALOGUE, broken, {}), "^false error ")

    def test_the_commands_chain_and_print_what_disagrees(self) -> None:
        records = [{"id": str(layers), **BASE.plus(f"--pipeline-model-parallel-size 2 --num-layers {layers}")
                    .as_json(STACK), "ranks": [{"stop": stop_in("validate", "num_layers")}]} for layers in (7, 8)]
        cases = recorder("export", given="\n".join(map(json.dumps, records))).stdout
        done = recorder("compare", PROGRAM, given=cases)
        self.assertEqual((done.returncode, done.stdout), (1, cases.splitlines(keepends=True)[1]))
        self.assertEqual(done.stderr, "8: the stack stops at Megatron-LM/x.py:1\n1 of 2 cases disagree\n")


class ProbeTest(unittest.TestCase):
    def test_a_stack_that_is_not_importable_is_named(self) -> None:
        done = recorder("flags", "mindspeed@26.1.0")
        self.assertEqual((done.returncode, done.stdout), (2, ""))
        self.assertIn("put a checkout of Megatron-LM on PYTHONPATH", done.stderr)

    def test_a_child_returns_its_result_or_its_failure(self) -> None:
        self.assertNotEqual(forked(os.getpid), os.getpid())
        with self.assertRaisesRegex(ChildProcessError, "ZeroDivisionError"):
            forked(lambda: 1 // 0)
        with self.assertRaisesRegex(ChildProcessError, "wait status"):
            forked(lambda: time.sleep(9), seconds=1)


if __name__ == "__main__":
    unittest.main()
