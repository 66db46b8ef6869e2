"""A search, guided by the lines that run, for configs on both sides of each of upstream's checks."""

from __future__ import annotations

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from random import Random
from types import FrameType
from typing import Any

from cases.catalogue import Catalogue
from cases.config import Config, Json, base_config
from cases.mutation import Mutator
from cases.statements import Statement, statement_at, statements_in

Line = tuple[str, int]
# The line that stopped a config, or its arguments after validation.
Outcome = Line | Json
# Runs the checks that need no ranks. It may be rough, since it only steers.
Judge = Callable[[Config], Outcome]
# The way in which trainplan disagrees with an outcome, or "".
Screen = Callable[[Config, Outcome], str]

CASES_FOR_EACH_CHECK = 2
# Functions that the judge does not run.
UNREACHED = re.compile(r"$|_add_|register_args|parse_args|.*patch")


@dataclass(frozen=True)
class Drawn:
    config: Config
    # The flags that set it apart from a config that was accepted.
    suspects: tuple[str, ...] = ()
    is_disputed: bool = False


class Search:
    def __init__(self, catalogue: Catalogue, paths: list[str], judge: Judge, random: Random,
                 screen: Screen | None = None) -> None:
        """With a screen, the search also draws the configs that it disputes, of the many that are tried on the way."""
        self.screen = screen
        self.catalogue = catalogue
        self.paths = set(paths)
        self.judge = judge
        self.random = random
        self.mutator = Mutator(catalogue, paths, random)
        self.targets = [statement for path in paths for statement in statements_in(path)
                        if (statement.is_check or statement.is_assignment) and not UNREACHED.match(statement.function)
                        and catalogue.dests_behind(statement.reads | statement.nearby)]
        self.checked_dests = catalogue.dests_behind(word for target in self.targets for word in target.reads)
        self.accepted: list[Config] = []
        # For each file, the accepted config that first ran each line.
        self.reached: dict[str, dict[int, Config]] = defaultdict(dict)
        self.stops: Counter[Statement | None] = Counter()
        self.disputes: Counter[str] = Counter()

    def draw(self, starts: Iterable[Config], steps: int) -> Iterator[Drawn]:
        for config in starts:
            if isinstance(self.judge(config), dict):
                self.keep(config)
        if not self.accepted:
            raise ValueError("the stack accepts none of the starting configs")
        for _ in range(steps):
            target = self.next_target()
            parent = self.parent_near(target)
            config, outcome = self.aim(parent, target)
            stop = outcome if isinstance(outcome, tuple) else None
            if self.screen:
                yield from self.disputed(config, parent, outcome, self.screen)
            if stop is None:
                if self.keep(config) or self.random.random() < 0.03:
                    yield Drawn(config)
            elif (check := statement_at(*stop)) and self.stops[check] < CASES_FOR_EACH_CHECK:
                self.stops[check] += 1
                refused = self.shrunk(config, parent, lambda less: self.judge(less) == stop)
                yield refused
                yield from self.mended(refused.config, check)

    def progress(self) -> str:
        checks = [target for target in self.targets if target.is_check]
        return f"{sum(check in self.stops for check in checks)} of {len(checks)} checks stopped a config"

    def some(self, words: Iterable[str], chance: float) -> list[str]:
        return [dest for dest in self.catalogue.dests_behind(words) if self.random.random() < chance]

    def next_target(self) -> Statement:
        drawn = self.random.choices(self.targets, k=6)
        return next((one for one in drawn if one.is_check and self.stops[one] < CASES_FOR_EACH_CHECK), drawn[0])

    def parent_near(self, target: Statement) -> Config:
        reached = self.reached[target.path]
        line = max((line for line in reached if line <= target.lines.start), default=None)
        return reached[line] if line and self.random.random() < 0.5 else self.random.choice(self.accepted)

    def aim(self, parent: Config, target: Statement) -> tuple[Config, Outcome]:
        """Changes what the target reads, and then tries to get past the checks that stand before it."""
        nearby = self.catalogue.dests_behind(target.nearby)
        dests = self.some(target.reads, 0.75) + self.some(nearby, min(0.3, 2 / (len(nearby) or 1)))
        dests += self.random.choices(self.checked_dests, k=self.random.choice([0, 0, 0, 1, 3]))
        config = self.mutator.mutated(parent, dests)
        outcome = self.judge(config)
        for _ in range(self.random.choice([0, 3, 8])):
            check = statement_at(*outcome) if isinstance(outcome, tuple) else None
            if check is None or check == target or self.stops[check] < CASES_FOR_EACH_CHECK:
                break
            others = self.some(check.reads - target.reads, 0.6)
            config = self.mutator.mutated(config, others + self.some(check.reads & target.reads, 0.15))
            outcome = self.judge(config)
        return config, outcome

    def keep(self, config: Config) -> bool:
        """Makes an accepted config a parent if it runs a line that no other did."""
        fresh = [(path, line) for path, line in self.lines_run(config) if line not in self.reached[path]]
        for path, line in fresh:
            self.reached[path][line] = config
        if fresh or not self.accepted or self.random.random() < 0.02:
            self.accepted.append(config)
        return bool(fresh)

    def lines_run(self, config: Config) -> set[Line]:
        lines: set[Line] = set()

        def trace(frame: FrameType, event: str, value: object) -> Any:
            if frame.f_code.co_filename not in self.paths:
                return None
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return trace

        sys.settrace(trace)
        try:
            self.judge(config)
        finally:
            sys.settrace(None)
        return lines

    def shrunk(self, config: Config, parent: Config, holds: Callable[[Config], bool]) -> Drawn:
        """Takes back each change that does not matter. Half are left with the parent's other features on."""
        def towards(goal: Config, config: Config) -> Config:
            for name in config.differences(goal):
                if holds(less := config.changed({name: goal.flags.get(name)})):
                    config = less
            return config

        config = towards(parent, config)
        if self.random.random() < 0.5:
            return Drawn(config, tuple(config.differences(parent)))
        base = base_config(self.catalogue.stack)
        config = towards(base, config)
        return Drawn(config, tuple(config.differences(base)))

    def mended(self, config: Config, check: Statement) -> Iterator[Drawn]:
        """An accepted config that is one flag away, if one is found."""
        dests = self.catalogue.dests_behind(check.reads) * 3
        for dest in self.random.sample(dests, len(dests)):
            if isinstance(self.judge(near := self.mutator.mutated(config, [dest])), dict):
                self.keep(near)
                yield Drawn(near)
                return

    def disputed(self, config: Config, parent: Config, outcome: Outcome, screen: Screen) -> Iterator[Drawn]:
        """The judge is rough, so only a few are taken of each kind."""
        kind = screen(config, outcome)
        if kind and self.disputes[kind] < CASES_FOR_EACH_CHECK:
            self.disputes[kind] += 1
            drawn = self.shrunk(config, parent, lambda less: screen(less, self.judge(less)) == kind)
            yield replace(drawn, is_disputed=True)
