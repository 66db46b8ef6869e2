"""A search, guided by the lines that run, for configs on both sides of each of upstream's checks."""

from __future__ import annotations

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from random import Random
from types import FrameType
from typing import Any

from cases.catalogue import Catalogue
from cases.config import Config, base_config
from cases.mutation import Mutator
from cases.statements import Statement, statement_at, statements_in

Line = tuple[str, int]
# Runs the checks that need no ranks, and returns the line that stopped the config. It may be rough: it only steers.
Judge = Callable[[Config], Line | None]
# Why trainplan refuses a config, or "" if it does not.
Screen = Callable[[Config], str]

CASES_FOR_EACH_CHECK = 2
# Functions that the judge does not run.
UNREACHED = re.compile(r"$|_add_|register_args|parse_args|.*patch")


@dataclass(frozen=True)
class Drawn:
    config: Config
    # The flags that set it apart from a config that was accepted.
    suspects: tuple[str, ...] = ()


class Search:
    def __init__(self, catalogue: Catalogue, paths: list[str], judge: Judge, random: Random) -> None:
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
        self.surprises: Counter[object] = Counter()

    def draw(self, starts: Iterable[Config], steps: int, screen: Screen | None = None) -> Iterator[Drawn]:
        """With a screen, also the configs that it judges otherwise, of the many that are tried on the way."""
        for config in starts:
            if self.judge(config) is None:
                self.keep(config)
        if not self.accepted:
            raise ValueError("the stack accepts none of the starting configs")
        for _ in range(steps):
            target = self.next_target()
            parent = self.parent_near(target)
            config, stop = self.aim(parent, target)
            if screen and self.is_surprise(stop, screen(config)):
                yield self.shrunk(config, parent, lambda less: self.still_differs(less, stop, screen))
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

    def aim(self, parent: Config, target: Statement) -> tuple[Config, Line | None]:
        """Changes what the target reads, and then tries to get past the checks that stand before it."""
        nearby = self.catalogue.dests_behind(target.nearby)
        dests = self.some(target.reads, 0.75) + self.some(nearby, min(0.3, 2 / (len(nearby) or 1)))
        dests += self.random.choices(self.checked_dests, k=self.random.choice([0, 0, 0, 1, 3]))
        config = self.mutator.mutated(parent, dests)
        stop = self.judge(config)
        for _ in range(self.random.choice([0, 3, 8])):
            check = statement_at(*stop) if stop else None
            if check is None or check == target or self.stops[check] < CASES_FOR_EACH_CHECK:
                break
            others = self.some(check.reads - target.reads, 0.6)
            config = self.mutator.mutated(config, others + self.some(check.reads & target.reads, 0.15))
            stop = self.judge(config)
        return config, stop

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
            if self.judge(near := self.mutator.mutated(config, [dest])) is None:
                self.keep(near)
                yield Drawn(near)
                return

    def still_differs(self, config: Config, stop: Line | None, screen: Screen | None) -> bool:
        return screen is not None and self.judge(config) == stop and bool(stop) != bool(screen(config))

    def is_surprise(self, stop: Line | None, refusal: str) -> bool:
        """The judge is rough, so only a few are taken of each kind."""
        if bool(stop) == bool(refusal):
            return False
        self.surprises[stop or refusal] += 1
        return self.surprises[stop or refusal] <= CASES_FOR_EACH_CHECK
