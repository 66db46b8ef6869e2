"""Tests the parts that need no upstream, with a made-up stack behind the search. TRAINPLAN names the program."""

from __future__ import annotations

import itertools
import os
import unittest

from .case import Case, Json
from .search import advice
from .search.compose import compose, features_of, from_sketch
from .search.features import FEATURES
from .search.generator import Generator, names_of
from .search.hunt import Hunt
from .search.outcomes import recorded
from .search.program import Program

PROGRAM = Program(os.environ.get("TRAINPLAN", "build/bin/trainplan"))
STACK = "megatron@0.12.1"
TRAINED: Json = {"outcome": "ok", "finite": True, "losses": [4.8], "iterations": 1, "launch": 0}
CRASHED: Json = {"outcome": "crash", "step": "step", "upstream": "a.py:1", "message": "its words", "launch": 0}


class Permissive(Program):
    def obstacles(self, case: Case) -> list[Json]:
        return []


class SearchTest(unittest.TestCase):
    def test_needs_and_wants_name_features(self) -> None:
        names = {name for feature in FEATURES for name in (feature.name, feature.group)}
        self.assertLessEqual({name for it in FEATURES for name in f"{it.needs} {it.wants}".split()}, names)

    def test_a_sketch_gives_sizes_that_fit_together(self) -> None:
        case = from_sketch(STACK, "tp/2 pp/2 schedule/interleaved untied save resume --lr 0.5 without --bf16".split())
        self.assertEqual(case.world_size, 4)
        self.assertIn("--num-layers 4 ", " ".join(case.argv))
        self.assertIn("--lr 0.5 ", " ".join(case.argv))
        self.assertNotIn("--bf16", case.argv)
        self.assertEqual(["--load" in argv for argv in [*case.after, case.argv]], [False, True])
        self.assertEqual(PROGRAM.obstacles(case), [])
        self.assertRaisesRegex(ValueError, "no feature pp/9", from_sketch, STACK, ["pp/9"])

    def test_a_seed_gives_the_same_clean_draws(self) -> None:
        first, second = (list(itertools.islice(Generator(STACK, PROGRAM, 7), 2)) for _ in range(2))
        self.assertEqual(first, second)
        self.assertEqual([PROGRAM.obstacles(compose(STACK, features)) for features in first], [[], []])

    def test_draws_cover_every_pair_that_can_be_had(self) -> None:
        generator = Generator(STACK, Permissive(""), 1)
        pairs = {pair for features in itertools.islice(generator, 400)
                 for pair in itertools.combinations(names_of(features), 2)}
        free = [feature for feature in features_of(STACK).values() if not feature.needs and not feature.sizes]
        wanted = {tuple(names_of(pair)) for pair in itertools.combinations(free, 2) if pair[0].group != pair[1].group}
        self.assertEqual(wanted - pairs, set())
        self.assertGreater(generator.covered(3), 4 * (generator.remaining(3) + generator.given_up(3)))

    def test_a_failure_is_minimized_and_not_drawn_again(self) -> None:
        def run(case: Case) -> Json:
            return CRASHED if {"--swiglu", "--use-distributed-optimizer"} <= set(case.argv) else TRAINED

        hunt = Hunt(STACK, Generator(STACK, Permissive(""), 1), run)
        rows = list(itertools.islice(hunt.clean_configs(minimizes=True), 30))
        self.assertEqual([row["features"] for row in rows if row["result"] == CRASHED], ["swiglu zero"])
        self.assertEqual(hunt.streak, [row["result"] for row in reversed(rows)].index(CRASHED))

    def test_a_recorded_case_keeps_the_verdict_and_no_upstream_text(self) -> None:
        row = {"id": "x", **Case(STACK, 1, ["--b"], after=[["--a"]]).as_json()}
        self.assertEqual(recorded(row | {"result": CRASHED}), {
            "id": "x", "stack": STACK, "world_size": 1, "argv": ["--a"], "env": {}, "blame": [], "outcome": "fails",
            "step": "step", "upstream": "a.py:1"})
        self.assertIsNone(recorded(row | {"result": {"outcome": "harness"}}))
        self.assertEqual((recorded(row | {"result": TRAINED | {"losses": []}}) or {})["outcome"], "fails")

    def test_advice_has_the_rules_examples_and_their_fixes(self) -> None:
        examples = {rule: bad for rule, bad, _ in advice.examples_in(PROGRAM.output("reference", "rules"))}
        rule = "reuse-fp32-param-without-bf16"
        bad = compose("mindspeed@26.0.0", [], examples[rule])
        self.assertEqual([found["rule"] for found in PROGRAM.obstacles(bad)], [rule])
        self.assertEqual(PROGRAM.obstacles(PROGRAM.fixed(bad, rule) or bad), [])
