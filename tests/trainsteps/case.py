"""A case: one job to try."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    stack: str
    """A release, as NAME@VERSION."""
    world_size: int
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    entry: str = "pretrain_gpt.py"
    stock: bool = False
    """Whether to leave in the defects that defects.py steps over."""
    after: list[list[str]] = field(default_factory=list)
    """Launches that come first, in the same folder: to write the checkpoint that this one loads, say."""
    fixed_weights: bool = False
    """Whether to start from the weights of runner/weights.py, which are the same in every layout."""

    @classmethod
    def from_json(cls, row: Json) -> Case:
        return cls(**{key: value for key, value in row.items() if key in cls.__dataclass_fields__})

    def as_json(self) -> Json:
        """Without the fields that have their defaults."""
        plain = vars(Case("", 0, []))
        return {key: value for key, value in vars(self).items() if key == "env" or value != plain[key]}

    @property
    def stack_name(self) -> str:
        return self.stack.partition("@")[0]
