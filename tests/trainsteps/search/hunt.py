"""Runs what the generator draws, and cuts each surprise down to the features that it needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ..case import Json
from .compose import compose, sizes_of
from .generator import Features, Generator, names_of
from .outcomes import Runner, cause_of, fails, trains

RUNS_OF_A_RULE = 3


class Hunt:
    def __init__(self, stack: str, generator: Generator, run: Runner) -> None:
        self._stack, self._generator, self._run = stack, generator, run
        self.counts: Counter[str] = Counter()
        self.streak = 0
        """How many have trained since the last failure."""

    def clean_configs(self, minimizes: bool) -> Iterator[Json]:
        """Each row is a config that trainplan passes. What failed is not drawn again."""
        for features in self._generator:
            row = self._row(features)
            if fails(row["result"]):
                self.streak = 0
                row = self._minimized(features, row) if minimizes else row
                self._generator.avoid(row["features"])
            self.streak += trains(row["result"])
            self._count(row["result"])
            yield row

    def refused_configs(self) -> Iterator[Json]:
        """Each row is a config that one rule of phase `train` refuses, so none should train."""
        runs: Counter[str] = Counter()
        for _ in self._generator:
            while self._generator.refused:
                features = self._generator.refused.pop()
                rule, *others = (found["rule"] for found in self._generator.obstacles_of(features))
                if not others and runs[rule] < RUNS_OF_A_RULE and self._generator.is_whole(features):
                    runs[rule] += 1
                    row = self._row(features) | {"rule": rule}
                    self._count(row["result"])
                    yield row
            if not any(self._generator.remaining(size) for size in (2, 3)):
                return

    def _count(self, result: Json) -> None:
        self.counts["trained" if trains(result) else "failed" if fails(result) else "no verdict"] += 1

    def _row(self, features: Features) -> Json:
        case = compose(self._stack, features)
        return {"features": " ".join(names_of(features)), **case.as_json(), "result": self._run(case)}

    def _minimized(self, features: Features, row: Json) -> Json:
        """Takes features away in ever smaller parts, those that cost ranks first."""
        cause, tried = cause_of(row["result"]), {features}
        part = len(features)
        while part:
            part, before = max(1, part // 2), features
            order = sorted(features, key=lambda it: (sizes_of([it]).world_size == 1, bool(it.wants), it.name))
            for start in range(0, len(order), part):
                fewer = features.difference(order[start:start + part])
                if fewer not in tried and self._generator.is_whole(fewer) and not self._generator.obstacles_of(fewer):
                    tried.add(fewer)
                    if cause_of((smaller := self._row(fewer))["result"]) == cause:
                        features, row = fewer, smaller
            if part == 1 and features == before:
                break
        return row
