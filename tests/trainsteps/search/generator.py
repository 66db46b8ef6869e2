"""Draws sets of features that trainplan passes, so as to cover every pair and the triples of the core."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from random import Random

from ..case import Json
from .compose import compose, features_of, sizes_of
from .features import COMMON, CORE, Feature
from .program import Program

Features = frozenset[Feature]

MOST_RANKS = 8
USUAL_RANKS = 4
"""Ranks are what a run costs, so more are drawn only where a pair or a triple calls for them."""
FURTHER_FEATURES = 10
ATTEMPTS = 3
"""A combination that trainplan refuses this often is given up."""


def names_of(features: Iterable[Feature]) -> list[str]:
    return sorted(feature.name for feature in features)


class Generator:
    def __init__(self, stack: str, program: Program, seed: int, required: Sequence[str] = ()) -> None:
        """Every draw has one of `required`, which are features or groups."""
        self._stack, self._program, self._random = stack, program, Random(seed)
        self._by_name = features_of(stack)
        self._findings: dict[Features, list[Json]] = {}
        self._avoided: list[Features] = []
        self.refused: list[Features] = []
        """Those met on the way whose only obstacles are of phase `train`."""
        self._features = [feature for feature in self._by_name.values() if self._exists(feature)]
        self._required = [feature for feature in self._features if {feature.name, feature.group} & set(required)]
        if required and not self._required:
            raise ValueError(f"{stack} has no feature {' or '.join(required)}")
        core = [feature for feature in self._features if feature in CORE]
        wanted = [*itertools.combinations(self._features, 2), *itertools.combinations(core, 3)]
        self._random.shuffle(wanted)
        self._wanted = [frozenset(it) for it in wanted if len({feature.group for feature in it}) == len(it)]
        self._open = dict.fromkeys(self._wanted, 0)
        self._covered: set[Features] = set()

    def obstacles_of(self, features: Features) -> list[Json]:
        if features not in self._findings:
            found = self._findings[features] = self._program.obstacles(compose(self._stack, features))
            if found and all(one["phase"] == "train" for one in found):
                self.refused.append(features)
        return self._findings[features]

    def avoid(self, names: str) -> None:
        """A combination that is known to fail would hide other failures."""
        if self._by_name.keys() >= set(names.split()):
            self._avoided.append(frozenset(self._by_name[name] for name in names.split()))

    def is_whole(self, features: Features) -> bool:
        return all(any(other.serves_as(name) for other in features) for it in features for name in it.needs.split())

    def covered(self, size: int) -> int:
        """How many pairs, or triples, some draw has had."""
        return sum(len(it) == size and it in self._covered for it in self._wanted)

    def remaining(self, size: int) -> int:
        return sum(len(it) == size for it in self._open)

    def given_up(self, size: int) -> int:
        return sum(len(it) == size for it in self._wanted) - self.covered(size) - self.remaining(size)

    def __iter__(self) -> Iterator[Features]:
        while True:
            if features := self._draw():
                yield features

    def _exists(self, feature: Feature) -> bool:
        return all(found["phase"] != "parse" for found in self.obstacles_of(frozenset([feature])))

    def _draw(self) -> Features | None:
        target = next(iter(self._open), frozenset[Feature]())
        first = [self._random.choice(self._required)] if self._required else []
        order = self._random.sample(sorted(target, key=lambda feature: feature.name), len(target))
        features = self._added(frozenset(), first + order, MOST_RANKS)
        if features is None:
            self._count_refusal(target)
            return None
        ranks = max(USUAL_RANKS, sizes_of(features).world_size)
        for feature in COMMON:
            if self._random.random() < 0.5:
                features = self._added(features, [feature], ranks) or features
        candidates = self._random.sample(self._features, len(self._features))
        for _ in range(FURTHER_FEATURES):
            if best := self._most_novel(features, candidates, ranks):
                candidates.remove(best)
                features = self._added(features, [best], ranks) or features
        for size in (2, 3):
            for combination in itertools.combinations(features, size):
                self._open.pop(frozenset(combination), None)
                self._covered.add(frozenset(combination))
        return features

    def _count_refusal(self, target: Features) -> None:
        refusals = self._open.pop(target, ATTEMPTS) + 1
        if refusals < ATTEMPTS:
            self._open[target] = refusals

    def _most_novel(self, features: Features, candidates: list[Feature], ranks: int) -> Feature | None:
        groups = {feature.group for feature in features}
        core_pairs = list(itertools.combinations(features.intersection(CORE), 2))

        def novelty(candidate: Feature) -> int:
            others = [*((feature,) for feature in features), *(core_pairs if candidate in CORE else [])]
            return sum(frozenset([candidate, *other]) in self._open for other in others)

        allowed = [it for it in candidates if it.group not in groups and sizes_of([*features, it]).world_size <= ranks]
        return max(allowed, key=novelty) if allowed else None

    def _with(self, features: Features, names: str) -> Features:
        """Adds those of the named features whose groups are free, and what they need."""
        for name in names.split():
            if all(feature.group != name.partition("/")[0] for feature in features):
                if choices := [feature for feature in self._features if name in (feature.name, feature.group)]:
                    chosen = self._random.choice(choices)
                    features = self._with(features | {chosen}, chosen.needs)
        return features

    def _is_clean(self, features: Features, ranks: int) -> bool:
        return (sizes_of(features).world_size <= ranks and self.is_whole(features)
                and not any(avoided <= features for avoided in self._avoided) and not self.obstacles_of(features))

    def _added(self, features: Features, new: list[Feature], ranks: int) -> Features | None:
        """With as little else as trainplan lets pass, or None."""
        needed = features.union(new)
        if len({feature.group for feature in needed}) < len(needed):
            return None
        needed = self._with(needed, " ".join(feature.needs for feature in new))
        if self._is_clean(needed, ranks):
            return needed
        whole = needed
        for _ in range(2):
            for name in " ".join(self._by_name[name].wants for name in names_of(whole)).split():
                # What needs tensor parallelism is wanted only where there is some.
                if sizes_of(more := self._with(whole, name)).tp == sizes_of(whole).tp or name.startswith("tp/"):
                    whole = more
        if not self._is_clean(whole, ranks):
            return None
        extras = names_of(whole - needed)
        for name in self._random.sample(extras, len(extras)):
            if self._random.random() < 0.5 and self._is_clean(whole - {self._by_name[name]}, ranks):
                whole -= {self._by_name[name]}
        return whole
